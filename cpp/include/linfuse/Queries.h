//===- Queries.h - What Python asks of the C++ library ----------*- C++ -*-===//
//
// These take the C API's types, because the bindings are compiled with RTTI and
// MLIR's C++ headers need not be. Whoever calls one that takes a structured op
// has to know that it is one, as `getStructure` tells.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_QUERIES_H
#define LINFUSE_QUERIES_H

#include "mlir-c/AffineMap.h"
#include "mlir-c/IR.h"

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace mlir::linfuse::queries {

using Reason = std::optional<std::string>;

void registerExtensions(MlirDialectRegistry registry);

// Traversal. Each covers `root` and the ops in it, in the order of the text.

std::vector<std::string> getOpNames(MlirOperation root);
/// `isWanted` is asked once for each name.
std::vector<MlirOperation>
findOps(MlirOperation root,
        const std::function<bool(std::string_view)> &isWanted);
/// The assertions, and the ops that give an integer or a tensor that is dynamic
/// or empty. Each follows the ops that it holds. Generics are not entered.
std::vector<MlirOperation> findOpsOnSizes(MlirOperation root);
/// The values that the ops take from outside `root`.
std::vector<MlirValue> getOutsideValues(MlirOperation root);
/// Two ops of a context have equal fingerprints if they differ only in their
/// locations, their outside values that are no constants, and the attribute
/// `ignored`.
std::vector<uintptr_t> getFingerprint(MlirOperation root,
                                      const std::string &ignored);
/// Whether each loop of a `linalg.generic` is a reduction.
std::vector<bool> getReductionFlags(MlirOperation generic);

// Matching. See Match.h.

/// The loops' sizes, the indexing maps and the number of inputs. Nothing if
/// `op` is not a structured op.
std::optional<
    std::tuple<std::vector<int64_t>, std::vector<MlirAffineMap>, int64_t>>
getStructure(MlirOperation op);
Reason whyNotIterator(MlirOperation op, unsigned loop, bool reduction);
Reason whyNotPermutation(MlirOperation op, unsigned operand, bool projected);
Reason whyNotReduction(MlirOperation op, unsigned init);
Reason whyNotPassthrough(MlirOperation op);
Reason whyNotElementwise(MlirOperation op);
Reason whyNotContraction(MlirOperation op, const std::string &elementwise,
                         const std::string &reduction);
Reason whyNotPure(MlirOperation op);
/// These two take any op.
using Dims = std::optional<std::map<std::string, std::vector<int64_t>>>;
Dims getContractionDims(MlirOperation op);
Dims getConvolutionDims(MlirOperation op);
bool isDead(MlirOperation op);

/// Takes `nuw` from the LLVM dialect's sums, products and addresses in `root`.
void allowUnsignedWrap(MlirOperation root);

// Tiling. See TilePlan.h.

/// A producer and the number of its init among its operands, then a consumer
/// and the number of its operand.
template <typename Op>
using Edge = std::tuple<Op, unsigned, Op, unsigned>;
/// A loop, its scale and its halo.
using Window = std::optional<std::tuple<unsigned, int64_t, int64_t>>;
/// Why a loop of the anchor cannot be cut, its granule, and each op's window.
using Cut = std::tuple<Reason, int64_t, std::vector<Window>>;

bool isShift(MlirOperation op);
/// Why `ops` cannot be one kernel, where the last stands. `readers` has each
/// other Linalg op that reads their results, and the op at whose place it runs.
Reason whyNotGather(
    const std::vector<MlirOperation> &ops,
    const std::vector<std::tuple<MlirOperation, MlirOperation>> &readers);
/// The last of `ops` is the anchor. The other arguments give ops by position.
std::vector<Cut> planCuts(const std::vector<MlirOperation> &ops,
                          const std::vector<Edge<unsigned>> &edges,
                          const std::vector<unsigned> &escaping);

// Buffers. See BufferAliases.h.

/// An upper bound of the size of a ranked memref's dimension, and all of its
/// positive values, as far as they are known. See IndexBounds.h.
std::tuple<std::optional<int64_t>, std::optional<std::vector<int64_t>>>
getSizeBounds(MlirValue memref, unsigned dim);
Reason whyNotReorder(MlirOperation op);
/// Returns the numbers of the memref arguments that `function` may write. One
/// without `llvm.noalias` may be written through any other.
std::vector<unsigned> getWrittenArguments(MlirOperation function);
/// For each operand that a Linalg op directly in `parent` reads, returns the
/// last writer, if that is a Linalg op of the same block with the same view.
std::vector<Edge<MlirOperation>> getBufferEdges(MlirOperation parent);

// Constants.

/// Bytes, and what keeps them alive if the context does not.
struct Elements {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

/// Returns the raw data of a dense attribute. That of a resource is taken out
/// of its context, so this works once for each resource.
std::optional<Elements> takeElements(MlirAttribute attribute);
/// Gives the resource `name`, if there is one, the blob that `count` digits
/// spell in IR. `read` gives each piece of them, and then an empty one. Returns
/// whether they are well formed.
bool fillResource(MlirContext context, const std::string &name, size_t count,
                  const std::function<std::string_view()> &read);

} // namespace mlir::linfuse::queries

#endif // LINFUSE_QUERIES_H
