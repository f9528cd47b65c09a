// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-merge-siblings)' | FileCheck %s

!rows = tensor<64x128xf32>
!row = tensor<64xf32>

// CHECK-LABEL: @independent
// CHECK: %[[BOTH:.+]]:2 = linalg.generic {{.*}} ins(%arg0 : tensor<64x128xf32>)
// CHECK: arith.addf
// CHECK-NEXT: arith.maximumf
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @independent(%x: !rows, %first: !row) -> (!row, !row) {
  %sums = linalg.reduce {arith.addf} ins(%x : !rows) outs(%first : !row) dimensions = [1]
  %peaks = linalg.reduce {arith.maximumf} ins(%x : !rows) outs(%first : !row) dimensions = [1]
  return %sums, %peaks : !row, !row
}

// CHECK-LABEL: @one_needs_the_other
// CHECK: %[[SUMS:.+]] = linalg.generic
// CHECK: linalg.generic {{.*}} outs(%[[SUMS]] :
func.func @one_needs_the_other(%x: !rows, %first: !row) -> !row {
  %sums = linalg.reduce {arith.addf} ins(%x : !rows) outs(%first : !row) dimensions = [1]
  %peaks = linalg.reduce {arith.maximumf} ins(%x : !rows) outs(%sums : !row) dimensions = [1]
  return %peaks : !row
}
