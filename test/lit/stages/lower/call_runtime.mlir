// RUN: %steps 'builtin.module(step-call-runtime)' | FileCheck %s

!m = memref<8xf32>
func.func private @library() -> !m

// CHECK-LABEL: @on_the_heap
// CHECK: call @linfuse_allocate
// CHECK: call @linfuse_free
// CHECK: cf.cond_br %arg0
// CHECK: call @linfuse_fault
func.func @on_the_heap(%holds: i1) {
  %m = memref.alloc() : !m
  memref.dealloc %m : !m
  cf.assert %holds, "holds"
  return
}

// CHECK-LABEL: @small_temporary_of_a_task
// CHECK-NOT: call
// CHECK: llvm.alloca
// CHECK-NOT: call
// CHECK: return
func.func @small_temporary_of_a_task() attributes {linfuse.task} {
  %m = memref.alloc() : !m
  memref.dealloc %m : !m
  return
}

// CHECK-LABEL: @only_a_result_that_is_freed_is_adopted
// CHECK: call @library
// CHECK: call @linfuse_adopt
// CHECK: call @library
// CHECK-NOT: call @linfuse_adopt
// CHECK: return
func.func @only_a_result_that_is_freed_is_adopted() {
  %freed = call @library() : () -> !m
  memref.dealloc %freed : !m
  %borrowed = call @library() : () -> !m
  return
}
