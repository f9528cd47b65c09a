//===- LowerTransfers.cpp - Vector transfers as loads and stores ----------===//
//
// A transfer is first put in memory order: a vector with one dimension for each
// dimension of the buffer that it moves along, which is also its mask's shape.
//
//===----------------------------------------------------------------------===//

#include "linfuse/Passes.h"
#include "linfuse/Patterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::linfuse {
#define GEN_PASS_DEF_LOWERTRANSFERSPASS
#include "linfuse/Passes.h.inc"

/// More rows than this go through a loop, to bound the code.
constexpr int64_t kMaxUnrolledRows = 64;
constexpr int64_t kMaxStackElements = 4096;

/// A vector packs other elements into bits, where memory does not.
static bool isWholeBytes(Type element) {
  return element.isIndex() ||
         (element.isIntOrFloat() && element.getIntOrFloatBitWidth() >= 8 &&
          llvm::isPowerOf2_32(element.getIntOrFloatBitWidth()));
}

static std::optional<StringRef> whyNotLower(VectorTransferOpInterface op) {
  auto memory = dyn_cast<MemRefType>(op.getBase().getType());
  Type element = op.getVectorType().getElementType();
  if (!memory)
    return "it is on a tensor";
  if (memory.getElementType() != element)
    return "the memref's elements are not the vector's";
  if (op.getVectorType().isScalable())
    return "the vector is scalable";
  if (!isWholeBytes(element) && !element.isSignlessInteger())
    return "an element is neither a signless integer nor a number whose bytes "
           "are a power of two";
  if (isa<vector::MaskOp>(op->getParentOp()))
    return "it is inside a vector.mask";
  return std::nullopt;
}

namespace {
class Transfer {
public:
  Transfer(RewriterBase &rewriter, VectorTransferOpInterface op)
      : op(op), b(op.getLoc(), op, rewriter.getListener()),
        buffer(op.getBase()) {
    AffineMap map = op.getPermutationMap();
    for (unsigned dim : llvm::seq(map.getNumResults()))
      if (isa<AffineDimExpr>(map.getResult(dim)))
        order.push_back(dim);
    llvm::sort(order, [&](int64_t x, int64_t y) {
      return map.getDimPosition(x) < map.getDimPosition(y);
    });
    SmallVector<int64_t> shape;
    for (int64_t dim : order)
      shape.push_back(op.getVectorType().getDimSize(dim));
    type = VectorType::get(shape, op.getVectorType().getElementType());
  }

  Value read(Value padding) {
    Value result = vector::BroadcastOp::create(b, type, padding);
    if (hasRows()) {
      forEachRow([&](ArrayRef<int64_t> row, ValueRange at, Value mask) {
        auto rowType =
            VectorType::get(type.getShape().back(), type.getElementType());
        Value loaded =
            mask ? vector::MaskedLoadOp::create(
                       b, rowType, buffer, at, mask,
                       vector::BroadcastOp::create(b, rowType, padding))
                       .getResult()
                 : vector::LoadOp::create(b, rowType, buffer, at).getResult();
        result = b.createOrFold<vector::InsertOp>(loaded, result, row);
      });
    } else {
      Value staged = stage(result);
      forEachElement([&](ValueRange at, Value position) {
        Value element = memref::LoadOp::create(b, buffer, at);
        memref::StoreOp::create(b, widen(element), staged, position);
      });
      result = unstage(staged);
    }
    release();

    // The dimensions that are broadcast go in front, then each to its place.
    VectorType full = op.getVectorType();
    SmallVector<int64_t> all =
        llvm::filter_to_vector(llvm::seq(full.getRank()), [&](int64_t dim) {
          return !llvm::is_contained(order, dim);
        });
    all.append(order);
    result = b.createOrFold<vector::BroadcastOp>(
        VectorType::get(applyPermutation(full.getShape(), all),
                        full.getElementType()),
        result);
    return transpose(result, invertPermutationVector(all));
  }

