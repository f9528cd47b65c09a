// RUN: %steps 'builtin.module(step-generalize)' | FileCheck %s

// The rules for ops on scalars and vectors, and for literals.

// CHECK-LABEL: @clamp
// CHECK: %[[LOW:.+]] = arith.minimumf %arg0, %arg2
// CHECK: arith.maximumf %[[LOW]], %arg1
func.func @clamp(%x: f32, %least: f32, %most: f32) -> f32 {
  %r = math.clampf %x to [%least, %most] : f32
  return %r : f32
}

// CHECK-LABEL: @is_normal
// CHECK-NOT: math.isnormal
// CHECK: arith.cmpi ne
func.func @is_normal(%x: f32) -> i1 {
  %r = math.isnormal %x : f32
  return %r : i1
}

// CHECK-LABEL: @power_of_index
// CHECK: math.ipowi {{.*}} : i64
// CHECK: math.ipowi %arg1, %arg1 : i32
func.func @power_of_index(%i: index, %n: i32) -> (index, i32) {
  %a = math.ipowi %i, %i : index
  %b = math.ipowi %n, %n : i32
  return %a, %b : index, i32
}

// CHECK-LABEL: @odd_atomic
// CHECK: memref.generic_atomic_rmw %arg0
// CHECK: memref.atomic_rmw addi %arg3
func.func @odd_atomic(%odd: memref<i4>, %a: i4, %even: memref<i32>, %b: i32) {
  %0 = memref.atomic_rmw addi %a, %odd[] : (i4, memref<i4>) -> i4
  %1 = memref.atomic_rmw addi %b, %even[] : (i32, memref<i32>) -> i32
  return
}

// CHECK-LABEL: @rounding_mode
// CHECK: arith.cmpf olt
// CHECK: arith.select
func.func @rounding_mode(%x: f32) -> f16 {
  %r = arith.truncf %x upward : f32 to f16
  return %r : f16
}

// CHECK-LABEL: @rounds_to_odd_first
// CHECK: arith.ori
// CHECK: arith.truncf %{{.+}} : f32 to bf16
func.func @rounds_to_odd_first(%x: f64) -> bf16 {
  %r = arith.truncf %x : f64 to bf16
  return %r : bf16
}

// CHECK-LABEL: @wide_integer_to_bf16
// CHECK: math.ctlz
func.func @wide_integer_to_bf16(%n: i32) -> bf16 {
  %r = arith.sitofp %n : i32 to bf16
  return %r : bf16
}

// CHECK-LABEL: @conversions_that_round_once
// CHECK-NEXT: arith.truncf %arg0 : f32 to f16
// CHECK-NEXT: arith.sitofp %arg1 : i16 to bf16
// CHECK-NEXT: return
func.func @conversions_that_round_once(%x: f32, %n: i16) -> (f16, bf16) {
  %a = arith.truncf %x : f32 to f16
  %b = arith.sitofp %n : i16 to bf16
  return %a, %b : f16, bf16
}

// CHECK-LABEL: @only_loads_of_several_rows
// CHECK: vector.transfer_read {{.*}} vector<2x4xf32>
// CHECK: vector.load {{.*}} vector<4xf32>
func.func @only_loads_of_several_rows(%m: memref<8x8xf32>, %i: index)
    -> (vector<2x4xf32>, vector<4xf32>) {
  %rows = vector.load %m[%i, %i] : memref<8x8xf32>, vector<2x4xf32>
  %row = vector.load %m[%i, %i] : memref<8x8xf32>, vector<4xf32>
  return %rows, %row : vector<2x4xf32>, vector<4xf32>
}

// CHECK-LABEL: @mask_is_clamped
// CHECK: %[[BOUND:.+]] = arith.minsi
// CHECK: vector.create_mask %[[BOUND]]
func.func @mask_is_clamped(%n: index) -> vector<4xi1> {
  %r = vector.create_mask %n : vector<4xi1>
  return %r : vector<4xi1>
}

// CHECK-LABEL: @scan
// CHECK-COUNT-2: arith.addf
// CHECK-NOT: arith.addf
// CHECK: return
func.func @scan(%v: vector<3x2xf32>, %start: vector<2xf32>) -> vector<3x2xf32> {
  %r:2 = vector.scan <add>, %v, %start {inclusive = true, reduction_dim = 0}
      : vector<3x2xf32>, vector<2xf32>
  return %r#0 : vector<3x2xf32>
}

// CHECK-LABEL: @complex_bitcast
// CHECK: vector.bitcast %{{.+}} : vector<2xf32> to vector<1xi64>
func.func @complex_bitcast(%z: complex<f32>) -> i64 {
  %r = complex.bitcast %z : complex<f32> to i64
  return %r : i64
}

// CHECK-LABEL: @odd_resource
// CHECK: arith.constant dense<[1, 2, 3]> : tensor<3xi4>
// CHECK: arith.constant dense_resource<bytes>
func.func @odd_resource() -> (tensor<3xi4>, tensor<3xi8>) {
  %odd = arith.constant dense_resource<nibbles> : tensor<3xi4>
  %even = arith.constant dense_resource<bytes> : tensor<3xi8>
  return %odd, %even : tensor<3xi4>, tensor<3xi8>
}

{-# dialect_resources: {builtin: {nibbles: "0x01000000010203", bytes: "0x01000000010203"}} #-}
