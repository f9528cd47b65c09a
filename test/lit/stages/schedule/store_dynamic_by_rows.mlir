// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-store-dynamic-by-rows)' | FileCheck %s

!m = tensor<?x?xf32>
#a = affine_map<(m, n, k) -> (k, m)>
#b = affine_map<(m, n, k) -> (k, n)>
#c = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: @many_rows
// CHECK: %[[ROWS:.+]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK: [affine_map<(d0, d1, d2) -> (d0, d2)>, {{.*}} ins(%[[ROWS]], %arg1 :
func.func @many_rows(%a: !m, %b: !m, %c: !m) -> !m {
  %r = linalg.matmul indexing_maps = [#a, #b, #c] ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @few_rows
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @few_rows(%a: !m, %b: !m, %c: !m {linfuse.example = array<i64: 3, 500>}) -> !m {
  %r = linalg.matmul indexing_maps = [#a, #b, #c] ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  return %r : !m
}
