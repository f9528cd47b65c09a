// RUN: %steps \
// RUN:   'builtin.module(linalg-generalize-named-ops,step-simplify-operands,step-skip-inserted-zeros)' \
// RUN:   | FileCheck %s

!x = tensor<1x8x10xf32>
!wide = tensor<1x8x23xf32>
!w = tensor<16x8x4xf32>
!y = tensor<1x16x20xf32>

// CHECK-LABEL: @main
// CHECK: %[[TAPS:.+]] = linalg.generic {{.*}} ins(%arg1 : {{.*}} outs(%{{.+}} : tensor<2x16x8x2xf32>)
// CHECK: %[[PHASES:.+]] = linalg.generic {{.*}} ins(%{{.+}}, %[[TAPS]] : tensor<1x8x12xf32>,
// CHECK: tensor.extract %[[PHASES]][{{.*}}] : tensor<2x1x16x11xf32>
func.func @main(%x: !x, %w: !w, %y: !y) -> !y {
  %zero = arith.constant 0.0 : f32
  %blank = tensor.empty() : !wide
  %zeros = linalg.fill ins(%zero : f32) outs(%blank : !wide) -> !wide
  %wide = tensor.insert_slice %x into %zeros[0, 0, 2] [1, 8, 10] [1, 1, 2] : !x into !wide
  %r = linalg.conv_1d_ncw_fcw ins(%wide, %w : !wide, !w) outs(%y : !y) -> !y
  return %r : !y
}

// CHECK-LABEL: @among_other_elements
// CHECK: %[[WIDE:.+]] = tensor.insert_slice
// CHECK: linalg.generic {{.*}} ins(%[[WIDE]], %arg1 :
func.func @among_other_elements(%x: !x, %w: !w, %y: !y, %others: !wide) -> !y {
  %wide = tensor.insert_slice %x into %others[0, 0, 2] [1, 8, 10] [1, 1, 2] : !x into !wide
  %r = linalg.conv_1d_ncw_fcw ins(%wide, %w : !wide, !w) outs(%y : !y) -> !y
  return %r : !y
}
