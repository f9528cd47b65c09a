//===- Model.cpp - An exported program that is ready to run ---------------===//

#include "Model.h"

#include "../Pool.h"
#include "../Quotas.h"
#include "../Timer.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <mutex>
#include <pthread.h>

namespace linfuse::library {

static constexpr const char *kThisProcess = "/proc/self";

/// The second is held by a call of a program with side effects, within which an
/// external function or a signal handler may make another.
static std::mutex creating;
static std::recursive_mutex calling;

/// The threads that held them do not exist in the child of a fork.
[[maybe_unused]] static const int kUnlockInChild =
    pthread_atfork(nullptr, nullptr, [] {
      new (&creating) std::mutex;
      new (&calling) std::recursive_mutex;
    });

static int chooseThreads(int asked) {
  if (asked < 0 || asked > runtime::kMaxThreads)
    throw Failure{kBadArgument, "threads has to be from 0 to " +
                                    std::to_string(runtime::kMaxThreads) +
                                    ", not " + std::to_string(asked)};
  if (asked != 0 || kProgram.threads != 0)
    return asked != 0 ? asked : kProgram.threads;
  return std::min(runtime::countUsableCores(), runtime::kMaxThreads);
}

static void raiseIf(const std::optional<runtime::Fault> &fault) {
  if (!fault)
    return;
  std::string message = fault->getMessage(), unnamed = "<source>";
  if (size_t at = message.find(unnamed); at != std::string::npos)
    message.replace(at, unnamed.size(), kProgram.sourceName);
  throw Failure{fault->lacksMemory ? kOutOfMemory : kFault, message};
}

static Frame getAddresses(List<Constant> constants, const char *computed) {
  Frame addresses;
  for (auto [isComputed, offset] : constants)
    addresses.push_back(
        int64_t((isComputed ? computed : kProgram.weights) + offset));
  return addresses;
}

namespace {
struct Initialization final : runtime::Call {
  void *provideResult(int64_t number, const int64_t *) override {
    return computed + kProgram.computedOffsets.begin()[number];
  }
  bool shouldStop() override { return false; }

  char *computed = nullptr;
};
} // namespace

/// Does the program's work on its constants, such as packing its weights.
static runtime::Mapping initialize(int threads) {
  runtime::Mapping computed;
  if (kProgram.computedBytes <= runtime::getMemoryLimit())
    computed = runtime::Mapping(kProgram.computedBytes);
  if (!computed.data())
    throw Failure{kOutOfMemory, "cannot allocate " +
                                    std::to_string(kProgram.computedBytes) +
                                    " bytes for the constants"};
  Frame frame = getAddresses(kProgram.initializerConstants, nullptr);
  Initialization call;
  call.threads = threads;
  call.computed = computed.data();

  femode_t callersMode;
  fegetmode(&callersMode);
  fesetmode(FE_DFL_MODE);
  auto fault = runtime::run(kProgram.initialize, frame.data(), call);
  fesetmode(&callersMode);
  runtime::releaseReserves();
  raiseIf(fault);

  // The weights that only this has read stay in the file.
  runtime::discardPages(kProgram.weights + kProgram.keptBytes,
                        kProgram.weightBytes - kProgram.keptBytes);
  return computed;
}

Model::Model(int asked) : threads(chooseThreads(asked)) {
  static std::weak_ptr<runtime::Mapping> shared;
  checkProcessor();
  runtime::setMemoryLimit(runtime::getUsableBytes(kThisProcess));
  runtime::wakeTimer(); // So that no call waits for it to start.
  if (kProgram.initialize) {
    std::lock_guard<std::mutex> lock(creating);
    if (!(computed = shared.lock()))
      shared = computed =
          std::make_shared<runtime::Mapping>(initialize(threads));
  }
  constants = getAddresses(kProgram.mainConstants,
                           computed ? computed->data() : nullptr);
}

const int64_t *Model::run(Frame &frame, runtime::Call &call) const {
  size_t firstResult = frame.size() + constants.size();
  frame.reserve(firstResult + 2 * kProgram.results.size());
  frame.insert(frame.end(), constants.begin(), constants.end());
  frame.resize(firstResult + 2 * kProgram.results.size());
  call.threads = threads;
  std::unique_lock<std::recursive_mutex> turn(calling, std::defer_lock);
  if (kProgram.hasSideEffects)
    turn.lock();
  raiseIf(runtime::run(kProgram.main, frame.data(), call));
  // The caller may publish the results with a mere release store, which does
  // not wait for non-temporal ones.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return frame.data() + firstResult;
}

} // namespace linfuse::library
