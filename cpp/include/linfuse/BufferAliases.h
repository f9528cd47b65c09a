//===- BufferAliases.h - What memory an op touches --------------*- C++ -*-===//
//
// Each memref value is traced to the storage behind it, and to a box within
// that storage. Arguments may alias, unless they have `llvm.noalias`: then what
// is written through one is reached in no other way, nor by two of its indices.
// Views are taken to stay within their source's bounds.
//
//===----------------------------------------------------------------------===//

#ifndef LINFUSE_BUFFERALIASES_H
#define LINFUSE_BUFFERALIASES_H

#include "linfuse/IndexBounds.h"
#include "linfuse/Refusal.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::linfuse {

/// The indices `offset + i * stride`, for `i` below `size`.
struct Span {
  Linear offset, size;
  int64_t stride = 1;

  /// One past the last index.
  Linear getEnd() const { return offset + (size - 1) * stride + 1; }
  bool operator==(const Span &other) const {
    return offset == other.offset && size == other.size &&
           stride == other.stride;
  }
};

using Box = SmallVector<Span, 4>;

/// Identifies an allocation, a global or an argument with `llvm.noalias`. Null
/// stands for any storage that is exposed.
using Storage = const void *;

/// The elements that a memref value names.
struct View {
  Storage storage = nullptr;
  /// The value that all views on the way were taken from.
  Value root;
  /// The root, or the result of the last reshape: what `box` indexes.
  Value base;
  Box box;
  /// For each dimension of the value, the one of `base` that it runs along.
  SmallVector<unsigned, 4> dims;
  /// A view that holds all of `base`, if that is a reshape.
  const View *outer = nullptr;
  /// Whether different indices of `base` are known to be different elements.
  bool isInjective = false;

  bool isSameAs(const View &other) const {
    return base == other.base && box == other.box && dims == other.dims;
  }
};

/// One memory effect of one op.
struct Access {
  enum Kind { Read, Write, Free };

  Kind kind;
  const View *view;
  Operation *op;
  /// The operand of `op` that is accessed. Null if the memory is unknown.
  OpOperand *operand;

  bool modifies() const { return kind != Read; }
};

/// Answers questions about one function, computing only what is asked for.
class BufferAliases {
public:
  /// The reference stays valid for as long as this object does.
  const View &getView(Value memref);

  /// Returns the accesses of `op` and of the ops in it, in program order. An op
  /// with unknown effects reads and writes all exposed storage.
  SmallVector<Access> getAccesses(Operation *op);

  /// Whether the storage can be reached in a way that is not traced, such as
  /// through a select, a loop's result, a call or a global.
  bool isExposed(const View &view);

  bool mayOverlap(const View &a, const View &b);

  /// Returns what prevents running the iterations of `op` in any order that its
  /// iterator types allow, if anything.
  std::optional<Refusal> whyNotReorder(linalg::LinalgOp op);

  /// Must be called before `op` is erased.
  void forget(Operation *op);

  IndexBounds bounds;

private:
  View getWhole(Value memref);
  View getRootView(Value root);
  View getDerivedView(Operation *op, const View &source);
  bool areDisjoint(const Span &a, const Span &b) const;

  const View anywhere{};
  std::deque<View> allViews;
  DenseMap<Value, const View *> views;
  DenseMap<Value, bool> exposedRoots;
};

/// Returns `reason` for a conflict between two views, and its remedy if they
/// overlap only because arguments may.
std::string blameArguments(std::string reason, const View &a, const View &b);

/// Whether the only result of `op` is a traced view of its first operand.
bool isTracedView(Operation *op);

} // namespace mlir::linfuse

#endif // LINFUSE_BUFFERALIASES_H
