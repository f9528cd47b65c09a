// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-buffers-to-values)' | FileCheck %s

!m = memref<8xf32>
// CHECK-LABEL: @main(%arg0: memref<8xf32>) -> tensor<8xf32>
// CHECK: %[[X:.+]] = bufferization.to_tensor %arg0
// CHECK: linalg.generic {{.*}} ins(%[[X]] : tensor<8xf32>)
func.func @main(%x: !m) -> !m {
  %r = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%r : !m)
  return %r : !m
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
