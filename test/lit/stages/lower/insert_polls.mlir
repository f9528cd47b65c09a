// RUN: %steps 'builtin.module(step-insert-polls)' | FileCheck %s

// CHECK-LABEL: @may_run_long
// CHECK: scf.for
// CHECK: call @linfuse_poll
// CHECK: math.sin
func.func @may_run_long(%n: index, %x: f32) -> f32 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> f32 {
    %next = math.sin %y : f32
    scf.yield %next : f32
  }
  return %r : f32
}

// CHECK-LABEL: @short
// CHECK-NOT: call
// CHECK: return
func.func @short(%x: f32) -> f32 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %n = arith.constant 100 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> f32 {
    %next = math.sin %y : f32
    scf.yield %next : f32
  }
  return %r : f32
}
