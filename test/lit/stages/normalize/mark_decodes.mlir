// RUN: %steps 'builtin.module(step-generalize,step-mark-decodes)' | FileCheck %s

!x = tensor<64xf32>
!w = tensor<64x64xf32>
!half = tensor<64x32xi8>

// CHECK-LABEL: @nibbles
// CHECK-NOT: tensor.insert_slice
// CHECK: outs({{.*}} : tensor<64x2x32xi8>) attrs = {linfuse.inline}
// CHECK: arith.select
// CHECK: outs({{.*}} : tensor<64x64xf32>) attrs = {linfuse.inline}
// CHECK: arith.uitofp
// CHECK-NOT: linfuse.inline
func.func @nibbles(%x: !x, %q: !half) -> !x {
  %mask = arith.constant dense<15> : !half
  %shift = arith.constant dense<4> : !half
  %low = arith.andi %q, %mask : !half
  %high = arith.shrui %q, %shift : !half
  %both = tensor.concat dim(1) %low, %high : (!half, !half) -> tensor<64x64xi8>
  %w = arith.uitofp %both : tensor<64x64xi8> to !w
  %y = linalg.matvec ins(%w, %x : !w, !x) outs(%x : !x) -> !x
  return %y : !x
}

// -----

!x = tensor<64xf32>
!w = tensor<64x64xf32>

// CHECK-LABEL: @costly
// CHECK-NOT: linfuse.inline
func.func @costly(%x: !x, %q: tensor<64x64xi8>) -> !x {
  %wide = arith.uitofp %q : tensor<64x64xi8> to !w
  %w = math.exp %wide : !w
  %y = linalg.matvec ins(%w, %x : !w, !x) outs(%x : !x) -> !x
  return %y : !x
}
