// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-use-dot-products)' | FileCheck %s

!y = tensor<16x16xi32>
!byte = tensor<16x16xi8>
module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK-LABEL: @bytes
// CHECK: ins(%{{.+}}, %{{.+}} : tensor<16x8xi32>, tensor<8x16xi16>)
// CHECK: linfuse.dot_product = "pmovsxbw, pmaddwd"
func.func @bytes(%a: !byte, %y: !y) -> !y {
  %r = linalg.matmul ins(%a, %a : !byte, !byte) outs(%y : !y) -> !y
  return %r : !y
}

// CHECK-LABEL: @words
// CHECK-NOT: linfuse.dot_product
func.func @words(%a: !y, %y: !y) -> !y {
  %r = linalg.matmul ins(%a, %a : !y, !y) outs(%y : !y) -> !y
  return %r : !y
}
}
