// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-put-channels-last)' | FileCheck %s

!x = tensor<2x32x12xf32>
!y = tensor<2x64x10xf32>
!few = tensor<2x2x10xf32>
module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK-LABEL: @convolution_and_what_follows
// CHECK: "reduction"]} {{.*}} outs(%{{.+}} : tensor<2x10x64xf32>)
// CHECK: outs(%{{.+}} : tensor<2x10x64xf32>)
// CHECK: math.exp
// CHECK-NEXT: linalg.yield
// CHECK-NEXT: } -> tensor<2x10x64xf32>
func.func @convolution_and_what_follows(%x: !x, %w: tensor<64x32x3xf32>, %y: !y) -> !y {
  %c = linalg.conv_1d_ncw_fcw ins(%x, %w : !x, tensor<64x32x3xf32>) outs(%y : !y) -> !y
  %r = linalg.exp ins(%c : !y) outs(%y : !y) -> !y
  return %r : !y
}

// CHECK-LABEL: @short_sum_before_a_slice_and_a_layer
// CHECK: %[[FIRST:.+]] = linalg.generic {{.*}}"reduction"]} {{.*}} outs(%{{.+}} : tensor<2x10x64xf32>)
// CHECK: tensor.extract_slice %[[FIRST]][0, 0, 32] [2, 10, 32]
func.func @short_sum_before_a_slice_and_a_layer(%x: tensor<2x1x12xf32>, %v: tensor<64x1x3xf32>,
    %w: tensor<64x32x1xf32>, %y: !y) -> !y {
  %c = linalg.conv_1d_ncw_fcw ins(%x, %v : tensor<2x1x12xf32>, tensor<64x1x3xf32>) outs(%y : !y) -> !y
  %half = tensor.extract_slice %c[0, 32, 0] [2, 32, 10] [1, 1, 1] : !y to tensor<2x32x10xf32>
  %r = linalg.conv_1d_ncw_fcw ins(%half, %w : tensor<2x32x10xf32>, tensor<64x32x1xf32>)
      outs(%y : !y) -> !y
  return %r : !y
}

// CHECK-LABEL: @too_few_channels_for_a_vector
// CHECK-NEXT: linalg.generic {{.*}} outs(%arg2 :
func.func @too_few_channels_for_a_vector(%x: !x, %w: tensor<2x32x3xf32>, %y: !few) -> !few {
  %r = linalg.conv_1d_ncw_fcw ins(%x, %w : !x, tensor<2x32x3xf32>) outs(%y : !few) -> !few
  return %r : !few
}
}