  void write(Value value) {
    value = transpose(value, order);
    if (hasRows()) {
      forEachRow([&](ArrayRef<int64_t> row, ValueRange at, Value mask) {
        Value stored = b.createOrFold<vector::ExtractOp>(value, row);
        if (mask)
          vector::MaskedStoreOp::create(b, buffer, at, mask, stored);
        else
          vector::StoreOp::create(b, stored, buffer, at);
      });
    } else {
      Value staged = stage(value);
      forEachElement([&](ValueRange at, Value position) {
        Value element = memref::LoadOp::create(b, staged, position);
        memref::StoreOp::create(b, narrow(element, type.getElementType()),
                                buffer, at);
      });
    }
    release();
  }

private:
  /// Whether the last dimension is contiguous in memory, and the rest is small.
  bool hasRows() {
    auto memory = cast<MemRefType>(buffer.getType());
    return !order.empty() &&
           getMemoryDim(order.size() - 1) + 1 == memory.getRank() &&
           memory.isLastDimUnitStride() &&
           isWholeBytes(type.getElementType()) &&
           type.getNumElements() / type.getShape().back() <= kMaxUnrolledRows;
  }

  int64_t getMemoryDim(size_t dim) {
    return op.getPermutationMap().getDimPosition(order[dim]);
  }

  Value index(int64_t number) {
    return arith::ConstantIndexOp::create(b, number);
  }

  Value transpose(Value value, ArrayRef<int64_t> permutation) {
    if (isIdentityPermutation(permutation))
      return value;
    return vector::TransposeOp::create(b, value, permutation);
  }

  /// Adds `test` to `condition`, which is null if it is true so far.
  void require(Value &condition, Value test) {
    condition = condition ? arith::AndIOp::create(b, condition, test) : test;
  }

  /// Takes one position, or a vector of them. A negative one compares as huge.
  Value isInBounds(Value position, size_t dim) {
    Value size = b.createOrFold<memref::DimOp>(buffer, getMemoryDim(dim));
    if (auto lanes = dyn_cast<VectorType>(position.getType()))
      size = vector::BroadcastOp::create(b, lanes, size);
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, position, size);
  }

  /// Moves `at` by `steps` along the first dimensions, and returns whether it
  /// is still in bounds there: null if that is known.
  Value advance(SmallVectorImpl<Value> &at, ValueRange steps) {
    Value condition;
    for (auto [dim, step] : llvm::enumerate(steps)) {
      Value &position = at[getMemoryDim(dim)];
      position = b.createOrFold<arith::AddIOp>(position, step);
      if (!op.isDimInBounds(order[dim]))
        require(condition, isInBounds(position, dim));
    }
    return condition;
  }

  void
  forEachRow(function_ref<void(ArrayRef<int64_t>, ValueRange, Value)> visit) {
    auto positions = VectorType::get(type.getShape().back(), b.getIndexType());
    Value columns;
    if (!op.isDimInBounds(order.back()))
      columns = isInBounds(
          arith::AddIOp::create(b, vector::StepOp::create(b, positions),
                                vector::BroadcastOp::create(
                                    b, positions, op.getIndices().back())),
          order.size() - 1);
    SmallVector<int64_t> strides = computeStrides(type.getShape().drop_back());
    for (int64_t n :
         llvm::seq(type.getNumElements() / type.getShape().back())) {
      SmallVector<int64_t> row = delinearize(n, strides);
      SmallVector<Value> at = op.getIndices();
      Value mask = columns;
      if (Value exists = advance(at, llvm::map_to_vector(row, [&](int64_t i) {
                                   return index(i);
                                 })))
        require(mask, vector::BroadcastOp::create(
                          b, positions.clone(b.getI1Type()), exists));
      if (op.getMask())
        require(mask, b.createOrFold<vector::ExtractOp>(op.getMask(), row));
      visit(row, at, mask);
    }
  }

  /// Visits each element that is in bounds and not masked off, with its indices
  /// in the buffer and its position in a staging buffer.
  void forEachElement(function_ref<void(ValueRange, Value)> visit) {
    Value mask = op.getMask() ? stage(op.getMask()) : Value();
    SmallVector<Value> lower(order.size(), index(0)), upper;
    SmallVector<Value> steps(order.size(), index(1));
    for (int64_t size : type.getShape())
      upper.push_back(index(size));
    auto buildBody = [&](OpBuilder &inner, Location, ValueRange variables) {
      OpBuilder::InsertionGuard guard(b);
      b.restoreInsertionPoint(inner.saveInsertionPoint());
      Value position = index(0);
      for (auto [variable, size] : llvm::zip(variables, upper))
        position = arith::AddIOp::create(
            b, arith::MulIOp::create(b, position, size), variable);
      SmallVector<Value> at = op.getIndices();
      Value isActive = advance(at, variables);
      if (mask)
        require(isActive, narrow(memref::LoadOp::create(b, mask, position),
                                 b.getI1Type()));
      if (isActive)
        b.setInsertionPointToStart(scf::IfOp::create(b, isActive).thenBlock());
      visit(at, position);
    };
    scf::buildLoopNest(b, op.getLoc(), lower, upper, steps, buildBody);
  }

