// RUN: %steps 'builtin.module(step-expose-inputs)' | FileCheck %s

!v = tensor<8xf32>
#map = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

// CHECK-LABEL: @follows_the_loop
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<8xf32>)
func.func @follows_the_loop(%x: !v, %y: !v) -> !v {
  %r = linalg.generic #map outs(%y : !v) {
  ^bb0(%old: f32):
    %i = linalg.index 0 : index
    %element = tensor.extract %x[%i] : !v
    linalg.yield %element : f32
  } -> !v
  return %r : !v
}

// CHECK-LABEL: @computed_position
// CHECK-NOT: ins(
// CHECK: tensor.extract
func.func @computed_position(%x: !v, %y: !v, %i: index) -> !v {
  %r = linalg.generic #map outs(%y : !v) {
  ^bb0(%old: f32):
    %element = tensor.extract %x[%i] : !v
    linalg.yield %element : f32
  } -> !v
  return %r : !v
}
