// RUN: %opt %s -p 'builtin.module(func.func(linfuse-lower-transfers))' \
// RUN:   | FileCheck %s --implicit-check-not='vector.transfer_{{.*}}memref'

!m = memref<?x?xf32>

// CHECK-LABEL: @in_bounds_is_a_plain_load
//       CHECK: vector.load
func.func @in_bounds_is_a_plain_load(%m: !m, %i: index, %pad: f32) -> vector<8xf32> {
  %row = vector.transfer_read %m[%i, %i], %pad {in_bounds = [true]} : !m, vector<8xf32>
  return %row : vector<8xf32>
}

//   CHECK-LABEL: @rows_are_masked
// CHECK-COUNT-2: vector.maskedload
// CHECK-COUNT-2: vector.maskedstore
func.func @rows_are_masked(%m: !m, %i: index, %j: index, %pad: f32) {
  %rows = vector.transfer_read %m[%i, %i], %pad : !m, vector<2x8xf32>
  vector.transfer_write %rows, %m[%j, %j] : vector<2x8xf32>, !m
  return
}

// CHECK-LABEL: @stack_does_not_grow_in_a_loop
//       CHECK: memref.alloca
//       CHECK: scf.for
//   CHECK-NOT:   memref.alloca
func.func @stack_does_not_grow_in_a_loop(%m: memref<?xf32, strided<[3]>>, %n: index, %pad: f32) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  scf.for %i = %c0 to %n step %c8 {
    %lanes = vector.transfer_read %m[%i], %pad : memref<?xf32, strided<[3]>>, vector<8xf32>
    vector.transfer_write %lanes, %m[%c0] : vector<8xf32>, memref<?xf32, strided<[3]>>
  }
  return
}

// CHECK-LABEL: @tensors_are_left
//       CHECK: vector.transfer_read
func.func @tensors_are_left(%t: tensor<?xf32>, %i: index, %pad: f32) -> vector<8xf32> {
  %lanes = vector.transfer_read %t[%i], %pad : tensor<?xf32>, vector<8xf32>
  return %lanes : vector<8xf32>
}