  Value widen(Value value) {
    Type element = getElementTypeOrSelf(value);
    if (isWholeBytes(element))
      return value;
    Type wide = b.getIntegerType(std::max<unsigned>(
        8, llvm::PowerOf2Ceil(element.getIntOrFloatBitWidth())));
    return arith::ExtUIOp::create(b, withElement(value, wide), value);
  }

  Value narrow(Value value, Type element) {
    if (isWholeBytes(element))
      return value;
    return arith::TruncIOp::create(b, withElement(value, element), value);
  }

  static Type withElement(Value value, Type element) {
    auto lanes = dyn_cast<VectorType>(value.getType());
    return lanes ? lanes.clone(element) : element;
  }

  /// Returns a flat buffer that holds `value`. It is in the function's frame,
  /// and so reserved once, unless threads would share it or it is large.
  Value stage(Value value) {
    value = widen(value);
    auto flat =
        VectorType::get(type.getNumElements(), getElementTypeOrSelf(value));
    auto memory = MemRefType::get(flat.getShape(), flat.getElementType());
    Operation *scope = op->getParentOp();
    while (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(scope))
      scope = scope->getParentOp();
    Value staged;
    if (isa<func::FuncOp>(scope) &&
        type.getNumElements() <= kMaxStackElements) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToStart(&scope->getRegion(0).front());
      staged = memref::AllocaOp::create(b, memory);
    } else {
      onHeap.push_back(staged = memref::AllocOp::create(b, memory));
    }
    vector::StoreOp::create(b, b.createOrFold<vector::ShapeCastOp>(flat, value),
                            staged, index(0));
    return staged;
  }

  Value unstage(Value staged) {
    auto memory = cast<MemRefType>(staged.getType());
    Value flat = vector::LoadOp::create(
        b, VectorType::get(memory.getShape(), memory.getElementType()), staged,
        index(0));
    return b.createOrFold<vector::ShapeCastOp>(
        type, narrow(flat, type.getElementType()));
  }

  void release() {
    for (Value staged : onHeap)
      memref::DeallocOp::create(b, staged);
  }

  VectorTransferOpInterface op;
  ImplicitLocOpBuilder b;
  Value buffer;
  /// The dimensions of the op's vector that move in memory, in memory order.
  SmallVector<int64_t> order;
  VectorType type;
  SmallVector<Value> onHeap;
};
} // namespace

static void lower(RewriterBase &rewriter, VectorTransferOpInterface op) {
  Transfer transfer(rewriter, op);
  if (auto read = dyn_cast<vector::TransferReadOp>(*op))
    return rewriter.replaceOp(op, transfer.read(read.getPadding()));
  transfer.write(op.getVector());
  rewriter.eraseOp(op);
}

namespace {
struct LowerTransfer : OpInterfaceRewritePattern<VectorTransferOpInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(VectorTransferOpInterface op,
                                PatternRewriter &rewriter) const override {
    if (std::optional<StringRef> reason = whyNotLower(op))
      return rewriter.notifyMatchFailure(op, *reason);
    lower(rewriter, op);
    return success();
  }
};

struct LowerTransfersPass : impl::LowerTransfersPassBase<LowerTransfersPass> {
  using Base::Base;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](VectorTransferOpInterface op) {
      std::optional<StringRef> reason = whyNotLower(op);
      ++(reason ? numLeft : numLowered);
      if (!reason)
        lower(rewriter, op);
      else if (remarks)
        emitRemark(op.getLoc()) << "not lowered: " << *reason;
    });
  }
};
} // namespace

void populateLowerTransfersPatterns(RewritePatternSet &patterns) {
  patterns.add<LowerTransfer>(patterns.getContext());
}

} // namespace mlir::linfuse
