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

// CHECK-LABEL: @too_few_channels_for_a_vector
// CHECK-NEXT: linalg.generic {{.*}} outs(%arg2 :
func.func @too_few_channels_for_a_vector(%x: !x, %w: tensor<2x32x3xf32>, %y: !few) -> !few {
  %r = linalg.conv_1d_ncw_fcw ins(%x, %w : !x, tensor<2x32x3xf32>) outs(%y : !few) -> !few
  return %r : !few
}
}
