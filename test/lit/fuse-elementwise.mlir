// RUN: %opt %s -p 'builtin.module(func.func(linfuse-fuse-elementwise))' \
// RUN:   --mlir-print-local-scope | FileCheck %s

!v = tensor<8xf32>
!m = tensor<8x8xf32>
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (j)>
#scalar = affine_map<(i, j) -> ()>

// CHECK-LABEL: @chain
//  CHECK-SAME: (%[[X:.*]]: tensor<8xf32>, %[[Y:.*]]: tensor<8xf32>, %{{.*}})
//       CHECK: linalg.generic {{.*}} ins(%[[X]], %[[Y]] :
//  CHECK-NEXT: ^bb0(%[[A:.*]]: f32, %[[B:.*]]: f32, %{{.*}}: f32):
//  CHECK-NEXT:   %[[E:.*]] = math.exp %[[A]]
//  CHECK-NEXT:   %[[S:.*]] = arith.addf %[[E]], %[[B]]
//  CHECK-NEXT:   linalg.yield %[[S]]
//   CHECK-NOT: linalg.
func.func @chain(%x: !v, %y: !v, %out: !v) -> !v {
  %exp = linalg.exp ins(%x : !v) outs(%out : !v) -> !v
  %sum = linalg.add ins(%exp, %y : !v, !v) outs(%out : !v) -> !v
  return %sum : !v
}

// CHECK-LABEL: @transpose_and_broadcast_become_maps
//   CHECK-NOT: linalg.{{transpose|broadcast}}
//       CHECK: linalg.generic
//   CHECK-DAG: affine_map<(d0, d1) -> (d1, d0)>
//   CHECK-DAG: affine_map<(d0, d1) -> (d1)>
//   CHECK-NOT: linalg.generic
func.func @transpose_and_broadcast_become_maps(%x: !m, %row: !v, %out: !m) -> !m {
  %turned = linalg.transpose ins(%x : !m) outs(%out : !m) permutation = [1, 0]
  %rows = linalg.broadcast ins(%row : !v) outs(%out : !m) dimensions = [0]
  %sum = linalg.add ins(%turned, %rows : !m, !m) outs(%out : !m) -> !m
  return %sum : !m
}

// CHECK-LABEL: @scalar_operand
//  CHECK-SAME: %[[S:[^:]*]]: f32
//   CHECK-NOT: linalg.fill
//       CHECK: linalg.generic {{.*}} ins(%[[S]],
func.func @scalar_operand(%value: f32, %x: !m, %out: !m) -> !m {
  %full = linalg.fill ins(%value : f32) outs(%out : !m) -> !m
  %product = linalg.mul ins(%full, %x : !m, !m) outs(%out : !m) -> !m
  return %product : !m
}

// CHECK-LABEL: @index_follows_the_map
//       CHECK: linalg.index 1
//   CHECK-NOT: linalg.transpose
func.func @index_follows_the_map(%out: tensor<8x8xindex>) -> tensor<8x8xindex> {
  %rows = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel", "parallel"]}
      outs(%out : tensor<8x8xindex>) {
  ^bb0(%old: index):
    %i = linalg.index 0 : index
    linalg.yield %i : index
  } -> tensor<8x8xindex>
  %columns = linalg.transpose ins(%rows : tensor<8x8xindex>) outs(%out : tensor<8x8xindex>)
      permutation = [1, 0]
  return %columns : tensor<8x8xindex>
}

// CHECK-LABEL: @reducing_consumer
//       CHECK: linalg.generic {{.*}} ["parallel", "reduction"]
//       CHECK:   math.exp
//  CHECK-NEXT:   arith.addf
//   CHECK-NOT: linalg.reduce
func.func @reducing_consumer(%x: !m, %out: !m, %start: !v) -> !v {
  %exp = linalg.exp ins(%x : !m) outs(%out : !m) -> !m
  %sums = linalg.reduce { arith.addf } ins(%exp : !m) outs(%start : !v) dimensions = [1]
  return %sums : !v
}

// CHECK-LABEL: @other_use_becomes_a_result
//       CHECK: %[[BOTH:.*]]:2 = linalg.generic
//       CHECK:   math.exp
//   CHECK-NOT:   math.exp
//       CHECK: return %[[BOTH]]#1, %[[BOTH]]#0
func.func @other_use_becomes_a_result(%x: !v, %out: !v) -> (!v, !v) {
  %exp = linalg.exp ins(%x : !v) outs(%out : !v) -> !v
  %root = linalg.sqrt ins(%exp : !v) outs(%out : !v) -> !v
  return %exp, %root : !v, !v
}

// CHECK-LABEL: @diamond_computes_its_top_once
//       CHECK: math.exp
//   CHECK-NOT: {{math.exp|linalg.generic}}
func.func @diamond_computes_its_top_once(%x: !v, %out: !v) -> !v {
  %top = linalg.exp ins(%x : !v) outs(%out : !v) -> !v
  %left = linalg.sqrt ins(%top : !v) outs(%out : !v) -> !v
  %right = linalg.log ins(%top : !v) outs(%out : !v) -> !v
  %bottom = linalg.add ins(%left, %right : !v, !v) outs(%out : !v) -> !v
  return %bottom : !v
}

// CHECK-LABEL: @cheap_producer_is_repeated
//   CHECK-NOT: linalg.negf
//       CHECK: arith.negf
func.func @cheap_producer_is_repeated(%x: !v, %out: !v, %wide: !m) -> !m {
  %negated = linalg.negf ins(%x : !v) outs(%out : !v) -> !v
  %rows = linalg.broadcast ins(%negated : !v) outs(%wide : !m) dimensions = [0]
  return %rows : !m
}

// CHECK-LABEL: @attributes_are_carried_over
//       CHECK: linalg.generic {{.*}} attrs = {linfuse.group = 2 : i64, my.both = "consumer", my.producer} {
func.func @attributes_are_carried_over(%x: !v) -> !v {
  %exp = linalg.exp {my.producer, my.both = "producer", linfuse.grain = 4}
      ins(%x : !v) outs(%x : !v) -> !v
  %roots = linalg.sqrt {my.both = "consumer", linfuse.group = 2} ins(%exp : !v) outs(%x : !v) -> !v
  return %roots : !v
}

#reversed = {indexing_maps = [affine_map<(i) -> (7 - i)>, affine_map<(i) -> (i)>],
             iterator_types = ["parallel"]}

// CHECK-LABEL: @maps_cancel_on_the_whole_operand
//  CHECK-NEXT: linalg.generic
//   CHECK-NOT: linalg.generic
func.func @maps_cancel_on_the_whole_operand(%x: !v, %out: !v) -> !v {
  %back = linalg.generic #reversed ins(%x : !v) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  %forth = linalg.generic #reversed ins(%back : !v) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  return %forth : !v
}
