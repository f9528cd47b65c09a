// RUN: %opt %s -p 'builtin.module(transform-interpreter)' | FileCheck %s

!v = tensor<64xf32>
!m = memref<64xf32>
!op = !transform.any_op

module attributes {transform.with_named_sequence} {

// CHECK-LABEL: @on_tensors
//       CHECK: scf.forall (%{{.*}}) = (0) to (64) step (8)
//       CHECK:   math.exp
//  CHECK-NEXT:   math.sqrt
func.func @on_tensors(%x: !v) -> !v {
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  %roots = linalg.sqrt ins(%exp : !v) outs(%x : !v) -> !v
  return %roots : !v
}

// CHECK-LABEL: @on_buffers
//       CHECK: scf.forall (%{{.*}}) = (0) to (64) step (16)
//       CHECK:   memref.alloc() : memref<16xf32>
//       CHECK:   linalg.exp
//       CHECK:   linalg.sqrt
func.func @on_buffers(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  linalg.sqrt ins(%tmp : !m) outs(%y : !m)
  return
}

transform.named_sequence @__transform_main(%root: !op) {
  %functions = transform.structured.match ops{["func.func"]} in %root : (!op) -> !op
  %merged = transform.linfuse.fuse_elementwise %functions : (!op) -> !op
  %tiled = transform.linfuse.tile_and_fuse %merged tile_sizes [8] : (!op) -> !op
  %fused = transform.linfuse.fuse_buffers %tiled tile_sizes [16] : (!op) -> !op
  transform.yield
}

}
