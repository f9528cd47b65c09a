//===- Program.h - What an export generates, and what that calls *- C++ -*-===//
//
// The rest of an exported library is the same for every program. Each export
// compiles this header, so it includes next to nothing.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_RUNTIME_LIBRARY_PROGRAM_H
#define LINFUSE_RUNTIME_LIBRARY_PROGRAM_H

#include "Client.h"

#include <cstdint>
#include <initializer_list>

namespace linfuse::library {

/// As the header numbers them.
enum Status {
  kSuccess,
  kBadArgument,
  kFault,
  kOutOfMemory,
  kUnsupportedCpu,
  kResultTooLarge
};

template <typename T>
using List = std::initializer_list<T>;

constexpr int64_t kDynamic = INT64_MIN;

/// A parameter or a result.
struct Slot {
  const char *name; // In the header.
  enum { kScalar, kTensor, kMemRef } kind;
  int partBytes, parts; // Of an element. A complex number has two parts.
  List<int64_t> sizes;
  List<int64_t> strides; // Of a memref with a layout.
  bool isWritten;        // Of a parameter.
  bool isDonated;        // Of a result, which then has no place in the header.
};

/// Where a hidden argument is: among the weights, or what the initializer made.
struct Constant {
  bool isComputed;
  uint64_t offset;
};

/// The CPU has it if the bits of `mask` in one of its words are `least` or
/// more.
struct Feature {
  const char *name;
  /// On x86 a leaf of CPUID, or 0 for XCR0. On Arm, what `getauxval` takes.
  uint32_t source;
  uint32_t subleaf, word, mask, least;
};

struct Program {
  const char *sourceName, *cpu;
  List<Feature> features;
  int threads; // Or 0, for one on each usable core.
  List<Slot> parameters, results;

  void (*main)(int64_t *frame);
  List<Constant> mainConstants;
  void (*initialize)(int64_t *frame); // Or null.
  List<Constant> initializerConstants;
  List<uint64_t> computedOffsets; // Of its results.
  uint64_t computedBytes;

  /// Those that `main` reads come first, and end at `keptBytes`.
  const char *weights;
  uint64_t keptBytes, weightBytes;

  bool hasSideEffects; // On mutable globals, or through external functions.
};

extern const Program kProgram;

// The functions of the header. A model is a `Model`.

Status create(void **model, int threads) noexcept;
/// Takes the address of each of the header's parameters, after the model.
Status run(void *model, List<const void *> parameters) noexcept;
void destroy(void *model) noexcept;
const char *getError() noexcept;
const char *runForClient(void *model, const Client *client) noexcept;

} // namespace linfuse::library

#endif // LINFUSE_RUNTIME_LIBRARY_PROGRAM_H
