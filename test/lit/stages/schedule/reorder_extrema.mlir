// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-reorder-extrema)' | FileCheck %s

// CHECK-LABEL: @floats
// CHECK: %[[QUICK:.+]] = linalg.generic
// CHECK: arith.maxnumf
// CHECK: scf.if
// CHECK: arith.cmpf ogt
// CHECK: } else {
// CHECK: scf.yield %[[QUICK]]
func.func @floats(%x: tensor<?xf32>, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0]
      (%key: f32, %best: f32) {
    %wins = arith.cmpf ogt, %key, %best : f32
    %new = arith.select %wins, %key, %best : f32
    linalg.yield %new : f32
  }
  return %r : tensor<f32>
}

// CHECK-LABEL: @integers
// CHECK-NOT: arith.select
// CHECK: arith.minui
func.func @integers(%x: tensor<9xi8>, %start: tensor<i8>) -> tensor<i8> {
  %r = linalg.reduce ins(%x : tensor<9xi8>) outs(%start : tensor<i8>) dimensions = [0]
      (%key: i8, %best: i8) {
    %stays = arith.cmpi ugt, %key, %best : i8
    %new = arith.select %stays, %best, %key : i8
    linalg.yield %new : i8
  }
  return %r : tensor<i8>
}

// CHECK-LABEL: @equality
// CHECK-NOT: scf.if
// CHECK: arith.select
func.func @equality(%x: tensor<?xf32>, %start: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0]
      (%key: f32, %best: f32) {
    %differs = arith.cmpf one, %key, %best : f32
    %new = arith.select %differs, %key, %best : f32
    linalg.yield %new : f32
  }
  return %r : tensor<f32>
}
