//===- Quotas.h - How much of the machine a process may use -----*- C++ -*-===//
//
// In a container that is less than it sees. A `process` is a folder of /proc.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_RUNTIME_QUOTAS_H
#define LINFUSE_RUNTIME_QUOTAS_H

#include <cstdint>
#include <string>
#include <vector>

namespace linfuse::runtime {

/// The cores' worth of time that its cgroups allow, or infinity.
double getCpuQuota(const std::string &process);

/// How many cores these CPUs are hyperthreads of, by a folder of /sys.
int countCores(const std::string &machine, const std::vector<int> &cpus);

/// The cores that this thread's workers may run on, within the process's
/// quota. Hyperthreads share their vector units, so they count as one, unless
/// that would leave a single thread.
int countUsableCores(const std::string &process = "/proc/self");

/// The bytes of memory and swap that its cgroups allow on such a machine.
uint64_t getMemoryQuota(const std::string &process, uint64_t ramBytes,
                        uint64_t swapBytes);

/// The same on this machine.
uint64_t getUsableBytes(const std::string &process);

} // namespace linfuse::runtime

#endif // LINFUSE_RUNTIME_QUOTAS_H
