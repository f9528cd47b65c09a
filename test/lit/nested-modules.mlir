// RUN: %opt %s -p 'builtin.module(linfuse-fuse-elementwise,linfuse-tile-and-fuse{tile-sizes=8},linfuse-fuse-buffers{tile-sizes=4})' \
// RUN:   | FileCheck %s

!v = tensor<64xf32>
!m = memref<64xf32>

module @outer {
  module @inner {
    // CHECK-LABEL: @on_tensors
    //       CHECK: scf.forall {{.*}} step (8)
    //       CHECK:   math.exp
    //  CHECK-NEXT:   math.sqrt
    func.func @on_tensors(%x: !v) -> !v {
      %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
      %roots = linalg.sqrt ins(%exp : !v) outs(%x : !v) -> !v
      return %roots : !v
    }

    // CHECK-LABEL: @in_place
    //       CHECK: scf.forall {{.*}} step (4)
    func.func @in_place(%x: !m) {
      linalg.exp ins(%x : !m) outs(%x : !m)
      return
    }
  }
}
