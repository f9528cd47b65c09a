// RUN: %steps 'builtin.module(step-lift-constants)' | FileCheck %s

// CHECK-NOT: memref.global
memref.global constant @table : memref<100xf32> = dense_resource<table>

// CHECK-LABEL: @main
// CHECK-SAME: %arg0: tensor<100xf32> {linfuse.constant = dense_resource<w>
// CHECK-SAME: %arg1: memref<100xf32> {linfuse.constant = dense_resource<table>
// CHECK-NEXT: %[[SMALL:.+]] = arith.constant dense<[1, 2]>
// CHECK-NEXT: return %arg0, %arg1, %[[SMALL]]
func.func @main() -> (tensor<100xf32>, memref<100xf32>, tensor<2xi32>) {
  %w = arith.constant dense_resource<w> : tensor<100xf32>
  %table = memref.get_global @table : memref<100xf32>
  %small = arith.constant dense<[1, 2]> : tensor<2xi32>
  return %w, %table, %small : tensor<100xf32>, memref<100xf32>, tensor<2xi32>
}
