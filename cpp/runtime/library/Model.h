//===- Model.h - An exported program that is ready to run -------*- C++ -*-===//

#ifndef LINFUSE_RUNTIME_LIBRARY_MODEL_H
#define LINFUSE_RUNTIME_LIBRARY_MODEL_H

#include "../Pages.h"
#include "../Runtime.h"
#include "Program.h"

#include <memory>
#include <string>
#include <vector>

namespace linfuse::library {

using Frame = std::vector<int64_t>;

/// Thrown up to the header's function, which returns the status.
struct Failure {
  Status status;
  std::string message;
};

/// Throws unless this CPU can run the program.
void checkProcessor();

class Model {
public:
  explicit Model(int threads);

  /// Takes a frame that has the visible arguments. Returns where in it the
  /// scalar results are.
  const int64_t *run(Frame &frame, runtime::Call &call) const;

private:
  int threads;
  std::shared_ptr<runtime::Mapping> computed; // All models share it.
  Frame constants;
};

/// Checks the header's parameters, and runs `model` on them.
void runWithPointers(const Model &model, List<const void *> parameters);

} // namespace linfuse::library

#endif // LINFUSE_RUNTIME_LIBRARY_MODEL_H
