// RUN: %opt %s -p 'builtin.module(linfuse-fold-broadcasts)' --mlir-print-local-scope | FileCheck %s

!v = tensor<8xf32>
!m = tensor<4x8xf32>

// CHECK-LABEL: @broadcast_becomes_a_map
//  CHECK-SAME: (%[[X:.*]]: tensor<4x8xf32>, %[[ROW:.*]]: tensor<8xf32>)
//   CHECK-NOT: linalg.broadcast
//       CHECK: linalg.elementwise {{.*}} affine_map<(d0, d1) -> (d1)>{{.*}} ins(%[[X]], %[[ROW]] :
func.func @broadcast_becomes_a_map(%x: !m, %row: !v) -> !m {
  %rows = linalg.broadcast ins(%row : !v) outs(%x : !m) dimensions = [0]
  %sum = linalg.elementwise kind=#linalg.elementwise_kind<add>
      ins(%x, %rows : !m, !m) outs(%x : !m) -> !m
  return %sum : !m
}

// CHECK-LABEL: @buffers_are_left
//       CHECK: linalg.broadcast
func.func @buffers_are_left(%row: memref<8xf32>, %rows: memref<4x8xf32>) {
  linalg.broadcast ins(%row : memref<8xf32>) outs(%rows : memref<4x8xf32>) dimensions = [0]
  linalg.elementwise kind=#linalg.elementwise_kind<exp>
      ins(%rows : memref<4x8xf32>) outs(%rows : memref<4x8xf32>)
  return
}
