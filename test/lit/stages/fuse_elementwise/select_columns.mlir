// RUN: %steps 'builtin.module(step-select-columns)' | FileCheck %s

!v = tensor<1000xf32>
#trait = {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}

// CHECK-LABEL: @few_and_many
// CHECK: ins(%arg0, %arg0, %arg0 :
// CHECK-COUNT-2: arith.select
// CHECK-NEXT: tensor.extract %arg1
func.func @few_and_many(%few: tensor<1000x3xf32>, %many: tensor<1000x30xf32>, %k: index, %init: !v) -> !v {
  %r = linalg.generic #trait outs(%init : !v) {
  ^bb0(%old: f32):
    %i = linalg.index 0 : index
    %a = tensor.extract %few[%i, %k] : tensor<1000x3xf32>
    %b = tensor.extract %many[%i, %k] : tensor<1000x30xf32>
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> !v
  return %r : !v
}
