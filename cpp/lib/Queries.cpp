//===- Queries.cpp - What Python asks of the C++ library ------------------===//

#include "linfuse/Queries.h"

#include "linfuse/Dependences.h"
#include "linfuse/Match.h"
#include "linfuse/Registration.h"
#include "linfuse/TilePlan.h"

#include "mlir/CAPI/AffineMap.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"

namespace mlir::linfuse::queries {
using linalg::LinalgOp;

static LinalgOp structured(MlirOperation op) {
  return cast<LinalgOp>(unwrap(op));
}

void registerExtensions(MlirDialectRegistry registry) {
  registerTransformOps(*unwrap(registry));
}

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

std::optional<
    std::tuple<std::vector<int64_t>, std::vector<MlirAffineMap>, int64_t>>
getStructure(MlirOperation operation) {
  auto op = dyn_cast<LinalgOp>(unwrap(operation));
  if (!op)
    return std::nullopt;
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  std::vector<MlirAffineMap> maps;
  for (AffineMap map : op.getIndexingMapsArray())
    maps.push_back(wrap(map));
  return {{{sizes.begin(), sizes.end()}, maps, op.getNumDpsInputs()}};
}

Reason whyNotIterator(MlirOperation op, unsigned loop, bool reduction) {
  return linfuse::whyNotIterator(structured(op), loop,
                                 reduction ? utils::IteratorType::reduction
                                           : utils::IteratorType::parallel);
}

Reason whyNotPermutation(MlirOperation op, unsigned operand, bool projected) {
  return linfuse::whyNotPermutation(
      structured(op), unwrap(op)->getOpOperand(operand), projected);
}

Reason whyNotReduction(MlirOperation op, unsigned init) {
  return linfuse::whyNotReduction(structured(op), init);
}

Reason whyNotPassthrough(MlirOperation op) {
  return linfuse::whyNotPassthrough(structured(op));
}

Reason whyNotElementwise(MlirOperation op) {
  return linfuse::whyNotElementwise(structured(op));
}

Reason whyNotContraction(MlirOperation op, const std::string &elementwise,
                         const std::string &reduction) {
  return linfuse::whyNotContraction(structured(op), elementwise, reduction);
}

Reason whyNotPure(MlirOperation op) {
  return linfuse::whyNotPure(structured(op));
}

bool isDead(MlirOperation op) { return isOpTriviallyDead(unwrap(op)); }

template <typename Range>
static std::vector<int64_t> toVector(const Range &range) {
  return {range.begin(), range.end()};
}

Dims getContractionDims(MlirOperation operation) {
  auto op = dyn_cast<LinalgOp>(unwrap(operation));
  if (!op || !isContraction(op))
    return std::nullopt;
  auto dims = linalg::inferContractionDims(op);
  if (failed(dims))
    return std::nullopt;
  return {{{"batch", toVector(dims->batch)},
           {"m", toVector(dims->m)},
           {"n", toVector(dims->n)},
           {"k", toVector(dims->k)}}};
}

Dims getConvolutionDims(MlirOperation operation) {
  auto op = dyn_cast<LinalgOp>(unwrap(operation));
  if (!op)
    return std::nullopt;
  auto dims = linalg::inferConvolutionDims(op);
  if (failed(dims))
    return std::nullopt;
  return {{{"batch", toVector(dims->batch)},
           {"output_image", toVector(dims->outputImage)},
           {"output_channel", toVector(dims->outputChannel)},
           {"filter_loop", toVector(dims->filterLoop)},
           {"input_channel", toVector(dims->inputChannel)},
           {"depth", toVector(dims->depth)},
           {"strides", toVector(dims->strides)},
           {"dilations", toVector(dims->dilations)}}};
}

//===----------------------------------------------------------------------===//
// Tiling
//===----------------------------------------------------------------------===//

bool isShift(MlirOperation op) { return asShift(unwrap(op)) != nullptr; }

Reason whyNotGather(
    const std::vector<MlirOperation> &ops,
    const std::vector<std::tuple<MlirOperation, MlirOperation>> &readers) {
  Group group =
      makeGroup(llvm::map_to_vector(ops, structured), structured(ops.back()));
  SmallVector<Operation *> users = getOutsideUsers(group);
  for (auto [reader, place] : readers)
    llvm::erase(users, unwrap(reader));
  for (auto [reader, place] : readers)
    users.push_back(unwrap(place));
  if (std::optional<Refusal> refusal = linfuse::whyNotGather(group, users))
    return refusal->reason;
  return std::nullopt;
}

std::vector<Cut> planCuts(const std::vector<MlirOperation> &ops,
                          const std::vector<Edge<unsigned>> &edges,
                          const std::vector<unsigned> &escaping) {
  Group group;
  group.ops = llvm::map_to_vector(ops, structured);
  group.anchor = group.ops.back();
  for (auto [producer, init, consumer, operand] : edges)
    group.producers[&group.ops[consumer]->getOpOperand(operand)] =
        &group.ops[producer]->getOpOperand(init);
  for (unsigned position : escaping)
    group.escaping.insert(group.ops[position]);

  std::vector<Cut> cuts;
  for (const linfuse::Cut &cut : linfuse::planCuts(group)) {
    std::vector<Window> windows(ops.size());
    for (auto [op, window] : llvm::zip(group.ops, windows))
      if (auto found = cut.windows.find(op); found != cut.windows.end())
        window = {found->second.loop, found->second.scale, found->second.halo};
    cuts.emplace_back(cut.refusal ? Reason(cut.refusal->reason) : std::nullopt,
                      cut.granule, windows);
  }
  return cuts;
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

std::tuple<std::optional<int64_t>, std::optional<std::vector<int64_t>>>
getSizeBounds(MlirValue memref, unsigned dim) {
  IndexBounds bounds;
  Linear size = bounds.getSize(unwrap(memref), dim);
  auto values = bounds.getPositiveValues(size);
  return {bounds.getUpperBound(size),
          values ? std::optional(toVector(*values)) : std::nullopt};
}

Reason whyNotReorder(MlirOperation op) {
  if (auto refusal = BufferAliases().whyNotReorder(structured(op)))
    return refusal->reason;
  return std::nullopt;
}

std::vector<unsigned> getWrittenArguments(MlirOperation function) {
  BufferAliases aliases;
  DenseSet<Storage> written;
  Region &body = unwrap(function)->getRegion(0);
  for (Operation &op : body.getOps())
    for (const Access &access : aliases.getAccesses(&op))
      if (access.kind == Access::Write)
        written.insert(access.view->storage);

  std::vector<unsigned> numbers;
  for (BlockArgument argument : body.getArguments()) {
    if (!isa<BaseMemRefType>(argument.getType()))
      continue;
    const View &view = aliases.getView(argument);
    if (written.contains(view.storage) ||
        (written.contains(nullptr) && aliases.isExposed(view)))
      numbers.push_back(argument.getArgNumber());
  }
  return numbers;
}

static void appendBufferEdges(Block &block, BufferAliases &aliases,
                              std::vector<Edge<MlirOperation>> &edges) {
  Dependences dependences(block, aliases);
  for (LinalgOp consumer : block.getOps<LinalgOp>())
    for (const Access &read : aliases.getAccesses(consumer)) {
      if (read.op != consumer || read.modifies())
        continue;
      std::optional<Access> write = dependences.findWrite(
          *read.view, Dependences::kStart, dependences.getPosition(consumer));
      if (write && isa<LinalgOp>(write->op) &&
          write->op->getBlock() == &block && write->view->isSameAs(*read.view))
        edges.emplace_back(wrap(write->op), write->operand->getOperandNumber(),
                           wrap(read.op), read.operand->getOperandNumber());
    }
}

std::vector<Edge<MlirOperation>> getBufferEdges(MlirOperation parent) {
  BufferAliases aliases;
  std::vector<Edge<MlirOperation>> edges;
  for (Region &region : unwrap(parent)->getRegions())
    for (Block &block : region)
      appendBufferEdges(block, aliases, edges);
  return edges;
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

std::optional<Elements> takeElements(MlirAttribute attribute) {
  if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(unwrap(attribute)))
    return Elements{{dense.getRawData().data(), dense.getRawData().size()}, {}};
  auto resource = dyn_cast<DenseResourceElementsAttr>(unwrap(attribute));
  AsmResourceBlob *blob =
      resource ? resource.getRawHandle().getBlob() : nullptr;
  if (!blob)
    return std::nullopt;
  auto owner = std::make_shared<AsmResourceBlob>(std::move(*blob));
  return Elements{{owner->getData().data(), owner->getData().size()}, owner};
}

static constexpr uint32_t kMostAlignment = 4096;

static bool decode(std::string_view digits, MutableArrayRef<char> bytes) {
  using Digits = uint8_t __attribute__((vector_size(16)));
  using Pairs = uint16_t __attribute__((vector_size(16)));
  using Bytes = uint8_t __attribute__((vector_size(8)));
  Digits areWrong = {};
  auto decodeSome = [&](size_t start, size_t count) {
    Digits some = Digits{} + '0';
    std::memcpy(&some, &digits[2 * start], 2 * count);
    auto areLetters = Digits((some | 32) - 'a' < 6);
    areWrong |= ~areLetters & Digits(some - '0' >= 10);
    auto pairs = Pairs((some & 15) + (areLetters & 9)); // Little-endian.
    auto decoded = __builtin_convertvector(pairs << 4 | pairs >> 8, Bytes);
    std::memcpy(&bytes[start], &decoded, count);
  };
  size_t whole = bytes.size() / sizeof(Bytes) * sizeof(Bytes);
  for (size_t start = 0; start < whole; start += sizeof(Bytes))
    decodeSome(start, sizeof(Bytes));
  if (whole < bytes.size())
    decodeSome(whole, bytes.size() - whole);
  return llvm::none_of(llvm::seq(sizeof(Digits)),
                       [&](size_t lane) { return areWrong[lane]; });
}

bool fillResource(MlirContext context, const std::string &name, size_t count,
                  const std::function<std::string_view()> &read) {
  std::array<char, 4> head{};
  std::string_view digits = read();
  if (count % 2 != 0 || std::min(count, digits.size()) <= 2 * head.size() ||
      !decode(digits, head))
    return false;
  uint32_t alignment = llvm::support::endian::read32le(head.data());
  if (!llvm::isPowerOf2_32(alignment) || alignment > kMostAlignment)
    return false;
  digits.remove_prefix(2 * head.size());
  AsmResourceBlob blob =
      HeapAsmResourceBlob::allocate(count / 2 - head.size(), alignment);
  for (MutableArrayRef<char> rest = blob.getMutableData(); !rest.empty();
       digits = read()) {
    size_t size = std::min(digits.size() / 2, rest.size());
    if (size == 0 || !decode(digits, rest.take_front(size)))
      return false;
    rest = rest.drop_front(size);
  }
  auto &manager =
      DenseResourceElementsHandle::getManagerInterface(unwrap(context));
  if (auto *entry = manager.getBlobManager().lookup(name))
    entry->setBlob(std::move(blob));
  return true;
}

} // namespace mlir::linfuse::queries
