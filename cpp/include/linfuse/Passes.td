//===- Passes.td - linfuse's passes ------------------------*- tablegen -*-===//

#ifndef LINFUSE_PASSES_TD
#define LINFUSE_PASSES_TD

include "mlir/Pass/PassBase.td"

defvar kRemarks = Option<"remarks", "remarks", "bool", "false",
    "Emit a remark with the reason for each producer that is not fused">;
defvar kTileSizes = ListOption<"tileSizes", "tile-sizes", "int64_t",
    "For the ops without a schedule: a size for each loop, or 0 to keep it whole">;
defvar kNumFused = Statistic<"numFused", "fused", "Producers that are fused">;
defvar kNumTiled = Statistic<"numTiled", "tiled", "Consumers that are tiled">;

//===----------------------------------------------------------------------===//
// Fusion on tensors
//===----------------------------------------------------------------------===//

def FuseElementwisePass : Pass<"linfuse-fuse-elementwise"> {
  let summary = "Merge parallel producers on tensors into their consumers";
  let description = [{
    Composes the producer's indexing maps with the consumer's, and computes its
    element in the consumer's body. The consumer may reduce.

    ```mlir
    %t = linalg.transpose ins(%x)
    %e = linalg.exp ins(%t)
    %s = linalg.reduce { arith.addf } ins(%e) outs(%zero) dimensions = [1]
    ```

    becomes

    ```mlir
    %s = linalg.generic ins(%x) outs(%zero)   // %x is read as (i, j) -> (j, i)
    ```

    A producer that later ops use too becomes another result of the fused op, if
    the consumer reads each element once. One that costs no more than
    `reload-cost` may be computed again instead, or under a broadcast. Only a
    copy is merged into an operand that a contraction reads many times. A
    producer with `linfuse.inline` is merged however often it is then computed.

    A producer with `linfuse.keep`, `linfuse.tile_sizes` or `linfuse.plan` stays
    as it is. So does an op with a `library_call`, a size of 0 or a sparse
    operand. The fused op gets the attributes of the ops that it replaces.

    A cost is a number of simple vector instructions, such as `arith.addf`. The
    defaults are the figures of `compile`'s cost model.
  }];
  let options = [
    kRemarks,
    Option<"divisionCost", "division-cost", "unsigned", "22",
           "The cost of a division or a remainder">,
    Option<"functionCost", "function-cost", "unsigned", "20",
           "The cost of a math function, and of any op of another dialect">,
    Option<"reloadCost", "reload-cost", "unsigned", "3",
           "The cost of storing a value and loading it again">,
    Option<"maxRepeatedCost", "max-repeated-cost", "unsigned", "12",
           "How much one body may compute that is also computed elsewhere">,
    Option<"maxBodyCost", "max-body-cost", "unsigned", "640",
           "How much one body may cost">,
    Option<"maxOps", "max-ops", "unsigned", "128",
           "How many Linalg ops one body may stand for">,
    Option<"maxExtraResults", "max-extra-results", "unsigned", "8",
           "How many results of producers the fused op may give">
  ];
  let statistics = [kNumFused];
  let dependentDialects = ["affine::AffineDialect", "linalg::LinalgDialect"];
}

def TileAndFusePass : Pass<"linfuse-tile-and-fuse"> {
  let summary = "Put groups of ops on tensors under shared tile loops";
  let description = [{
    The ops of a block that have the same `linfuse.group` form a group. One of
    them, the anchor, has `linfuse.tile_sizes`, with a size for each of its
    loops. Each other op computes what the tile needs of it, once a tile, also
    through a `tensor.extract_slice` with constant offsets and unit strides.

    ```mlir
    %z = linalg.fill {linfuse.group = 0} ...
    %m = linalg.matmul {linfuse.group = 0} ins(%a, %b) outs(%z)
    %r = linalg.exp {linfuse.group = 0, linfuse.tile_sizes = array<i64: 8, 0>}
    ```

    becomes

    ```mlir
    %r = scf.forall (%i) = (0) to (64) step (8) shared_outs(...) {
      // The fill, the matmul and the exp, each on 8 rows.
    }
    ```

    An anchor without a group takes all the producers that it can. With
    `tile-sizes`, each op that is still left, last first, is such an anchor.
    A size for a reduction loop of the anchor gives an `scf.for` around that
    op alone. A loop stays whole if its tiles would write the same elements, or
    if an indexing map does not increase with it.

    A group has at most 32 ops. An op whose body accesses memory, or that has a
    size of 0 or a sparse operand, is left as it is.
  }];
  let options = [kTileSizes, kRemarks];
  let statistics = [kNumTiled, kNumFused];
  let dependentDialects = [
    "affine::AffineDialect", "scf::SCFDialect", "tensor::TensorDialect"
  ];
}

