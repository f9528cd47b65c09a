// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-keep-constant-results)' | FileCheck %s

!v = tensor<100xf32>
// CHECK-LABEL: @main
// CHECK: attrs = {linfuse.keep}
// CHECK: math.exp
// CHECK-NOT: linfuse.keep
func.func @main(%x: !v) -> !v {
  %w = arith.constant dense_resource<w> : !v
  %empty = tensor.empty() : !v
  %once = linalg.exp ins(%w : !v) outs(%empty : !v) -> !v
  %each_call = linalg.log ins(%x : !v) outs(%empty : !v) -> !v
  %r = linalg.add ins(%once, %each_call : !v, !v) outs(%empty : !v) -> !v
  return %r : !v
}
