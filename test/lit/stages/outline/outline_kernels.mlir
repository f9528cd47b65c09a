// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-outline-kernels)' | FileCheck %s

!m = memref<64x8xf32>
!row = memref<8xf32, strided<[1], offset: ?>>

// CHECK-LABEL: @main
// CHECK: constant @linfuse.task.0
// CHECK: call @linfuse_parallel
// CHECK: constant @linfuse.task.0
// CHECK: call @linfuse_parallel
// CHECK: scf.forall
// CHECK-NEXT: vector.print
// CHECK-LABEL: func.func private @linfuse.task.0
// CHECK: scf.for
// CHECK: math.exp
// CHECK-NOT: @linfuse.task.1
func.func @main(%x: !m, %y: !m) {
  scf.forall (%i) in (64) {
    %row = memref.subview %x[%i, 0] [1, 8] [1, 1] : !m to !row
    linalg.exp ins(%row : !row) outs(%row : !row)
  }
  scf.forall (%i) in (64) {
    %row = memref.subview %y[%i, 0] [1, 8] [1, 1] : !m to !row
    linalg.exp ins(%row : !row) outs(%row : !row)
  }
  scf.forall (%i) in (64) { vector.print %i : index }
  return
}

// -----

!m = memref<4x8xf32>
!second = memref<8xf32, strided<[1], offset: 8>>
!third = memref<8xf32, strided<[1], offset: 16>>

// Kernels on different rows share a task, unless they can tell where the base is.
// CHECK-LABEL: @main
// CHECK: llvm.getelementptr {{.*}}[32]
// CHECK: call @linfuse.task.0
// CHECK: llvm.getelementptr {{.*}}[64]
// CHECK: call @linfuse.task.0
// CHECK-NOT: llvm.getelementptr
// CHECK: call @linfuse.task.1
// CHECK-LABEL: func.func private @linfuse.task.0
// CHECK: memref.subview {{.*}} to memref<4xf32, strided<[1], offset: 4>>
// CHECK-LABEL: func.func private @linfuse.task.1
// CHECK: memref.extract_strided_metadata {{.*}} offset: 16>>
func.func @main(%x: !m) {
  %second = memref.subview %x[1, 0] [1, 8] [1, 1] : !m to !second
  %third = memref.subview %x[2, 0] [1, 8] [1, 1] : !m to !third
  scf.forall (%i) in (1) {
    %half = memref.subview %second[4] [4] [1] : !second to memref<4xf32, strided<[1], offset: 12>>
    %value = memref.load %half[%i] : memref<4xf32, strided<[1], offset: 12>>
    memref.store %value, %second[%i] : !second
  }
  scf.forall (%i) in (1) {
    %half = memref.subview %third[4] [4] [1] : !third to memref<4xf32, strided<[1], offset: 20>>
    %value = memref.load %half[%i] : memref<4xf32, strided<[1], offset: 20>>
    memref.store %value, %third[%i] : !third
  }
  scf.forall (%i) in (1) {
    %base, %offset, %size, %stride = memref.extract_strided_metadata %third
        : !third -> memref<f32>, index, index, index
    %value = memref.load %base[] : memref<f32>
    memref.store %value, %third[%i] : !third
  }
  return
}