//===----------------------------------------------------------------------===//
// Fusion on buffers
//===----------------------------------------------------------------------===//

def FuseBuffersPass : Pass<"linfuse-fuse-buffers"> {
  let summary = "Pull producers on memrefs into their consumers' tile loops";
  let description = [{
    Visits each `scf.for`, `scf.parallel` and `scf.forall`, last first. Where it
    uses subviews of a buffer that a Linalg op wrote last, that op computes just
    the needed tile there. An untiled op is tiled first if it has a schedule, as
    for `linfuse-tile-and-fuse`, or if `tile-sizes` is given and it is not
    directly in a loop. A loop with a `linfuse.group` takes only that group.

    ```mlir
    linalg.exp ins(%x) outs(%tmp)
    scf.forall (%i) = (0) to (64) step (8) {
      linalg.sqrt ins(%tmp[%i]) outs(%y[%i])
    }
    ```

    becomes

    ```mlir
    scf.forall (%i) = (0) to (64) step (8) {
      %tile = memref.alloc() : memref<8xf32>
      linalg.exp ins(%x[%i]) outs(%tile)
      linalg.sqrt ins(%tile) outs(%y[%i])
      memref.dealloc %tile
    }
    ```

    If the tiles cover the output exactly once, the producer moves. Otherwise it
    is computed again for each tile, provided that it does not accumulate and
    that its output is a local buffer. An op whose output nothing reads goes.

    Arguments may alias each other and globals, so the example needs
    `llvm.noalias` on `%x` or `%y`. That argument attribute promises that no
    element which the function writes is reached both through the argument and
    in another way, or by two of its indices. An op with a size of 0, or with a
    layout that is not strided, is left as it is.
  }];
  let options = [kTileSizes, kRemarks];
  let statistics = [kNumTiled, kNumFused];
  let dependentDialects = [
    "affine::AffineDialect", "memref::MemRefDialect", "scf::SCFDialect"
  ];
}

//===----------------------------------------------------------------------===//
// Forms of Linalg ops
//===----------------------------------------------------------------------===//

def FoldBroadcastsPass : Pass<"linfuse-fold-broadcasts"> {
  let summary = "Fold broadcasts into the indexing maps of linalg.elementwise";
  let description = [{
    Works on tensors, and through any chain of broadcasts and transposes.

    ```mlir
    %b = linalg.broadcast ins(%row) dimensions = [0]
    linalg.elementwise kind=add ins(%x, %b)
    ```

    becomes

    ```mlir
    linalg.elementwise kind=add ins(%x, %row)   // %row is read as (i, j) -> (j)
    ```
  }];
  let options = [Option<"remarks", "remarks", "bool", "false",
      "Emit a remark with the reason for each broadcast that is not folded">];
  let statistics = [
    Statistic<"numFolded", "folded", "Broadcasts and transposes that are folded">
  ];
}

def GenericToCategoryPass : Pass<"linfuse-generic-to-category"> {
  let summary = "Turn generics into linalg.elementwise and linalg.contract";
  let description = [{
    A generic is converted only if the new op has exactly its body, apart from
    fast-math and overflow flags, which are dropped. One that takes an absolute
    value on the way, or extends one operand with a sign and the other without,
    is no contraction. The new op gets the generic's discardable attributes.

    ```mlir
    linalg.generic ins(%x, %y) { arith.addf }
    ```

    becomes

    ```mlir
    linalg.elementwise kind=add ins(%x, %y)
    ```
  }];
  let options = [Option<"remarks", "remarks", "bool", "false",
      "Emit a remark with the reason for each generic that is not converted">];
  let statistics = [
    Statistic<"numConverted", "converted", "Generics that are converted">
  ];
}

//===----------------------------------------------------------------------===//
// Lowering
//===----------------------------------------------------------------------===//

defvar kForwarded = Statistic<"numForwarded", "forwarded",
    "Copies whose source is computed in their target">;

