// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-slice-early)' | FileCheck %s

!v = tensor<8xf32>
!part = tensor<3xf32>

// CHECK-LABEL: @only_the_slice_is_used
// CHECK: %[[PART:.+]] = tensor.extract_slice %arg0[2] [3] [1]
// CHECK: linalg.generic {{.*}} ins(%[[PART]] :
func.func @only_the_slice_is_used(%x: !v) -> !part {
  %e = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  %r = tensor.extract_slice %e[2] [3] [1] : !v to !part
  return %r : !part
}

// CHECK-LABEL: @the_whole_is_used_too
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0 :
func.func @the_whole_is_used_too(%x: !v) -> (!part, !v) {
  %e = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  %r = tensor.extract_slice %e[2] [3] [1] : !v to !part
  return %r, %e : !part, !v
}
