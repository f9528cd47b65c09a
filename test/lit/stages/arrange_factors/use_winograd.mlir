// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-use-winograd)' | FileCheck %s

!image = tensor<1x58x58x64xf32>
!filters = tensor<3x3x64x64xf32>
!sums = tensor<1x56x56x64xf32>

// CHECK-LABEL: @three_by_three
// CHECK: %[[FILTERS:.+]] = linalg.generic {{.*}} outs(%{{.+}} : tensor<4x4x64x64xf32>)
// CHECK: scf.if %{{.+}} -> (tensor<1x28x2x28x2x64xf32>)
// CHECK: %[[POINTS:.+]] = linalg.generic {{.*}} outs(%{{.+}} : tensor<4x4x1x28x28x64xf32>)
// CHECK: linalg.generic {{.*}} ins(%[[POINTS]], %[[FILTERS]] :
// CHECK: } else {
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 :
// CHECK: %[[SUMS:.+]] = tensor.collapse_shape
// CHECK: linalg.generic {{.*}} ins(%arg2, %[[SUMS]] :
func.func @three_by_three(%x: !image, %w: !filters, %y: !sums) -> !sums {
  %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : !image, !filters) outs(%y : !sums) -> !sums
  return %r : !sums
}

// CHECK-LABEL: @strided
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @strided(%x: tensor<1x113x113x64xf32>, %w: !filters, %y: !sums) -> !sums {
  %r = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
      ins(%x, %w : tensor<1x113x113x64xf32>, !filters) outs(%y : !sums) -> !sums
  return %r : !sums
}

// CHECK-LABEL: @few_channels
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @few_channels(%x: tensor<1x58x58x3xf32>, %w: tensor<3x3x3x64xf32>, %y: !sums) -> !sums {
  %r = linalg.conv_2d_nhwc_hwcf
      ins(%x, %w : tensor<1x58x58x3xf32>, tensor<3x3x3x64xf32>) outs(%y : !sums) -> !sums
  return %r : !sums
}
