// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-pack-weights)' | FileCheck %s

!m = tensor<96x96xf32>
module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK-LABEL: @main
// CHECK: %[[PANELS:.+]] = linalg.generic {{.*}} outs(%{{.+}} : tensor<6x96x16xf32>)
// CHECK: -> (d1 floordiv 16, d2, d1 mod 16)>{{.*}} ins(%arg0, %[[PANELS]] :
// CHECK: ins(%arg0, %arg1 :
func.func @main(%x: !m, %given: !m) -> !m {
  %constant = arith.constant dense_resource<w> : !m
  %first = linalg.matmul ins(%x, %constant : !m, !m) outs(%x : !m) -> !m
  %second = linalg.matmul ins(%x, %given : !m, !m) outs(%first : !m) -> !m
  return %second : !m
}
}
