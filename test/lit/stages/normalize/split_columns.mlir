// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-split-columns)' | FileCheck %s

!points = tensor<1000x2xf32>
!column = tensor<1000xf32>

// CHECK-LABEL: @reduced
// CHECK: %[[E:.*]]:2 = linalg.generic
// CHECK-COUNT-2: math.exp
// CHECK: iterator_types = ["parallel"]} ins(%[[E]]#0, %[[E]]#1
// CHECK-COUNT-2: arith.addf
func.func @reduced(%x: !points, %init: !column) -> !column {
  %e = linalg.exp ins(%x : !points) outs(%x : !points) -> !points
  %r = linalg.reduce { arith.addf } ins(%e : !points) outs(%init : !column) dimensions = [1]
  return %r : !column
}

// CHECK-LABEL: @small_result_in_between
// CHECK-NOT: ["reduction", "parallel"]
// CHECK: :2 = linalg.generic {{.*}} ["reduction"]
// CHECK-NOT: ["reduction", "parallel"]
// CHECK: return
func.func @small_result_in_between(%x: !points, %zeros: tensor<2xf32>, %init: !column) -> !column {
  %sum = linalg.reduce { arith.addf } ins(%x : !points) outs(%zeros : tensor<2xf32>) dimensions = [0]
  %r = linalg.matvec ins(%x, %sum : !points, tensor<2xf32>) outs(%init : !column) -> !column
  return %r : !column
}

// CHECK-LABEL: @inserted
// CHECK-NOT: tensor.insert_slice
// CHECK: ins(%arg0, %arg1 {{.*}} {linfuse.join}
// CHECK: arith.select
func.func @inserted(%x: !points, %y: !column) -> !points {
  %r = tensor.insert_slice %y into %x[0, 1] [1000, 1] [1, 1] : !column into !points
  return %r : !points
}

// CHECK-LABEL: @every_second_element
// CHECK: %[[PAIRS:.*]] = tensor.expand_shape %arg0 {{.*}} into tensor<1000x2xf32>
// CHECK: linalg.generic {{.*}} ins(%[[PAIRS]]
func.func @every_second_element(%x: tensor<2000xf32>, %init: !column) -> !column {
  %odd = tensor.extract_slice %x[1] [1000] [2] : tensor<2000xf32> to !column
  %r = linalg.exp ins(%odd : !column) outs(%init : !column) -> !column
  return %r : !column
}

// CHECK-LABEL: @columns_do_not_mix
// CHECK-NEXT: linalg.generic {{.*}} ["parallel", "parallel"]
func.func @columns_do_not_mix(%x: !points) -> !points {
  %r = linalg.exp ins(%x : !points) outs(%x : !points) -> !points
  return %r : !points
}

// CHECK-LABEL: @few_rows
// CHECK-NEXT: linalg.generic {{.*}} ["parallel", "reduction"]
func.func @few_rows(%x: tensor<50x2xf32>, %init: tensor<50xf32>) -> tensor<50xf32> {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<50x2xf32>) outs(%init : tensor<50xf32>) dimensions = [1]
  return %r : tensor<50xf32>
}
