//===- Threads.cpp - Threads in a process that is not ours ----------------===//

#include "Threads.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

/// The OpenMP runtimes that are loaded, if they were asked to bind threads.
/// Wheels bring their own, under names such as libgomp-a34b3233.so.1.
static std::vector<std::string> findBindingRuntimes() {
  std::vector<std::string> paths;
  auto variables = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                    "KMP_AFFINITY"};
  auto visit = [](dl_phdr_info *library, size_t, void *found) {
    for (const char *name : {"/libgomp", "/libomp", "/libiomp"})
      if (std::strstr(library->dlpi_name, name))
        static_cast<decltype(paths) *>(found)->emplace_back(library->dlpi_name);
    return 0;
  };
  if (std::any_of(variables.begin(), variables.end(), std::getenv))
    dl_iterate_phdr(visit, &paths);
  return paths;
}

static std::vector<cpu_set_t> getPlaces(const std::string &runtime) {
  void *library = dlopen(runtime.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!library)
    return {};
  auto count =
      reinterpret_cast<int (*)()>(dlsym(library, "omp_get_num_places"));
  auto sizeOf =
      reinterpret_cast<int (*)(int)>(dlsym(library, "omp_get_place_num_procs"));
  auto list = reinterpret_cast<void (*)(int, int *)>(
      dlsym(library, "omp_get_place_proc_ids"));
  std::vector<cpu_set_t> places(count && sizeOf && list ? count() : 0);
  for (int place = 0; place < int(places.size()); ++place) {
    std::vector<int> cores(sizeOf(place));
    list(place, cores.data());
    for (int core : cores)
      CPU_SET(core, &places[place]);
  }
  dlclose(library);
  return places;
}

cpu_set_t linfuse::runtime::getAllowedCores() {
  cpu_set_t own = {};
  if (sched_getaffinity(0, sizeof own, &own) != 0) // More cores than it holds.
    std::memset(&own, 0xff, sizeof own);
  cpu_set_t allowed = own;
  for (const std::string &runtime : findBindingRuntimes()) {
    std::vector<cpu_set_t> places = getPlaces(runtime);
    auto isOwn = [&](cpu_set_t &place) { return CPU_EQUAL(&place, &own); };
    if (std::any_of(places.begin(), places.end(), isOwn))
      for (cpu_set_t &place : places)
        CPU_OR(&allowed, &allowed, &place);
  }
  return allowed;
}

bool linfuse::runtime::startThread(std::function<void()> body) {
  // A thread starts with its maker's mask. It keeps the signals that it causes
  // itself, and those of profilers.
  sigset_t blocked, usual;
  sigfillset(&blocked);
  for (int own : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS,
                  SIGTRAP, SIGVTALRM})
    sigdelset(&blocked, own);
  cpu_set_t cores = getAllowedCores();
  pthread_sigmask(SIG_BLOCK, &blocked, &usual);
  bool isStarted = true;
  try {
    std::thread thread(std::move(body));
    pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores);
    pthread_setname_np(thread.native_handle(), "linfuse");
    thread.detach();
  } catch (const std::system_error &) {
    isStarted = false;
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  return isStarted;
}
