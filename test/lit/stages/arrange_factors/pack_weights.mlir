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

// -----

// A tile reads a slice of the packed whole, if it starts on a panel.
!m = tensor<96x96xf32>
!tile = tensor<96x32xf32>
module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK-LABEL: @main
// CHECK: %[[PANELS:.+]] = linalg.generic {{.*}} outs(%{{.+}} : tensor<6x96x16xf32>)
// CHECK: %[[TWO:.+]] = tensor.extract_slice %[[PANELS]][%{{.+}}, 0, 0] [2, 96, 16]
// CHECK: ins(%arg0, %[[TWO]] :
// CHECK: ins(%arg0, %{{.+}} : tensor<96x96xf32>, tensor<96x32xf32>)
func.func @main(%x: !m, %y: !tile, %anywhere: index) -> !tile {
  %w = arith.constant dense_resource<w> : !m
  %start = affine.apply affine_map<(i) -> (i * 32)>(%anywhere)
  %aligned = tensor.extract_slice %w[0, %start] [96, 32] [1, 1] : !m to !tile
  %first = linalg.matmul ins(%x, %aligned : !m, !tile) outs(%y : !tile) -> !tile
  %other = tensor.extract_slice %w[0, %anywhere] [96, 32] [1, 1] : !m to !tile
  %second = linalg.matmul ins(%x, %other : !m, !tile) outs(%first : !tile) -> !tile
  return %second : !tile
}
}
