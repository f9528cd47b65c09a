//===- TransformOps.td - The fusions as Transform ops ------*- tablegen -*-===//

#ifndef LINFUSE_TRANSFORMOPS_TD
#define LINFUSE_TRANSFORMOPS_TD

include "mlir/Dialect/Transform/IR/TransformDialect.td"
include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Each does what the pass of its name does, under every op of `target`, and
// gives those ops as `transformed`. No handle is consumed: one to an op that is
// tiled or fused follows it.
class FusionOp<string name, list<Trait> traits = []>
    : Op<Transform_Dialect, "linfuse." # name, traits # [
        DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
        DeclareOpInterfaceMethods<TransformOpInterface>]> {
  let cppNamespace = "::mlir::linfuse";
  let results = (outs TransformHandleTypeInterface:$transformed);
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &all) {
      ::mlir::transform::onlyReadsHandle((*this)->getOpOperands(), all);
      ::mlir::transform::producesHandle((*this)->getOpResults(), all);
      ::mlir::transform::modifiesPayload(all);
    }
  }];
}

// A size is a constant, or a parameter with one integer or one for each target.
class TilingOp<string name, list<Trait> traits = []> : FusionOp<name, traits> {
  let arguments = (ins
    TransformHandleTypeInterface:$target,
    Variadic<TransformParamTypeInterface>:$dynamic_sizes,
    DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$tile_sizes,
    UnitAttr:$remarks);
  let assemblyFormat = [{
    $target (`tile_sizes` custom<DynamicIndexList>($dynamic_sizes, $tile_sizes)^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def FuseElementwiseOp : FusionOp<"fuse_elementwise"> {
  let arguments = (ins TransformHandleTypeInterface:$target, UnitAttr:$remarks);
  let assemblyFormat =
      "$target attr-dict `:` functional-type($target, $transformed)";
}

def TileAndFuseOp : TilingOp<"tile_and_fuse", [SameVariadicResultSize]> {
  let description = [{
    A target that is itself a Linalg op is the anchor of a group, and
    `transformed` has its tile. With three results, `loops` has the `scf.forall`
    of each group, and `fused` the tiles of the ops that joined the anchors.

    ```mlir
    %tile, %loop, %fused = transform.linfuse.tile_and_fuse %relu
        tile_sizes [%rows, 64] : (!op, !transform.param<i64>) -> (!op, !op, !op)
    ```

    It fails silenceably, and changes nothing, if a target or a size is unfit.
  }];
  let results = (outs
    TransformHandleTypeInterface:$transformed,
    Optional<TransformHandleTypeInterface>:$loops,
    Optional<TransformHandleTypeInterface>:$fused);
}

def FuseBuffersOp : TilingOp<"fuse_buffers">;

#endif // LINFUSE_TRANSFORMOPS_TD
