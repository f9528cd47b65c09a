// RUN: %opt %s -p 'builtin.module(linfuse-bufferize)' | FileCheck %s

!v = tensor<4xf32>
!m = memref<4xf32>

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

//===--- Calls ------------------------------------------------------------===//

func.func private @external(!v) -> !v

// CHECK-LABEL: @result_of_a_call_is_freed
//       CHECK: %[[RESULT:.*]] = call @argument_is_not_written
//  CHECK-NEXT: memref.load %[[RESULT]]
//  CHECK-NEXT: memref.dealloc %[[RESULT]]
func.func @result_of_a_call_is_freed(%x: !v, %i: index) -> f32 {
  %y = call @argument_is_not_written(%x) : (!v) -> !v
  %element = tensor.extract %y[%i] : !v
  return %element : f32
}

// The library may hand back the buffer that it was given.
// CHECK-LABEL: @external_result_is_freed_if_new
//       CHECK: %[[RESULT:.*]] = call @external
//       CHECK: %[[OWN:.*]] = scf.if
//       CHECK:   memref.alloc
//       CHECK: } else {
//  CHECK-NEXT:   scf.yield %[[RESULT]]
//       CHECK: memref.dealloc %[[OWN]]
func.func @external_result_is_freed_if_new(%x: !v, %i: index) -> f32 {
  %y = call @external(%x) : (!v) -> !v
  %element = tensor.extract %y[%i] : !v
  return %element : f32
}

// CHECK-LABEL: @private_update_is_in_place
//   CHECK-NOT: memref.alloc
//       CHECK: return %arg0
func.func private @private_update_is_in_place(%x: !v, %i: index, %new: f32) -> !v {
  %y = tensor.insert %new into %x[%i] : !v
  return %y : !v
}

// CHECK-LABEL: @caller_of_an_update
//       CHECK: %[[OWN:.*]] = memref.alloc
//       CHECK: call @private_update_is_in_place(%[[OWN]],
//  CHECK-NEXT: return %[[OWN]]
func.func @caller_of_an_update(%x: !v, %i: index, %new: f32) -> !v {
  %y = call @private_update_is_in_place(%x, %i, %new) : (!v, index, f32) -> !v
  return %y : !v
}

// CHECK-LABEL: @only_one_result_is_the_argument
//       CHECK: %[[COPY:.*]] = memref.alloc
//       CHECK: return %arg0, %[[COPY]]
func.func private @only_one_result_is_the_argument(%x: !v) -> (!v, !v) {
  return %x, %x : !v, !v
}

// CHECK-LABEL: @mixes_its_arguments
//       CHECK: %[[COPY:.*]] = memref.alloc
//       CHECK: return %[[COPY]],
func.func private @mixes_its_arguments(%x: !v, %y: !v, %test: i1, %i: index) -> (!v, f32) {
  %either = arith.select %test, %y, %x : !v
  %element = tensor.extract %either[%i] : !v
  return %x, %element : !v, f32
}

func.func @caller_of_a_mix(%x: !v, %y: !v, %test: i1, %i: index) -> (!v, f32) {
  %r:2 = call @mixes_its_arguments(%x, %y, %test, %i) : (!v, !v, i1, index) -> (!v, f32)
  return %r#0, %r#1 : !v, f32
}

// CHECK-LABEL: @returned_view_stays_a_view
//  CHECK-NEXT: %[[VIEW:.*]] = memref.collapse_shape %arg0
//  CHECK-NEXT: return %[[VIEW]]
func.func @returned_view_stays_a_view(%m: memref<2x2xf32>) -> !m {
  %flat = memref.collapse_shape %m [[0, 1]] : memref<2x2xf32> into !m
  return %flat : !m
}

// CHECK-LABEL: @unranked_argument_is_not_written
//       CHECK: %[[OWN:.*]] = memref.alloc
//       CHECK: memref.store %arg2, %[[OWN]]
func.func @unranked_argument_is_not_written(%x: tensor<*xf32>, %i: index, %new: f32) -> !v {
  %ranked = tensor.cast %x : tensor<*xf32> to !v
  %y = tensor.insert %new into %ranked[%i] : !v
  return %y : !v
}

func.func private @may_write(tensor<*xf32>)

