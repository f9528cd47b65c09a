// RUN: %steps 'builtin.module(step-guard-recursion)' | FileCheck %s

// CHECK-LABEL: func.func @main
// CHECK-NEXT: call @calls_itself
func.func @main() {
  call @calls_itself() : () -> ()
  return
}

// CHECK-LABEL: func.func @calls_itself
// CHECK: call @linfuse_check_stack
func.func @calls_itself() {
  call @calls_itself() : () -> ()
  return
}

// CHECK-LABEL: func.func @calls_nothing
// CHECK-NEXT: return
func.func @calls_nothing() { return }
