// RUN: %opt %s -p 'builtin.module(linfuse-bufferize)' | FileCheck %s

!v = tensor<4xf32>

// CHECK-LABEL: @argument_is_not_written
//       CHECK: %[[RESULT:.*]] = memref.alloc
//       CHECK: linalg.generic {{.*}} outs(%[[RESULT]] :
//       CHECK: return %[[RESULT]]
func.func @argument_is_not_written(%x: !v) -> !v {
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  return %exp : !v
}

// CHECK-LABEL: @part_is_computed_in_place
//       CHECK: %[[WHOLE:.*]] = memref.alloc() {{.*}}: memref<8xf32>
//   CHECK-NOT: memref.alloc
//       CHECK: %[[PART:.*]] = memref.subview %[[WHOLE]][4] [4] [1]
//       CHECK: linalg.generic {{.*}} outs(%[[PART]] :
//  CHECK-NEXT: ^bb0
//  CHECK-NEXT:   math.exp
//   CHECK-NOT: linalg.generic
func.func @part_is_computed_in_place(%x: !v) -> tensor<8xf32> {
  %empty = tensor.empty() : !v
  %exp = linalg.exp ins(%x : !v) outs(%empty : !v) -> !v
  %larger = tensor.empty() : tensor<8xf32>
  %whole = tensor.insert_slice %exp into %larger[4] [4] [1] : !v into tensor<8xf32>
  return %whole : tensor<8xf32>
}

// CHECK-LABEL: @temporary_is_freed_after_its_last_use
//       CHECK: %[[TEMPORARY:.*]] = memref.alloc() {{.*}}: memref<4xf32>
//       CHECK: arith.addf
//       CHECK: memref.dealloc %[[TEMPORARY]]
//       CHECK: math.log
func.func @temporary_is_freed_after_its_last_use(%x: !v, %zero: tensor<f32>) -> tensor<f32> {
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  %sum = linalg.reduce { arith.addf } ins(%exp : !v) outs(%zero : tensor<f32>) dimensions = [0]
  %log = linalg.log ins(%sum : tensor<f32>) outs(%sum : tensor<f32>) -> tensor<f32>
  return %log : tensor<f32>
}

// CHECK-LABEL: @each_result_has_its_own_buffer
//       CHECK: %[[FIRST:.*]] = memref.alloc
//       CHECK: %[[SECOND:.*]] = memref.alloc
//       CHECK: return %[[FIRST]], %[[SECOND]]
func.func @each_result_has_its_own_buffer(%x: !v) -> (!v, !v) {
  return %x, %x : !v, !v
}
