//===- Dependences.h - Dependences between ops on buffers -------*- C++ -*-===//

#ifndef LINFUSE_DEPENDENCES_H
#define LINFUSE_DEPENDENCES_H

#include "linfuse/BufferAliases.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::linfuse {

/// The dependences between the ops of one block. An op with regions stands for
/// all the accesses in them.
///
/// Edges would be quadratic in number, so this keeps the reads and the writes
/// of each storage in program order, and finds an edge when asked. For a read,
/// `findWrite` gives read-after-write and write-after-read dependences. For a
/// write, it gives write-after-write ones, and `findRead` the other two.
class Dependences {
public:
  /// Numbers the ops of the block in order. Fusion never renumbers them.
  using Position = int64_t;
  static constexpr Position kStart = -1, kEnd = INT64_MAX;

  Dependences(Block &block, BufferAliases &aliases);

  /// Returns the op of the block that is or holds `op`.
  Operation *getAncestor(Operation *op) const {
    return block.findAncestorOpInBlock(*op);
  }
  Position getPosition(Operation *op) const {
    return positions.at(getAncestor(op));
  }

  /// These return the last access strictly between two positions that may
  /// overlap `view`. After `kMaxSkipped` disjoint parts of the same storage
  /// they take the next to overlap, which bounds the time of a query.
  std::optional<Access> findWrite(const View &view, Position after,
                                  Position before);
  std::optional<Access> findRead(const View &view, Position after,
                                 Position before);
  static constexpr unsigned kMaxSkipped = 64;

  /// Returns the first write after `after` to any part of `view`'s storage.
  std::optional<Access> findNextWrite(const View &view, Position after);
  /// Returns the accesses at `position` that may overlap `view`.
  SmallVector<Access> getAccessesAt(Position position, const View &view);

  /// Whether `view` is of an allocation that only this block can touch, so that
  /// its contents matter only to the reads recorded here.
  bool isTemporary(const View &view);

  /// Whether the Linalg ops of the block require two sizes to be equal.
  bool areEqualSizes(const Linear &a, const Linear &b);

  /// Records the accesses of `op`, whose ancestor must have a position.
  void insert(Operation *op);
  /// Removes the accesses of `op`, before it is erased or its operands change.
  void remove(Operation *op);
  /// Gives `replacement` the position of `op`, which has been removed.
  void transferPosition(Operation *op, Operation *replacement);

  BufferAliases &aliases;

private:
  using Timeline = std::multimap<Position, Access>;
  struct History {
    Timeline reads, writes;
  };

  SmallVector<History *, 2> getHistoriesToSearch(const View &view);
  std::optional<Access> find(Timeline History::*timeline, const View &view,
                             Position after, Position before);
  void recordEqualSizes(linalg::LinalgOp op);
  unsigned getSizeNumber(const Linear &size);

  Block &block;
  DenseMap<Operation *, Position> positions;
  std::map<Storage, History> histories;
  /// A second record of each access to exposed storage.
  History exposed;
  DenseMap<Operation *, SmallVector<std::pair<Timeline *, Timeline::iterator>>>
      entries;
  std::map<Linear, unsigned> sizeNumbers;
  llvm::EquivalenceClasses<unsigned> equalSizes;
};

} // namespace mlir::linfuse

#endif // LINFUSE_DEPENDENCES_H
