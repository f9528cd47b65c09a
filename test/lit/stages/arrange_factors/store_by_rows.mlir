// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-store-by-rows)' | FileCheck %s

!m = tensor<128x128xf32>

// CHECK-LABEL: @by_columns
// CHECK: %[[ROWS:.+]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK: [affine_map<(d0, d1, d2) -> (d0, d2)>, {{.*}} ins(%[[ROWS]], %arg1 :
func.func @by_columns(%a: !m, %b: !m) -> !m {
  %r = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (k, m)>,
      affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : !m, !m) outs(%b : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @by_rows
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @by_rows(%a: !m, %b: !m) -> !m {
  %r = linalg.matmul ins(%a, %b : !m, !m) outs(%b : !m) -> !m
  return %r : !m
}
