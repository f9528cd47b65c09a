// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-multiply-by-reciprocals)' | FileCheck %s

!t = tensor<4x64xf32>
#by_row = {
  indexing_maps = [
    affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>
  ],
  iterator_types = ["parallel", "parallel"]
}

// CHECK-LABEL: @of_exponentials
// CHECK: math.exp
// CHECK: %[[RECIPROCAL:.+]] = arith.divf %cst
// CHECK: %[[QUOTIENT:.+]] = arith.mulf %{{.+}}, %[[RECIPROCAL]]
// CHECK: linalg.yield %[[QUOTIENT]]
func.func @of_exponentials(%x: !t, %sums: tensor<4xf32>) -> !t {
  %powers = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %y = linalg.generic #by_row ins(%powers, %sums : !t, tensor<4xf32>) outs(%x : !t) {
  ^bb0(%power: f32, %sum: f32, %unused: f32):
    %quotient = arith.divf %power, %sum : f32
    linalg.yield %quotient : f32
  } -> !t
  return %y : !t
}

// CHECK-LABEL: @of_exact_values
// CHECK: %[[QUOTIENT:.+]] = arith.divf %in
// CHECK: linalg.yield %[[QUOTIENT]]
func.func @of_exact_values(%x: !t, %sums: tensor<4xf32>) -> !t {
  %y = linalg.generic #by_row ins(%x, %sums : !t, tensor<4xf32>) outs(%x : !t) {
  ^bb0(%element: f32, %sum: f32, %unused: f32):
    %quotient = arith.divf %element, %sum : f32
    linalg.yield %quotient : f32
  } -> !t
  return %y : !t
}
