// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-buffers-to-values)' | FileCheck %s

!m = memref<8xf32>
// CHECK-LABEL: @main(%arg0: tensor<8xf32>) -> tensor<8xf32>
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<8xf32>)
func.func @main(%x: !m) -> !m {
  %r = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%r : !m)
  return %r : !m
}

// -----

// A written argument is donated to a result of its own.
!m = memref<8xf32>
// CHECK-LABEL: @main(%arg0: tensor<8xf32> {llvm.noalias}, %arg1: tensor<8xf32> {linfuse.donated = 0
// CHECK: %[[R:.+]] = linalg.generic {{.*}} outs(%arg1 : tensor<8xf32>)
// CHECK: return %[[R]]
func.func @main(%x: !m {llvm.noalias}, %out: !m {llvm.noalias}) {
  %t = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%t : !m)
  linalg.abs ins(%t : !m) outs(%out : !m)
  return
}

// -----

// Not if another argument may alias it.
!m = memref<8xf32>
// CHECK-LABEL: @main(%arg0: memref<8xf32>, %arg1: memref<8xf32>)
// CHECK-NOT: tensor
func.func @main(%x: !m, %out: !m) {
  %t = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%t : !m)
  linalg.abs ins(%t : !m) outs(%out : !m)
  return
}

// -----

// A buffer that a call sees has to stay one.
!m = memref<8xf32>
func.func private @look(!m)
// CHECK-LABEL: @main(%arg0: memref<8xf32>) -> memref<8xf32>
// CHECK-NOT: tensor
func.func @main(%x: !m) -> !m {
  %r = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%r : !m)
  call @look(%r) : (!m) -> ()
  return %r : !m
}
