// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-hoist-constants)' | FileCheck %s

!v = tensor<100xf32>
// CHECK-LABEL: @main
// CHECK-SAME: %arg1: tensor<100xf32> {linfuse.constant = 0
// CHECK-NOT: math.exp
// CHECK: ins(%arg1, %arg0 :
// CHECK-LABEL: @linfuse_initialize
// CHECK: math.exp
func.func @main(%x: !v) -> !v {
  %w = arith.constant dense_resource<w> : !v
  %empty = tensor.empty() : !v
  %once = linalg.exp ins(%w : !v) outs(%empty : !v) -> !v
  %r = linalg.add ins(%once, %x : !v, !v) outs(%empty : !v) -> !v
  return %r : !v
}

// -----

// The result would be far larger than the constant.
!m = tensor<100x100xf32>
// CHECK-LABEL: @main()
// CHECK: linalg.generic
// CHECK-NOT: @linfuse_initialize
func.func @main() -> !m {
  %w = arith.constant dense_resource<w> : tensor<100xf32>
  %empty = tensor.empty() : !m
  %r = linalg.broadcast ins(%w : tensor<100xf32>) outs(%empty : !m) dimensions = [0]
  return %r : !m
}
