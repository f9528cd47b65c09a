// RUN: %steps 'builtin.module(step-generalize)' | FileCheck %s

// Structured ops and the ops of `tensor`. The files beside this one have the other rules.

!v = tensor<8xf32>
!m = tensor<4x2xf32>

// CHECK-LABEL: @named_op_keeps_its_attributes
// CHECK: linalg.generic {{.*}} attrs = {linfuse.keep}
// CHECK: math.exp
func.func @named_op_keeps_its_attributes(%x: !v) -> !v {
  %r = linalg.exp {linfuse.keep} ins(%x : !v) outs(%x : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @arithmetic_on_tensors
// CHECK: linalg.generic
// CHECK: arith.addf {{.*}} : f32
func.func @arithmetic_on_tensors(%x: !v) -> !v {
  %r = arith.addf %x, %x : !v
  return %r : !v
}

// CHECK-LABEL: @softmax
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
func.func @softmax(%x: !v) -> !v {
  %r = linalg.softmax dimension(0) ins(%x : !v) outs(%x : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @pack_pads
// CHECK: scf.if
// CHECK-NEXT: tensor.extract %arg0
func.func @pack_pads(%x: tensor<7xf32>, %into: !m, %pad: f32) -> !m {
  %r = linalg.pack %x padding_value(%pad : f32) inner_dims_pos = [0] inner_tiles = [2] into %into
      : tensor<7xf32> -> !m
  return %r : !m
}

// CHECK-LABEL: @pack_fits
// CHECK-NOT: scf.if
// CHECK: tensor.extract %arg0
func.func @pack_fits(%x: !v, %into: !m) -> !m {
  %r = linalg.pack %x inner_dims_pos = [0] inner_tiles = [2] into %into : !v -> !m
  return %r : !m
}

// CHECK-LABEL: @unpack
// CHECK: %[[OUTER:.+]] = arith.divui
// CHECK: %[[INNER:.+]] = arith.remui
// CHECK: tensor.extract %arg0[%[[OUTER]], %[[INNER]]]
func.func @unpack(%x: !m, %into: !v) -> !v {
  %r = linalg.unpack %x inner_dims_pos = [0] inner_tiles = [2] into %into : !m -> !v
  return %r : !v
}

// CHECK-LABEL: @concat
// CHECK: %[[FIRST:.+]] = tensor.insert_slice %arg0 into %{{.+}}[0] [8] [1]
// CHECK: tensor.insert_slice %arg1 into %[[FIRST]][8] [8] [1]
func.func @concat(%x: !v, %y: !v) -> tensor<16xf32> {
  %r = tensor.concat dim(0) %x, %y : (!v, !v) -> tensor<16xf32>
  return %r : tensor<16xf32>
}

// CHECK-LABEL: @generate
// CHECK: %[[I:.+]] = linalg.index 0
// CHECK: linalg.yield %[[I]]
func.func @generate() -> tensor<8xindex> {
  %r = tensor.generate { ^bb0(%i: index): tensor.yield %i : index } : tensor<8xindex>
  return %r : tensor<8xindex>
}

// CHECK-LABEL: @gather
// CHECK: %[[I:.+]] = tensor.extract %arg1
// CHECK: tensor.extract %arg0[%[[I]]]
func.func @gather(%x: !v, %at: tensor<3x1xindex>) -> tensor<3xf32> {
  %r = tensor.gather %x[%at] gather_dims([0]) : (!v, tensor<3x1xindex>) -> tensor<3xf32>
  return %r : tensor<3xf32>
}

// CHECK-LABEL: @scatter
// CHECK: scf.for
// CHECK: %[[I:.+]] = tensor.extract %arg2
// CHECK: tensor.insert %{{.+}} into %{{.+}}[%[[I]]]
func.func @scatter(%x: tensor<3xf32>, %into: !v, %at: tensor<3x1xindex>) -> !v {
  %r = tensor.scatter %x into %into[%at] scatter_dims([0]) unique
      : (tensor<3xf32>, !v, tensor<3x1xindex>) -> !v
  return %r : !v
}

// CHECK-LABEL: @bitcast
// CHECK: arith.bitcast %{{.+}} : f32 to i32
func.func @bitcast(%x: !v) -> tensor<8xi32> {
  %r = tensor.bitcast %x : !v to tensor<8xi32>
  return %r : tensor<8xi32>
}

// CHECK-LABEL: @splat
// CHECK: linalg.yield %arg0
func.func @splat(%x: f32) -> !v {
  %r = tensor.splat %x : !v
  return %r : !v
}

// CHECK-LABEL: @only_a_large_splat_is_a_fill
// CHECK-DAG: %[[SMALL:.+]] = arith.constant dense<1.0{{.*}}> : tensor<8xf32>
// CHECK-DAG: %[[LARGE:.+]] = linalg.generic
// CHECK: return %[[SMALL]], %[[LARGE]]
func.func @only_a_large_splat_is_a_fill() -> (!v, tensor<100xf32>) {
  %small = arith.constant dense<1.0> : !v
  %large = arith.constant dense<2.0> : tensor<100xf32>
  return %small, %large : !v, tensor<100xf32>
}

// -----

// CHECK-LABEL: @affine_loops_are_lowered
// CHECK: scf.for
// CHECK: memref.store
func.func @affine_loops_are_lowered(%m: memref<8xf32>, %x: f32) {
  affine.for %i = 0 to 8 { affine.store %x, %m[%i] : memref<8xf32> }
  return
}

// -----

// CHECK-LABEL: @the_size_of_a_tile_stays
// CHECK: affine.min
func.func @the_size_of_a_tile_stays(%i: index) -> index {
  %r = affine.min affine_map<(i) -> (8, 20 - i)>(%i)
  return %r : index
}
