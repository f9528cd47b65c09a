// RUN: %steps 'builtin.module(step-update-in-place)' | FileCheck %s

!v = tensor<8xf32>
!tile = tensor<4xf32>

// The second kernel reads a tile that another iteration writes.
// CHECK-LABEL: @main
//       CHECK: scf.forall {{.*}} shared_outs(%[[NEW:.+]] = %arg0)
//       CHECK:   %[[TILE:.+]] = tensor.extract_slice %[[NEW]]
//       CHECK:   linalg.exp ins(%[[TILE]] : {{.*}} outs(%[[TILE]] :
//       CHECK: scf.forall {{.*}} shared_outs(%{{.+}} = %0)
//       CHECK:   tensor.extract_slice %arg1[0]
func.func @main(%a: !v {linfuse.donated = 0}, %b: !v {linfuse.donated = 1}) -> (!v, !v) {
  %empty = tensor.empty() : !v
  %own = scf.forall (%i) = (0) to (8) step (4) shared_outs(%new = %empty) -> !v {
    %x = tensor.extract_slice %a[%i] [4] [1] : !v to !tile
    %init = tensor.extract_slice %new[%i] [4] [1] : !v to !tile
    %y = linalg.exp ins(%x : !tile) outs(%init : !tile) -> !tile
    scf.forall.in_parallel { tensor.parallel_insert_slice %y into %new[%i] [4] [1] : !tile into !v }
  }
  %other = scf.forall (%i) = (0) to (8) step (4) shared_outs(%new = %empty) -> !v {
    %x = tensor.extract_slice %b[0] [4] [1] : !v to !tile
    %init = tensor.extract_slice %new[%i] [4] [1] : !v to !tile
    %y = linalg.exp ins(%x : !tile) outs(%init : !tile) -> !tile
    scf.forall.in_parallel { tensor.parallel_insert_slice %y into %new[%i] [4] [1] : !tile into !v }
  }
  return %own, %other : !v, !v
}
