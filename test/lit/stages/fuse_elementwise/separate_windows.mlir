// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-separate-windows)' | FileCheck %s

!x = tensor<2x64x64x8xf32>

// CHECK-LABEL: @overlapping
// CHECK: arith.maximumf
// CHECK: } -> tensor<2x58x64x8xf32>
// CHECK: arith.maximumf
// CHECK: } -> tensor<2x58x58x8xf32>
func.func @overlapping(%x: !x, %first: tensor<2x58x58x8xf32>) -> tensor<2x58x58x8xf32> {
  %window = tensor.empty() : tensor<7x7xf32>
  %y = linalg.pooling_nhwc_max ins(%x, %window : !x, tensor<7x7xf32>)
      outs(%first : tensor<2x58x58x8xf32>) -> tensor<2x58x58x8xf32>
  return %y : tensor<2x58x58x8xf32>
}

// CHECK-LABEL: @side_by_side
// CHECK: arith.maximumf
// CHECK-NOT: arith.maximumf
func.func @side_by_side(%x: !x, %first: tensor<2x9x9x8xf32>) -> tensor<2x9x9x8xf32> {
  %window = tensor.empty() : tensor<7x7xf32>
  %y = linalg.pooling_nhwc_max {strides = dense<7> : vector<2xi64>}
      ins(%x, %window : !x, tensor<7x7xf32>)
      outs(%first : tensor<2x9x9x8xf32>) -> tensor<2x9x9x8xf32>
  return %y : tensor<2x9x9x8xf32>
}
