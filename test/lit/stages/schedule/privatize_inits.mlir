// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-privatize-inits)' | FileCheck %s

!m = tensor<8x8xf32>

// CHECK-LABEL: @each_gets_its_fill
// CHECK: %[[FIRST:.+]] = linalg.generic {{.*}} ins(%arg1 : f32)
// CHECK: outs(%[[FIRST]] :
// CHECK: %[[SECOND:.+]] = linalg.generic {{.*}} ins(%arg1 : f32)
// CHECK: outs(%[[SECOND]] :
func.func @each_gets_its_fill(%x: !m, %zero: f32) -> !m {
  %empty = tensor.empty() : !m
  %start = linalg.fill ins(%zero : f32) outs(%empty : !m) -> !m
  %a = linalg.matmul ins(%x, %x : !m, !m) outs(%start : !m) -> !m
  %b = linalg.matmul ins(%a, %x : !m, !m) outs(%start : !m) -> !m
  return %b : !m
}

// CHECK-LABEL: @work_is_not_repeated
// CHECK: math.exp
// CHECK-NOT: math.exp
func.func @work_is_not_repeated(%x: !m) -> !m {
  %empty = tensor.empty() : !m
  %start = linalg.exp ins(%x : !m) outs(%empty : !m) -> !m
  %a = linalg.matmul ins(%x, %x : !m, !m) outs(%start : !m) -> !m
  %b = linalg.matmul ins(%a, %x : !m, !m) outs(%start : !m) -> !m
  return %b : !m
}
