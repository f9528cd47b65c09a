//===- Client.h - How `linfuse.load` calls an exported library --*- C++ -*-===//
//
// Libraries outlast releases, so a change here, or to the layout of a frame,
// needs a new format in _export/manifest.py.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_RUNTIME_LIBRARY_CLIENT_H
#define LINFUSE_RUNTIME_LIBRARY_CLIENT_H

#include <cstdint>

namespace linfuse::library {

/// A `runtime::Call` from another copy of the runtime, as plain data.
struct Client {
  const int64_t *arguments; // The frame, up to the hidden arguments.
  int64_t argumentWords;
  int64_t *scalarResults; // With room for two words for each result.
  void *context;
  void *(*provideResult)(void *context, int64_t number, const int64_t *sizes);
  bool (*shouldStop)(void *context); // Null unless the call is watched.
};

/// A library's PREFIX_linfuse_call. Returns null, or the message of a fault.
using ClientEntry = const char *(*)(void *model, const Client *client);

} // namespace linfuse::library

#endif // LINFUSE_RUNTIME_LIBRARY_CLIENT_H
