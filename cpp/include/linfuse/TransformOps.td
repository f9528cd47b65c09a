//===- TransformOps.td - The fusions as Transform ops ------*- tablegen -*-===//

#ifndef LINFUSE_TRANSFORMOPS_TD
#define LINFUSE_TRANSFORMOPS_TD

include "mlir/Dialect/Transform/IR/TransformDialect.td"
include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Each does what the pass of its name does, under every op of `target`. It
// consumes that handle, since it replaces ops inside, and returns a new one.
class FusionOp<string name> : Op<Transform_Dialect, "linfuse." # name,
    [FunctionalStyleTransformOpTrait, MemoryEffectsOpInterface,
     DeclareOpInterfaceMethods<TransformOpInterface>]> {
  let cppNamespace = "::mlir::linfuse";
  let results = (outs TransformHandleTypeInterface:$transformed);
}

class TilingOp<string name> : FusionOp<name> {
  let arguments = (ins
    TransformHandleTypeInterface:$target,
    DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$tile_sizes,
    UnitAttr:$remarks);
  let assemblyFormat = [{
    $target (`tile_sizes` $tile_sizes^)? attr-dict
    `:` functional-type($target, $transformed)
  }];
}

def FuseElementwiseOp : FusionOp<"fuse_elementwise"> {
  let arguments = (ins TransformHandleTypeInterface:$target, UnitAttr:$remarks);
  let assemblyFormat =
      "$target attr-dict `:` functional-type($target, $transformed)";
}

def TileAndFuseOp : TilingOp<"tile_and_fuse">;
def FuseBuffersOp : TilingOp<"fuse_buffers">;

#endif // LINFUSE_TRANSFORMOPS_TD
