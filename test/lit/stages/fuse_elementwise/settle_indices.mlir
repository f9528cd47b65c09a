// RUN: %steps 'builtin.module(step-settle-indices)' | FileCheck %s

!v = tensor<64xf32>
#trait = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

// CHECK-LABEL: @wrapped
// CHECK: %[[I:.*]] = linalg.index
// CHECK: tensor.extract %arg0[%[[I]]]
// CHECK: %[[WRAPPED:.*]] = arith.select
// CHECK: tensor.extract %arg0[%[[WRAPPED]]]
func.func @wrapped(%x: !v, %unknown: index) -> !v {
  %c0 = arith.constant 0 : index
  %r = linalg.generic #trait outs(%x : !v) {
  ^bb0(%old: f32):
    %i = linalg.index 0 : index
    %never = arith.cmpi slt, %i, %c0 : index
    %first = arith.select %never, %c0, %i : index
    %a = tensor.extract %x[%first] : !v
    %perhaps = arith.cmpi slt, %unknown, %c0 : index
    %second = arith.select %perhaps, %c0, %unknown : index
    %b = tensor.extract %x[%second] : !v
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> !v
  return %r : !v
}
