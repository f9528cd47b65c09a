//===- Interface.cpp - The functions that a library exports ---------------===//

#include "../Timer.h"
#include "Model.h"

#include <algorithm>

namespace linfuse::library {

static thread_local std::string lastMessage;

/// Runs `body`, and lets no exception out.
template <typename Body>
static Status guarded(Body body) noexcept {
  try {
    body();
    return kSuccess;
  } catch (Failure &failure) {
    lastMessage = std::move(failure.message);
    return failure.status;
  } catch (const std::bad_alloc &) {
    lastMessage = "out of memory"; // Short enough to need none.
    return kOutOfMemory;
  }
}

const char *getError() noexcept { return lastMessage.c_str(); }

Status create(void **model, int threads) noexcept {
  return guarded([&] {
    if (!model)
      throw Failure{kBadArgument, "the place for the model is null"};
    *model = nullptr;
    *model = new Model(threads);
  });
}

void destroy(void *model) noexcept {
  delete static_cast<Model *>(model);
  runtime::releaseReserves();
}

Status run(void *model, List<const void *> parameters) noexcept {
  return guarded([&] {
    if (!model)
      throw Failure{kBadArgument, "the model is null"};
    runWithPointers(*static_cast<Model *>(model), parameters);
  });
}

namespace {
struct ClientCall final : runtime::Call {
  explicit ClientCall(const Client &client) : client(client) {
    isWatched = client.shouldStop != nullptr;
  }
  void *provideResult(int64_t number, const int64_t *sizes) override {
    return client.provideResult(client.context, number, sizes);
  }
  bool shouldStop() override { return client.shouldStop(client.context); }

  const Client &client;
};
} // namespace

const char *runForClient(void *model, const Client *client) noexcept {
  Status status = guarded([&] {
    Frame frame(client->arguments, client->arguments + client->argumentWords);
    ClientCall call(*client);
    std::copy_n(static_cast<Model *>(model)->run(frame, call),
                2 * kProgram.results.size(), client->scalarResults);
  });
  return status == kSuccess ? nullptr : getError();
}

} // namespace linfuse::library
