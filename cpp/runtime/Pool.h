//===- Pool.h - The worker threads ------------------------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_POOL_H
#define LINFUSE_RUNTIME_POOL_H

namespace linfuse::runtime {

constexpr int kMaxThreads = 1024;

/// Work that any number of threads can join at any time.
class Job {
public:
  /// Returns when nothing is left to start. The caller is thread 0.
  virtual void join(int thread) = 0;
  /// Runs now and then on the caller, while it waits for workers to leave.
  virtual void wait() = 0;

protected:
  ~Job() = default;
};

/// Joins `job`, along with those of `threads - 1` workers that come in time,
/// and returns when all have left it. While the workers are busy with another
/// job the caller works alone, so calls may nest and overlap.
void share(Job &job, int threads);

/// As `share`, among the threads of the process's OpenMP, if it has one. Those
/// spin for milliseconds after their own work, on the cores that ours need.
/// OpenMP ends the threads that a team lacks, so each has `teamSize` of them.
void shareWithOpenMP(Job &job, int threads, int teamSize);

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_POOL_H
