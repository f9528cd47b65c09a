// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-reduce-in-bands)' | FileCheck %s

!x = tensor<4096x4096xf32>
!v = tensor<4096xf32>

// CHECK-LABEL: @both_ways
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]
// CHECK: iterator_types = ["parallel", "reduction", "parallel"]
// CHECK: iterator_types = ["reduction", "parallel"]
func.func @both_ways(%x: !x, %init: !v) -> (!v, !v) {
  %rows = linalg.reduce { arith.addf } ins(%x : !x) outs(%init : !v) dimensions = [1]
  %columns = linalg.reduce { arith.maximumf } ins(%x : !x) outs(%init : !v) dimensions = [0]
  return %rows, %columns : !v, !v
}

// CHECK-LABEL: @columns_alone
// CHECK-NOT: tensor.expand_shape
func.func @columns_alone(%x: !x, %init: !v) -> !v {
  %columns = linalg.reduce { arith.addf } ins(%x : !x) outs(%init : !v) dimensions = [0]
  return %columns : !v
}
