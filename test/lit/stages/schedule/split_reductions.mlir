// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-split-reductions)' | FileCheck %s

!long = tensor<1000003xf32>
!s = tensor<f32>
!where = tensor<index>
#each = affine_map<(i) -> (i)>
#one = affine_map<(i) -> ()>

// CHECK-LABEL: @long_sum
// CHECK: %[[PARTS:.+]] = linalg.generic {{.*}} ["parallel", "reduction"]} ins(%arg0,
// CHECK: %[[MERGED:.+]] = linalg.generic {{.*}} ins(%[[PARTS]] : {{.*}} outs(%arg1 :
// CHECK: %[[REST:.+]] = tensor.extract_slice %arg0
// CHECK: ins(%[[REST]] : {{.*}} outs(%[[MERGED]] :
func.func @long_sum(%x: !long, %start: !s) -> !s {
  %r = linalg.reduce { arith.addf } ins(%x : !long) outs(%start : !s) dimensions = [0]
  return %r : !s
}

// CHECK-LABEL: @long_argmax
// CHECK: :3 = linalg.generic {{.*}} ["parallel", "reduction"]} ins(%arg0,
func.func @long_argmax(%x: !long, %best: !s, %where: !where) -> !where {
  %r:2 = linalg.generic {indexing_maps = [#each, #one, #one], iterator_types = ["reduction"]}
      ins(%x : !long) outs(%best, %where : !s, !where) {
  ^bb0(%key: f32, %most: f32, %at: index):
    %i = linalg.index 0 : index
    %wins = arith.cmpf ogt, %key, %most : f32
    %new_at = arith.select %wins, %i, %at : index
    %new_most = arith.maximumf %key, %most : f32
    linalg.yield %new_most, %new_at : f32, index
  } -> (!s, !where)
  return %r#1 : !where
}

// CHECK-LABEL: @short_sum
// CHECK-NOT: "parallel"
func.func @short_sum(%x: tensor<100xf32>, %start: !s) -> !s {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<100xf32>) outs(%start : !s) dimensions = [0]
  return %r : !s
}

!even = tensor<1000000xf32>

// CHECK-LABEL: @sum_that_stores_its_terms
// CHECK: %[[PARTS:.+]]:2 = linalg.generic {{.*}} ["parallel", "reduction"]} ins(%arg0,
// CHECK: tensor.collapse_shape %[[PARTS]]#0 {{.*}} tensor<16x62500xf32> into
func.func @sum_that_stores_its_terms(%x: !even, %start: !s) -> (!even, !s) {
  %r:2 = linalg.generic {indexing_maps = [#each, #each, #one], iterator_types = ["reduction"]}
      ins(%x : !even) outs(%x, %start : !even, !s) {
  ^bb0(%in: f32, %unread: f32, %sum: f32):
    %term = arith.mulf %in, %in : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %term, %next : f32, f32
  } -> (!even, !s)
  return %r#0, %r#1 : !even, !s
}

// CHECK-LABEL: @sum_that_stores_its_totals
// CHECK-NOT: "parallel"
func.func @sum_that_stores_its_totals(%x: !even, %start: !s) -> (!even, !s) {
  %r:2 = linalg.generic {indexing_maps = [#each, #each, #one], iterator_types = ["reduction"]}
      ins(%x : !even) outs(%x, %start : !even, !s) {
  ^bb0(%in: f32, %unread: f32, %sum: f32):
    %next = arith.addf %sum, %in : f32
    linalg.yield %next, %next : f32, f32
  } -> (!even, !s)
  return %r#0, %r#1 : !even, !s
}
