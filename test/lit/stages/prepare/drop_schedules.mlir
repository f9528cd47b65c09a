// RUN: %steps 'builtin.module(step-drop-schedules)' | FileCheck %s

// CHECK-NOT: transform.named_sequence
// CHECK-NOT: @nested
// CHECK: func.func @stays
// CHECK-NOT: transform.named_sequence
// CHECK-NOT: @nested
module attributes {transform.with_named_sequence} {
  func.func @stays() { return }
  transform.named_sequence @__transform_main(%root: !transform.any_op) { transform.yield }
  module @nested {}
}
