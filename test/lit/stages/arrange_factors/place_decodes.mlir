// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-place-decodes)' | FileCheck %s

!m = tensor<64x64xf32>
!bytes = tensor<64x64xi8>

// The rows are read an element at a time, so they are widened first.
// CHECK-LABEL: @narrow_rows
// CHECK: %[[WIDE:.+]] = linalg.generic {{.*}} ins(%arg0 : tensor<64x64xi8>)
// CHECK: arith.sitofp
// CHECK: linalg.generic {{.*}} ins(%arg1, %[[WIDE]] :
// CHECK-NOT: arith.sitofp
func.func @narrow_rows(%a: !bytes, %b: !m) -> !m {
  %r = linalg.matmul ins(%a, %b : !bytes, !m) outs(%b : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @narrow_columns
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 :
// CHECK: arith.sitofp
func.func @narrow_columns(%a: !m, %b: !bytes) -> !m {
  %r = linalg.matmul ins(%a, %b : !m, !bytes) outs(%a : !m) -> !m
  return %r : !m
}
