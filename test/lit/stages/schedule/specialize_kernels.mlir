// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-specialize-kernels)' | FileCheck %s

!t = tensor<?x?xf32>

// CHECK-LABEL: @contiguous
// CHECK: %[[FLAT:.+]] = tensor.collapse_shape %arg0
// CHECK: %[[SUM:.+]] = linalg.generic {{.*}} ["reduction"]} ins(%[[FLAT]] :
// CHECK-NOT: scf.if
// CHECK: return %[[SUM]]
func.func @contiguous(%x: !t, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce { arith.addf } ins(%x : !t) outs(%start : tensor<f32>) dimensions = [0, 1]
  return %r : tensor<f32>
}

// CHECK-LABEL: @few_rows
// CHECK: %[[MOST:.+]] = arith.constant 16 : index
// CHECK: %[[FEW:.+]] = arith.cmpi ule, %{{.+}}, %[[MOST]]
// CHECK: %[[Y:.+]] = scf.if %[[FEW]]
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 :
// CHECK: } else {
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 :
// CHECK: return %[[Y]]
func.func @few_rows(%x: tensor<?x64xf32>, %w: tensor<64x64xf32>) -> tensor<?x64xf32> {
  %y = linalg.matmul ins(%x, %w : tensor<?x64xf32>, tensor<64x64xf32>)
      outs(%x : tensor<?x64xf32>) -> tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}

// CHECK-LABEL: @one_column
// CHECK-NOT: tensor.collapse_shape
// CHECK: arith.cmpi eq
// CHECK: linalg.generic {{.*}} : tensor<?x1xf32>) outs(%{{.+}} : tensor<1xf32>)
// CHECK-COUNT-3: arith.cmpi eq
func.func @one_column(%x: !t, %start: tensor<?xf32>) -> tensor<?xf32> {
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c1 : !t
  %e = tensor.empty(%n) : tensor<?xf32>
  %r = linalg.reduce { arith.addf } ins(%x : !t) outs(%e : tensor<?xf32>) dimensions = [0]
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @static_rows
// CHECK-NOT: scf.if
// CHECK-NOT: tensor.collapse_shape
func.func @static_rows(%x: tensor<?x300xf32>) -> tensor<?x300xf32> {
  %y = linalg.exp ins(%x : tensor<?x300xf32>) outs(%x : tensor<?x300xf32>) -> tensor<?x300xf32>
  return %y : tensor<?x300xf32>
}