// CHECK-LABEL: @callee_gets_a_copy_of_an_unranked_argument
//       CHECK: memref.copy %arg0, %[[COPY:.*]] : memref<*xf32>
//  CHECK-NEXT: call @may_write(%[[COPY]])
//  CHECK-NEXT: memref.dealloc %[[COPY]]
func.func @callee_gets_a_copy_of_an_unranked_argument(%x: tensor<*xf32>) {
  call @may_write(%x) : (tensor<*xf32>) -> ()
  return
}

// CHECK-LABEL: @unranked_result_is_new
//       CHECK: %[[FLAT:.*]] = memref.alloc(
//       CHECK: %[[OWN:.*]] = memref.reshape %[[FLAT]]
//       CHECK: memref.copy %arg0, %[[OWN]]
//  CHECK-NEXT: return %[[OWN]]
func.func @unranked_result_is_new(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}

// CHECK-LABEL: @materializing_spares_the_argument
//       CHECK: %[[OWN:.*]] = memref.alloc
//   CHECK-NOT: outs(%arg1
//       CHECK: return %[[OWN]]
func.func @materializing_spares_the_argument(%x: !v, %out: !v) -> !v {
  %y = bufferization.materialize_in_destination %x in %out : (!v, !v) -> !v
  return %y : !v
}

//===--- Control flow -----------------------------------------------------===//

// CHECK-LABEL: @loop_updates_in_place
//       CHECK: %[[STATE:.*]] = memref.alloc
//       CHECK: scf.for %{{.*}} step %arg2 {
//  CHECK-NEXT:   memref.store %arg3, %[[STATE]]
//  CHECK-NEXT: }
//  CHECK-NEXT: return %[[STATE]]
func.func @loop_updates_in_place(%x: !v, %n: index, %step: index, %new: f32) -> !v {
  %last = scf.for %i = %step to %n step %step iter_args(%state = %x) -> !v {
    %next = tensor.insert %new into %state[%i] : !v
    scf.yield %next : !v
  }
  return %last : !v
}

// CHECK-LABEL: @tensor_yielded_twice_has_two_buffers
//       CHECK: scf.for
//   CHECK-DAG:   %[[FIRST:.*]] = memref.alloc() {{.*}}: memref<4xf32>
//   CHECK-DAG:   %[[SECOND:.*]] = memref.alloc() {{.*}}: memref<4xf32>
//       CHECK:   memref.dealloc
//   CHECK-NOT:   scf.yield %[[FIRST]], %[[FIRST]],
//   CHECK-NOT:   scf.yield %[[SECOND]], %[[SECOND]],
//       CHECK: return
func.func @tensor_yielded_twice_has_two_buffers(%x: !v, %n: index, %step: index) -> (!v, !v) {
  %last:2 = scf.for %i = %step to %n step %step iter_args(%a = %x, %b = %x) -> (!v, !v) {
    %empty = tensor.empty() : !v
    %sum = linalg.add ins(%a, %b : !v, !v) outs(%empty : !v) -> !v
    scf.yield %sum, %sum : !v, !v
  }
  return %last#0, %last#1 : !v, !v
}

// CHECK-LABEL: @branches_share_their_result
//       CHECK: %[[RESULT:.*]] = memref.alloc
//   CHECK-NOT: memref.alloc
//       CHECK: return %[[RESULT]]
func.func @branches_share_their_result(%x: !v, %y: tensor<2x2xf32>, %test: i1) -> !v {
  %empty = tensor.empty() : !v
  %result = scf.if %test -> !v {
    %exp = linalg.exp ins(%x : !v) outs(%empty : !v) -> !v
    scf.yield %exp : !v
  } else {
    %square = tensor.expand_shape %empty [[0, 1]] output_shape [2, 2] : !v into tensor<2x2xf32>
    %log = linalg.log ins(%y : tensor<2x2xf32>) outs(%square : tensor<2x2xf32>) -> tensor<2x2xf32>
    %flat = tensor.collapse_shape %log [[0, 1]] : tensor<2x2xf32> into !v
    scf.yield %flat : !v
  }
  return %result : !v
}

// CHECK-LABEL: @loop_of_branches_is_lifted
//   CHECK-NOT: cf.
//       CHECK: scf.while
func.func @loop_of_branches_is_lifted(%x: !v, %i: index, %limit: f32) -> !v {
  cf.br ^loop(%x : !v)
^loop(%state: !v):
  %next = linalg.exp ins(%state : !v) outs(%state : !v) -> !v
  %element = tensor.extract %next[%i] : !v
  %more = arith.cmpf olt, %element, %limit : f32
  cf.cond_br %more, ^loop(%next : !v), ^exit
^exit:
  return %next : !v
}

