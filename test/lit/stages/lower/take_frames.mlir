// RUN: %steps 'builtin.module(step-take-frames)' | FileCheck %s

// CHECK-LABEL: func.func @linfuse_main(%arg0: !llvm.ptr) {
// CHECK: %[[X:.+]] = llvm.load %arg0 : !llvm.ptr -> f32
// CHECK: call @linfuse_result
// CHECK: call @program.exp(%[[X]])
// CHECK: call @external()
func.func @main(%x: f32) -> memref<8xf32> {
  %r = memref.alloc() : memref<8xf32>
  call @exp(%x) : (f32) -> ()
  call @external() : () -> ()
  return %r : memref<8xf32>
}

// CHECK: func.func private @program.exp(%arg0: f32)
func.func private @exp(%x: f32) { return }
func.func private @external()
