// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-check-loop-bounds)' | FileCheck %s

!any = tensor<?xf32>
!v = tensor<8xf32>

// CHECK-LABEL: @dynamic_sizes_agree
// CHECK: cf.assert %{{.+}}, "the sizes of the operands disagree, at dimension 0 of operand 1"
func.func @dynamic_sizes_agree(%x: !any, %y: !any) -> !any {
  %r = linalg.exp ins(%x : !any) outs(%y : !any) -> !any
  return %r : !any
}

// CHECK-LABEL: @window_fits
// CHECK: cf.assert %{{.+}}, "the op reaches outside dimension 0 of operand 0"
func.func @window_fits(%x: !any, %w: !v, %y: !v) -> !v {
  %r = linalg.conv_1d ins(%x, %w : !any, !v) outs(%y : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @static_window
// CHECK-NOT: cf.assert
func.func @static_window(%x: tensor<15xf32>, %w: !v, %y: !v) -> !v {
  %r = linalg.conv_1d ins(%x, %w : tensor<15xf32>, !v) outs(%y : !v) -> !v
  return %r : !v
}
