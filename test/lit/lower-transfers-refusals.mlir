// RUN: %opt %s -p 'builtin.module(linfuse-lower-transfers{remarks})' --verify-diagnostics \
// RUN:   | FileCheck %s

// CHECK-LABEL: @elements
// CHECK-COUNT-3: vector.transfer_read
//   CHECK-NOT: vector.transfer_read
//       CHECK: arith.extui %{{.*}} : i24 to i32
func.func @elements(%u: memref<?xui4>, %tiny: memref<?xf4E2M1FN>, %long: memref<?xf80>,
                    %odd: memref<?xi24>, %i: index, %a: ui4, %b: f4E2M1FN, %c: f80, %d: i24)
    -> (vector<4xui4>, vector<4xf4E2M1FN>, vector<4xf80>, vector<4xi24>) {
  // expected-remark @below {{not lowered: an element is neither a signless integer nor}}
  %0 = vector.transfer_read %u[%i], %a : memref<?xui4>, vector<4xui4>
  // expected-remark @below {{not lowered: an element is neither a signless integer nor}}
  %1 = vector.transfer_read %tiny[%i], %b : memref<?xf4E2M1FN>, vector<4xf4E2M1FN>
  // expected-remark @below {{not lowered: an element is neither a signless integer nor}}
  %2 = vector.transfer_read %long[%i], %c : memref<?xf80>, vector<4xf80>
  %3 = vector.transfer_read %odd[%i], %d : memref<?xi24>, vector<4xi24>
  return %0, %1, %2, %3 : vector<4xui4>, vector<4xf4E2M1FN>, vector<4xf80>, vector<4xi24>
}

// CHECK-LABEL: @forms
// CHECK-COUNT-4: vector.transfer_write
func.func @forms(%t: tensor<?xf32>, %m: memref<?xf32>, %rows: memref<?xvector<4xf32>>, %i: index,
                 %v: vector<4xf32>, %scalable: vector<[4]xf32>, %mask: vector<4xi1>) -> tensor<?xf32> {
  // expected-remark @below {{not lowered: it is on a tensor}}
  %0 = vector.transfer_write %v, %t[%i] : vector<4xf32>, tensor<?xf32>
  // expected-remark @below {{not lowered: the memref's elements are not the vector's}}
  vector.transfer_write %v, %rows[%i] : vector<4xf32>, memref<?xvector<4xf32>>
  // expected-remark @below {{not lowered: the vector is scalable}}
  vector.transfer_write %scalable, %m[%i] : vector<[4]xf32>, memref<?xf32>
  // expected-remark @below {{not lowered: it is inside a vector.mask}}
  vector.mask %mask { vector.transfer_write %v, %m[%i] : vector<4xf32>, memref<?xf32> } : vector<4xi1>
  return %0 : tensor<?xf32>
}
