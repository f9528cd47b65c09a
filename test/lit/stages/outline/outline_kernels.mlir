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
