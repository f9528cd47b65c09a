// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-convert-accumulators)' | FileCheck %s

!m = tensor<8x8xbf16>

// CHECK-LABEL: @matmul
// CHECK: arith.extf
// CHECK: ins(%arg0, %arg1 {{.*}} outs(%{{.*}} : tensor<8x8xf32>)
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf
func.func @matmul(%a: !m, %b: !m, %c: !m) -> !m {
  %r = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @no_reduction
// CHECK-NOT: f32
func.func @no_reduction(%a: !m, %b: !m) -> !m {
  %r = linalg.add ins(%a, %b : !m, !m) outs(%a : !m) -> !m
  return %r : !m
}
