//===- Quotas.cpp - How much of the machine a process may use -------------===//

#include "Quotas.h"

#include "Threads.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>
#include <sys/sysinfo.h>
#include <vector>

namespace linfuse::runtime {

static bool listHas(const std::string &list, const std::string &item) {
  return ("," + list + ",").find("," + item + ",") != std::string::npos;
}

/// Linux writes a space in a mount's path as \040. The root becomes "".
static std::string readMountPath(std::istream &fields) {
  std::string path;
  fields >> path;
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at)
    path.replace(at, 4, 1, char(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
  return path == "/" ? "" : path;
}

/// The folder of the process's cgroup and of each above it, in both versions.
static std::vector<std::string> findCgroups(const std::string &process,
                                            const std::string &controller) {
  std::string version1, version2; // The process's cgroup in each.
  std::ifstream memberships(process + "/cgroup");
  for (std::string number, controllers, path;
       std::getline(memberships, number, ':') &&
       std::getline(memberships, controllers, ':') &&
       std::getline(memberships, path);) {
    if (controllers.empty())
      version2 = path;
    else if (listHas(controllers, controller))
      version1 = path;
  }

  std::vector<std::string> folders;
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, type, options;
    fields >> skipped >> skipped >> skipped;
    std::string root = readMountPath(fields), point = readMountPath(fields);
    while (fields >> skipped && skipped != "-")
      continue;
    fields >> type >> skipped >> options;
    bool isVersion1 = type == "cgroup" && listHas(options, controller);
    std::string group = isVersion1          ? version1
                        : type == "cgroup2" ? version2
                                            : "";
    // A container may have only its own part of the tree mounted.
    if (group.empty() || (group + "/").rfind(root + "/", 0) != 0)
      continue;
    for (; group.size() > root.size(); group.resize(group.rfind('/')))
      folders.push_back(point + group.substr(root.size()));
    folders.push_back(point);
  }
  return folders;
}

/// Appends the limits in a file. No limit is spelled `max` or -1.
static void readLimits(const std::string &path, std::vector<uint64_t> &limits) {
  std::ifstream file(path);
  for (int64_t limit; file >> limit && limit >= 0;)
    limits.push_back(limit);
}

double getCpuQuota(const std::string &process) {
  double quota = std::numeric_limits<double>::infinity();
  for (const std::string &group : findCgroups(process, "cpu")) {
    std::vector<uint64_t> times; // What it may use, and in which period.
    for (const char *name :
         {"/cpu.max", "/cpu.cfs_quota_us", "/cpu.cfs_period_us"})
      readLimits(group + name, times);
    if (times.size() == 2)
      quota = std::min(quota, double(times[0]) / double(times[1]));
  }
  return quota;
}

int countCores(const std::string &machine, const std::vector<int> &cpus) {
  std::set<int> cores; // Each by the first of its CPUs.
  for (int cpu : cpus) {
    std::ifstream siblings(machine + "/cpu" + std::to_string(cpu) +
                           "/topology/thread_siblings_list");
    int first;
    cores.insert(siblings >> first ? first : cpu);
  }
  return cores.size();
}

int countUsableCores(const std::string &process) {
  cpu_set_t allowed = getAllowedCores();
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &allowed))
      cpus.push_back(cpu);
  double cores = std::max(countCores("/sys/devices/system/cpu", cpus),
                          std::min<int>(cpus.size(), 2));
  return int(std::ceil(std::min(cores, getCpuQuota(process))));
}

uint64_t getMemoryQuota(const std::string &process, uint64_t ramBytes,
                        uint64_t swapBytes) {
  std::vector<std::string> groups = findCgroups(process, "memory");
  auto limit = [&](uint64_t most, const char *name) {
    std::vector<uint64_t> limits = {most};
    for (const std::string &group : groups)
      readLimits(group + name, limits);
    return *std::min_element(limits.begin(), limits.end());
  };
  ramBytes = limit(limit(ramBytes, "/memory.max"), "/memory.limit_in_bytes");
  return limit(ramBytes + limit(swapBytes, "/memory.swap.max"),
               "/memory.memsw.limit_in_bytes");
}

uint64_t getUsableBytes(const std::string &process) {
  struct sysinfo machine;
  sysinfo(&machine);
  return getMemoryQuota(process, uint64_t(machine.totalram) * machine.mem_unit,
                        uint64_t(machine.totalswap) * machine.mem_unit);
}

} // namespace linfuse::runtime
