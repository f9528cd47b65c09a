// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-ready-for-tiling)' | FileCheck %s

!v = tensor<8xf32>
!m = memref<8xf32>
#reversed = {indexing_maps = [affine_map<(i) -> (7 - i)>, affine_map<(i) -> (i)>],
             iterator_types = ["parallel"]}

// CHECK-LABEL: @reversed_in_place
// CHECK: linfuse.sequential
func.func @reversed_in_place(%x: !m) {
  linalg.generic #reversed ins(%x : !m) outs(%x : !m) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  }
  return
}

// CHECK-LABEL: @reversed
// CHECK-NOT: linfuse.sequential
// CHECK: tensor.extract %arg0
func.func @reversed(%x: !v) -> !v {
  %r = linalg.generic #reversed ins(%x : !v) outs(%x : !v) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> !v
  return %r : !v
}

// CHECK-LABEL: @forwards_in_place
// CHECK-NOT: linfuse.sequential
// CHECK-NOT: memref.load
func.func @forwards_in_place(%x: !m) {
  linalg.exp ins(%x : !m) outs(%x : !m)
  return
}
