//===- Traversal.cpp - Walks that would be slow in Python -----------------===//

#include "linfuse/Queries.h"

#include "mlir/CAPI/IR.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::linfuse::queries {

static void forEachOp(MlirOperation root,
                      function_ref<void(Operation *)> visit) {
  unwrap(root)->walk<WalkOrder::PreOrder>(visit);
}

std::vector<std::string> getOpNames(MlirOperation root) {
  llvm::SetVector<OperationName> names;
  forEachOp(root, [&](Operation *op) { names.insert(op->getName()); });
  std::vector<std::string> spelled;
  for (OperationName name : names)
    spelled.push_back(name.getStringRef().str());
  return spelled;
}

std::vector<MlirOperation>
findOps(MlirOperation root,
        const std::function<bool(std::string_view)> &isWanted) {
  DenseMap<OperationName, bool> answers;
  std::vector<MlirOperation> found;
  forEachOp(root, [&](Operation *op) {
    auto [answer, isNew] = answers.try_emplace(op->getName());
    if (isNew)
      answer->second = isWanted(op->getName().getStringRef());
    if (answer->second)
      found.push_back(wrap(op));
  });
  return found;
}

static bool saysNothingOfSizes(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return !type.isIntOrIndex();
  return llvm::all_of(tensor.getShape(), [](int64_t size) { return size > 0; });
}

static void appendOpsOnSizes(Operation *op, std::vector<MlirOperation> &found) {
  if (!isa<linalg::GenericOp>(op))
    for (Region &region : op->getRegions())
      for (Operation &inner : region.getOps())
        appendOpsOnSizes(&inner, found);
  if (isa<cf::AssertOp>(op) ||
      !llvm::all_of(op->getResultTypes(), saysNothingOfSizes))
    found.push_back(wrap(op));
}

std::vector<MlirOperation> findOpsOnSizes(MlirOperation root) {
  std::vector<MlirOperation> found;
  appendOpsOnSizes(unwrap(root), found);
  return found;
}

static bool isOutside(Value value, MlirOperation root) {
  Operation *owner = value.getDefiningOp();
  return !unwrap(root)->isAncestor(
      owner ? owner : value.getParentBlock()->getParentOp());
}

std::vector<MlirValue> getOutsideValues(MlirOperation root) {
  DenseSet<Value> seen;
  std::vector<MlirValue> values;
  forEachOp(root, [&](Operation *op) {
    for (Value value : op->getOperands())
      if (seen.insert(value).second && isOutside(value, root))
        values.push_back(wrap(value));
  });
  return values;
}

namespace {
/// Spells out IR. What a context keeps one copy of goes by its address, and
/// values and blocks by the order in which they first appear.
struct Speller {
  MlirOperation root;
  StringRef ignored;
  std::vector<uintptr_t> words{};
  DenseMap<const void *, unsigned> numbers{};

  template <typename Uniqued>
  void addAddress(Uniqued item) {
    words.push_back(reinterpret_cast<uintptr_t>(item.getAsOpaquePointer()));
  }

  /// Returns whether `item` is new.
  bool addNumber(const void *item) {
    auto [entry, isNew] = numbers.try_emplace(item, numbers.size());
    words.push_back(entry->second);
    return isNew;
  }

  void addKind(Operation *op) {
    addAddress(op->getName());
    addAddress(op->getPropertiesStorage() ? op->getPropertiesAsAttribute()
                                          : Attribute());
    for (NamedAttribute named : op->getRawDictionaryAttrs())
      if (named.getName() != ignored) {
        addAddress(named.getName());
        addAddress(named.getValue());
      }
    words.push_back(0);
  }

  void add(ValueRange values) {
    words.push_back(values.size());
    for (Value value : values) {
      if (!addNumber(value.getAsOpaquePointer()))
        continue;
      addAddress(value.getType());
      Operation *op = value.getDefiningOp();
      if (op && op->hasTrait<OpTrait::ConstantLike>() && isOutside(value, root))
        addKind(op);
      words.push_back(0);
    }
  }

  void add(Operation *op) {
    addKind(op);
    add(op->getOperands());
    add(op->getResults());
    words.push_back(op->getNumSuccessors());
    for (Block *successor : op->getSuccessors())
      addNumber(successor);
    words.push_back(op->getNumRegions());
    for (Region &region : op->getRegions()) {
      words.push_back(region.getBlocks().size());
      for (Block &block : region) {
        addNumber(&block);
        add(block.getArguments());
        for (Operation &inner : block)
          add(&inner);
        words.push_back(0);
      }
    }
  }
};
} // namespace

std::vector<uintptr_t> getFingerprint(MlirOperation root,
                                      const std::string &ignored) {
  Speller speller{root, ignored};
  speller.add(unwrap(root));
  return std::move(speller.words);
}

std::vector<bool> getReductionFlags(MlirOperation generic) {
  std::vector<bool> flags;
  for (utils::IteratorType kind :
       cast<linalg::GenericOp>(unwrap(generic)).getIteratorTypesArray())
    flags.push_back(kind == utils::IteratorType::reduction);
  return flags;
}

} // namespace mlir::linfuse::queries