def BufferizePass : Pass<"linfuse-bufferize", "ModuleOp"> {
  let summary = "Turn tensors into buffers, with no needless copy or lifetime";
  let description = [{
    Runs One-Shot Bufferize, then computes each value in the buffer that it
    would have been copied to, and frees each temporary after its last use.

    ```mlir
    %a = linalg.exp ins(%x) outs(%empty)
    %r = tensor.insert_slice %a into %larger[0] [4] [1]
    return %r
    ```

    becomes

    ```mlir
    %r = memref.alloc()
    %slice = memref.subview %r[0] [4] [1]
    linalg.generic ins(%x) outs(%slice)
    return %r
    ```

    A public function never writes a tensor argument, and returns each tensor in
    an allocation of its own. The caller frees it, as it does a tensor that an
    external function returns. The elements of an init that an op does not write
    keep their values. Every Linalg op and every copy comes out as a
    `linalg.generic`, and an `scf.forall` stays one even if it has one trip.

    The program's own memrefs keep their meaning. An allocation becomes a
    temporary only if all its uses are known, so not if it is returned, stored,
    reallocated, passed to a call, or has its address taken. A `memref.alloca`
    moves to the heap, and lives to the end of its scope in those cases. Only
    the function that the module's `linfuse.entry` names returns copies of its
    memrefs. A tensor argument of that function with `linfuse.donated = N` may
    be written, and holds result `N`, whose shape has to be the same.

    Branches that carry tensors are lifted to `scf` first. The pass fails on an
    op that has tensors and that One-Shot Bufferize does not know.
  }];
  let statistics = [
    Statistic<"numInPlace", "in-place", "Tensor operands that keep their buffer">,
    Statistic<"numOutOfPlace", "out-of-place", "Tensor operands that get a new buffer">,
    kForwarded,
    Statistic<"numFreed", "freed", "Temporaries that are freed">
  ];
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect",
    "bufferization::BufferizationDialect", "cf::ControlFlowDialect",
    "linalg::LinalgDialect", "memref::MemRefDialect", "scf::SCFDialect",
    "tensor::TensorDialect"
  ];
}

def ForwardDestinationsPass : Pass<"linfuse-forward-destinations"> {
  let summary = "Compute a buffer in the place that it would be copied to";
  let description = [{
    Removes a `memref.copy` from an allocation, if nothing needs the source
    after it, or touches the target while the source is computed. The target is
    a view of another allocation, or of an argument with `llvm.noalias`. No
    write moves above a `cf.assert` that may be what keeps it in bounds.

    ```mlir
    %tmp = memref.alloc()
    linalg.exp ins(%x) outs(%tmp)
    %slice = memref.subview %larger[0] [4] [1]
    memref.copy %tmp, %slice
    ```

    becomes

    ```mlir
    %slice = memref.subview %larger[0] [4] [1]
    linalg.exp ins(%x) outs(%slice)
    ```

    It is one step of `linfuse-bufferize`. In another pipeline, run it after
    `one-shot-bufferize` and before buffers are freed.
  }];
  let statistics = [kForwarded];
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect", "memref::MemRefDialect"
  ];
}

def LowerTransfersPass : Pass<"linfuse-lower-transfers"> {
  let summary = "Lower vector transfers on memrefs to loads and stores";
  let description = [{
    Takes any rank, permutation, broadcast and mask. A read out of bounds gives
    the padding value, and a write there is dropped.

    ```mlir
    %v = vector.transfer_read %m[%i, %j], %pad : memref<?x?xf32>, vector<2x8xf32>
    ```

    becomes, since the rows are contiguous in memory,

    ```mlir
    %row0 = vector.maskedload %m[%i, %j], %mask0, %pads
    %row1 = vector.maskedload %m[%i1, %j], %mask1, %pads
    ```

    Otherwise a loop nest copies through a staging buffer, which never grows the
    stack in a loop. Transfers on tensors, on scalable vectors, on memrefs of
    vectors, or inside a `vector.mask` are left as they are. So are those of
    elements such as `ui4`, `f4E2M1FN` or `f80`, which a vector and a memref lay
    out differently and `arith` cannot widen.
  }];
  let options = [
    Option<"remarks", "remarks", "bool", "false",
           "Emit a remark with the reason for each transfer that is left">
  ];
  let statistics = [
    Statistic<"numLowered", "lowered", "Transfers that are lowered">,
    Statistic<"numLeft", "left", "Transfers that are left as they are">
  ];
  let dependentDialects = [
    "arith::ArithDialect", "memref::MemRefDialect", "scf::SCFDialect"
  ];
}

#endif // LINFUSE_PASSES_TD
