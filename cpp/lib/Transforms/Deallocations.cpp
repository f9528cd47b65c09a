//===- Deallocations.cpp - Fewer comparisons of addresses at run time -----===//
//
// Upstream's `buffer-deallocation-simplification` runs every folder, and its
// analysis then reads the values that those have erased.
//
//===----------------------------------------------------------------------===//

#include "linfuse/Bufferize.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"

using namespace mlir;
using bufferization::DeallocOp;

namespace {
/// Some of the buffers of a `dealloc`, and the positions of the retained ones
/// that they may alias.
struct Part {
  SmallVector<Value> buffers, conditions;
  SmallVector<unsigned> retained;
};
} // namespace

/// Whether `buffer` is some of `retained` for certain, and none of the others.
static bool isKept(Value buffer, ValueRange retained,
                   BufferOriginAnalysis &origins) {
  auto answers = llvm::map_to_vector(retained, [&](Value other) {
    return origins.isSameAllocation(buffer, other);
  });
  return llvm::is_contained(answers, true) &&
         !llvm::is_contained(answers, std::nullopt);
}

/// One part for each buffer that is kept or aliases no other, and one for all
/// the rest.
static SmallVector<Part> partition(DeallocOp op,
                                   BufferOriginAnalysis &origins) {
  auto countAliases = [&](Value buffer, ValueRange others) {
    return llvm::count_if(others, [&](Value other) {
      return origins.isSameAllocation(buffer, other).value_or(true);
    });
  };
  SmallVector<Part> parts(1);
  for (auto [buffer, condition] :
       llvm::zip_equal(op.getMemrefs(), op.getConditions())) {
    bool isApart = isKept(buffer, op.getRetained(), origins) ||
                   countAliases(buffer, op.getMemrefs()) == 1;
    Part &part = isApart ? parts.emplace_back() : parts.front();
    part.buffers.push_back(buffer);
    part.conditions.push_back(condition);
  }
  llvm::erase_if(parts, [](const Part &part) { return part.buffers.empty(); });
  for (Part &part : parts)
    for (auto [position, retained] : llvm::enumerate(op.getRetained()))
      if (countAliases(retained, part.buffers) > 0)
        part.retained.push_back(position);
  return parts;
}

void linfuse::splitDeallocations(RewriterBase &rewriter,
                                 func::FuncOp function) {
  BufferOriginAnalysis origins(function);
  for (DeallocOp op : collect<DeallocOp>(function)) {
    Location loc = op.getLoc();
    rewriter.setInsertionPoint(op);
    SmallVector<Value> isOwned(
        op.getNumResults(),
        arith::ConstantIntOp::create(rewriter, loc, 0, /*width=*/1));
    for (const Part &part : partition(op, origins)) {
      SmallVector<Value> retained = llvm::map_to_vector(
          part.retained, [&](unsigned n) { return op.getRetained()[n]; });
      auto split = DeallocOp::create(rewriter, loc, part.buffers,
                                     part.conditions, retained);
      for (auto [n, owns] : llvm::zip_equal(part.retained, split.getResults()))
        isOwned[n] = arith::OrIOp::create(rewriter, loc, isOwned[n], owns);
    }
    rewriter.replaceOp(op, isOwned);
  }
}
