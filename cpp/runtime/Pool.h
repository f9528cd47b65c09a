//===- Pool.h - The worker threads ------------------------------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_POOL_H
#define LINFUSE_RUNTIME_POOL_H

namespace linfuse::runtime {

constexpr int kMaxThreads = 1024;

/// Takes a cache line from the other cores, ahead of a write to it.
inline void prefetchToWrite(const void *address) {
#if defined(__x86_64__) // Compilers emit this only for a CPU that they know.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, /*rw=*/1);
#endif
}

/// Work that any number of threads can join at any time.
class Job {
public:
  /// Returns when nothing is left to start. The caller is thread 0.
  virtual void join(int thread) = 0;
  /// Runs now and then on the caller, while it waits for workers to leave.
  virtual void wait() = 0;

  /// What every thread reads first. It is fetched together with the job.
  void *const input;

protected:
  explicit Job(void *input) : input(input) {}
  ~Job() = default;
};

/// Joins `job`, along with those of `threads - 1` workers that come in time,
/// and returns when all have left it. The caller's jobs take up to `teamSize`
/// threads. Callers that overlap share the workers, and one that nests works
/// alone.
void share(Job &job, int threads, int teamSize);

/// As `share`, among the threads of the process's OpenMP, if it has one. Those
/// spin for milliseconds after their own work, on the cores that ours need.
/// OpenMP ends the threads that a team lacks, so each has `teamSize` of them.
void shareWithOpenMP(Job &job, int threads, int teamSize);

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_POOL_H
