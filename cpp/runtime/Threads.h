//===- Threads.h - Threads in a process that is not ours --------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_THREADS_H
#define LINFUSE_RUNTIME_THREADS_H

#include <functional>
#include <sched.h>

namespace linfuse::runtime {

/// The cores that this thread may run on. If OpenMP has bound it to one of its
/// places, those of all places, which OpenMP took from the process's affinity.
cpu_set_t getAllowedCores();

/// Runs `body` on a detached thread on the allowed cores, which leaves the
/// process's signals to its own threads. Returns false if the system refuses.
bool startThread(std::function<void()> body);

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_THREADS_H