// CHECK-LABEL: @masked_write_keeps_the_other_lanes
//       CHECK: linalg.generic {{.*}} ins(%arg0 : {{.*}} outs(%[[OWN:.*]] :
//       CHECK: vector.transfer_write %arg1, %[[OWN]][%{{.*}}], %arg2
func.func @masked_write_keeps_the_other_lanes(%x: !v, %new: vector<4xf32>, %mask: vector<4xi1>) -> !v {
  %c0 = arith.constant 0 : index
  %y = vector.mask %mask {
    vector.transfer_write %new, %x[%c0] {in_bounds = [true]} : vector<4xf32>, !v
  } : vector<4xi1> -> !v
  return %y : !v
}

//===--- The program's own buffers ----------------------------------------===//

func.func private @keep(!m)

// CHECK-LABEL: @dealloc_moves_to_the_last_use
//       CHECK: memref.load
//  CHECK-NEXT: memref.dealloc
//  CHECK-NEXT: math.exp
//  CHECK-NEXT: return
func.func @dealloc_moves_to_the_last_use(%value: f32, %i: index) -> f32 {
  %m = memref.alloc() : !m
  linalg.fill ins(%value : f32) outs(%m : !m)
  %element = memref.load %m[%i] : !m
  %exp = math.exp %element : f32
  memref.dealloc %m : !m
  return %exp : f32
}

// CHECK-LABEL: @dealloc_of_a_lent_buffer_stays
//       CHECK: call @keep
//  CHECK-NEXT: call @keep
//  CHECK-NEXT: memref.dealloc
//  CHECK-NEXT: return
func.func @dealloc_of_a_lent_buffer_stays(%other: !m) {
  %m = memref.alloc() : !m
  call @keep(%m) : (!m) -> ()
  call @keep(%other) : (!m) -> ()
  memref.dealloc %m : !m
  return
}

// CHECK-LABEL: @escaping_alloca_lives_to_the_end_of_its_scope
//  CHECK-NEXT: %[[HEAP:.*]] = memref.alloc() {alignment = 128
//       CHECK: scf.if
//       CHECK: call @keep(%arg0)
//  CHECK-NEXT: memref.dealloc %[[HEAP]]
func.func @escaping_alloca_lives_to_the_end_of_its_scope(%other: !m, %table: memref<!m>, %test: i1) {
  scf.if %test {
    %m = memref.alloca() {alignment = 128} : !m
    memref.store %m, %table[] : memref<!m>
  }
  call @keep(%other) : (!m) -> ()
  return
}

// CHECK-LABEL: @realloc_is_the_programs_business
//       CHECK: %[[GROWN:.*]] = memref.realloc
//   CHECK-NOT: memref.dealloc
//       CHECK: memref.load %[[GROWN]]
//  CHECK-NEXT: memref.dealloc %[[GROWN]]
//  CHECK-NEXT: return
func.func @realloc_is_the_programs_business(%value: f32, %i: index) -> f32 {
  %m = memref.alloc() : !m
  linalg.fill ins(%value : f32) outs(%m : !m)
  %grown = memref.realloc %m : !m to memref<8xf32>
  %element = memref.load %grown[%i] : memref<8xf32>
  memref.dealloc %grown : memref<8xf32>
  return %element : f32
}

// CHECK-LABEL: module @nested
//       CHECK: func.func @keeps_attributes(%{{.*}}: memref<4xf32>) -> memref<4xf32>
//       CHECK: linalg.generic {{.*}} attrs = {mine = 7 : i64}
module @nested {
  func.func @keeps_attributes(%x: !v) -> !v {
    %exp = linalg.exp {mine = 7} ins(%x : !v) outs(%x : !v) -> !v
    return %exp : !v
  }
}

// CHECK-LABEL: module @donation
//   CHECK-NOT: memref.alloc
//       CHECK: memref.store %arg2, %arg0
//  CHECK-NEXT: return %arg0
module @donation attributes {linfuse.entry = "step"} {
  func.func @step(%state: !v {linfuse.donated = 0}, %i: index, %new: f32) -> !v {
    %next = tensor.insert %new into %state[%i] : !v
    return %next : !v
  }
}
