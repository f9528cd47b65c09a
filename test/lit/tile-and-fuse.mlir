// RUN: %opt %s -p 'builtin.module(func.func(linfuse-tile-and-fuse{tile-sizes=8}))' | FileCheck %s

!v = tensor<64xf32>
!m = tensor<64x64xf32>

// CHECK-LABEL: @epilogue_of_a_contraction
//       CHECK: scf.forall (%{{.*}}) = (0) to (64) step (8)
//       CHECK:   %[[ZERO:.*]] = linalg.fill {{.*}} -> tensor<8x64xf32>
//       CHECK:   %[[PRODUCT:.*]] = linalg.matmul {{.*}} outs(%[[ZERO]] :
//       CHECK:   %[[EXP:.*]] = linalg.exp ins(%[[PRODUCT]] :
//       CHECK:   tensor.parallel_insert_slice %[[EXP]]
func.func @epilogue_of_a_contraction(%a: !m, %b: !m, %zero: f32) -> !m {
  %empty = tensor.empty() : !m
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !m) -> !m
  %product = linalg.matmul ins(%a, %b : !m, !m) outs(%zeros : !m) -> !m
  %exp = linalg.exp ins(%product : !m) outs(%empty : !m) -> !m
  return %exp : !m
}

// CHECK-LABEL: @fill_stays_outside_the_reduction_loop
//       CHECK: scf.forall (%{{.*}}) = (0) to (64) step (16)
//       CHECK:   %[[ZERO:.*]] = linalg.fill
//       CHECK:   scf.for {{.*}} iter_args(%{{.*}} = %[[ZERO]])
//   CHECK-NOT:     linalg.fill
//       CHECK:     linalg.matmul ins(%{{.*}} : tensor<16x4xf32>, tensor<4x64xf32>)
func.func @fill_stays_outside_the_reduction_loop(%a: !m, %b: !m, %zero: f32) -> !m {
  %empty = tensor.empty() : !m
  %zeros = linalg.fill {linfuse.group = 0} ins(%zero : f32) outs(%empty : !m) -> !m
  %product = linalg.matmul {linfuse.group = 0, linfuse.tile_sizes = array<i64: 16, 0, 4>}
      ins(%a, %b : !m, !m) outs(%zeros : !m) -> !m
  return %product : !m
}

// CHECK-LABEL: @consumer_joins_the_anchor
//       CHECK: scf.forall (%{{.*}}, %{{.*}}) = (0, 0) to (64, 64) step (16, 32)
//       CHECK:   %[[PRODUCT:.*]] = linalg.matmul
//       CHECK:   linalg.exp ins(%[[PRODUCT]] : tensor<16x32xf32>)
//   CHECK-NOT: scf.forall (
func.func @consumer_joins_the_anchor(%a: !m, %b: !m, %out: !m) -> !m {
  %product = linalg.matmul {linfuse.group = 0, linfuse.tile_sizes = array<i64: 16, 32, 0>}
      ins(%a, %b : !m, !m) outs(%out : !m) -> !m
  %exp = linalg.exp {linfuse.group = 0} ins(%product : !m) outs(%out : !m) -> !m
  return %exp : !m
}

// CHECK-LABEL: @diamond_across_a_reduction
//       CHECK: scf.forall
//       CHECK:   %[[EXP:.*]] = linalg.exp {{.*}} -> tensor<8x64xf32>
//   CHECK-NOT:   linalg.exp
//       CHECK:   linalg.reduce {{.*}} ins(%[[EXP]] :
//   CHECK-NOT:   linalg.exp
//       CHECK:   linalg.div ins(%[[EXP]],
func.func @diamond_across_a_reduction(%x: !m, %zeros: !v) -> !m {
  %empty = tensor.empty() : !m
  %exp = linalg.exp ins(%x : !m) outs(%empty : !m) -> !m
  %sums = linalg.reduce { arith.addf } ins(%exp : !m) outs(%zeros : !v) dimensions = [1]
  %spread = linalg.broadcast ins(%sums : !v) outs(%empty : !m) dimensions = [1]
  %shares = linalg.div ins(%exp, %spread : !m, !m) outs(%empty : !m) -> !m
  return %shares : !m
}

// CHECK-LABEL: @window_gets_a_halo
//       CHECK: scf.forall
//       CHECK:   linalg.exp {{.*}} -> tensor<10xf32>
//       CHECK:   linalg.conv_1d {{.*}} -> tensor<8xf32>
func.func @window_gets_a_halo(%x: tensor<66xf32>, %taps: tensor<3xf32>, %zeros: !v) -> !v {
  %empty = tensor.empty() : tensor<66xf32>
  %exp = linalg.exp ins(%x : tensor<66xf32>) outs(%empty : tensor<66xf32>) -> tensor<66xf32>
  %smooth = linalg.conv_1d ins(%exp, %taps : tensor<66xf32>, tensor<3xf32>) outs(%zeros : !v) -> !v
  return %smooth : !v
}

// CHECK-LABEL: @last_tile_is_partial
//       CHECK: scf.forall (%[[I:.*]]) = (0) to (20) step (8)
//       CHECK:   affine.min {{.*}}(%[[I]])
//       CHECK:   linalg.exp {{.*}} -> tensor<?xf32>
func.func @last_tile_is_partial(%x: tensor<20xf32>) -> tensor<20xf32> {
  %exp = linalg.exp ins(%x : tensor<20xf32>) outs(%x : tensor<20xf32>) -> tensor<20xf32>
  return %exp : tensor<20xf32>
}

// CHECK-LABEL: @reversal_is_not_cut
//   CHECK-NOT: step (8)
//       CHECK: linalg.generic {{.*}} ins(%{{.*}} : tensor<64xf32>)
func.func @reversal_is_not_cut(%x: !v, %out: !v) -> !v {
  %reversed = linalg.generic {indexing_maps = [affine_map<(i) -> (63 - i)>, affine_map<(i) -> (i)>],
                              iterator_types = ["parallel"]} ins(%x : !v) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  return %reversed : !v
}

// CHECK-LABEL: @stencil_of_slices
//       CHECK: scf.forall
//       CHECK:   %[[HALO:.*]] = linalg.exp {{.*}} -> tensor<10xf32>
//   CHECK-DAG:   %[[LEFT:.*]] = tensor.extract_slice %[[HALO]][0] [8] [1]
//   CHECK-DAG:   %[[RIGHT:.*]] = tensor.extract_slice %[[HALO]][2] [8] [1]
//       CHECK:   linalg.sub ins(%[[RIGHT]], %[[LEFT]] :
func.func @stencil_of_slices(%x: tensor<66xf32>, %out: !v) -> !v {
  %exp = linalg.exp ins(%x : tensor<66xf32>) outs(%x : tensor<66xf32>) -> tensor<66xf32>
  %left = tensor.extract_slice %exp[0] [64] [1] : tensor<66xf32> to !v
  %right = tensor.extract_slice %exp[2] [64] [1] : tensor<66xf32> to !v
  %slope = linalg.sub ins(%right, %left : !v, !v) outs(%out : !v) -> !v
  return %slope : !v
}

// CHECK-LABEL: @returned_and_sliced
//       CHECK: %[[BOTH:.*]]:2 = scf.forall
//       CHECK:   %[[EXP:.*]] = linalg.exp {{.*}} -> tensor<8x64xf32>
//       CHECK:   %[[HALF:.*]] = tensor.extract_slice %[[EXP]][0, 32] [8, 32]
//       CHECK:   linalg.abs ins(%[[HALF]] :
//       CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @returned_and_sliced(%x: !m, %out: tensor<64x32xf32>) -> (!m, tensor<64x32xf32>) {
  %exp = linalg.exp ins(%x : !m) outs(%x : !m) -> !m
  %half = tensor.extract_slice %exp[0, 32] [64, 32] [1, 1] : !m to tensor<64x32xf32>
  %sizes = linalg.abs ins(%half : tensor<64x32xf32>) outs(%out : tensor<64x32xf32>) -> tensor<64x32xf32>
  return %exp, %sizes : !m, tensor<64x32xf32>
}

// In the shared output, each tile would overwrite the results of the others.
// CHECK-LABEL: @init_that_each_tile_computes_whole
//  CHECK-SAME: (%[[X:[^:]*]]: tensor<64xf32>, %[[OUT:[^:]*]]: tensor<64xf32>,
//       CHECK: scf.forall
//       CHECK:   linalg.generic {{.*}} ins(%[[X]] : tensor<64xf32>) outs(%[[OUT]] :
func.func @init_that_each_tile_computes_whole(%x: !v, %out: !v, %a: !m) -> !v {
  %reversed = linalg.generic {indexing_maps = [affine_map<(i) -> (63 - i)>, affine_map<(i) -> (i)>],
                              iterator_types = ["parallel"]} ins(%x : !v) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  %product = linalg.matvec ins(%a, %x : !m, !v) outs(%reversed : !v) -> !v
  return %product : !v
}

!labelled = tensor<64xf32, "label">

// CHECK-LABEL: @attributes_and_encodings_are_carried_over
//       CHECK: scf.forall
//       CHECK:   linalg.exp {my.producer} {{.*}} -> tensor<8xf32, "label">
//       CHECK:   linalg.sqrt {my.consumer} {{.*}} -> tensor<8xf32, "label">
func.func @attributes_and_encodings_are_carried_over(%x: !labelled) -> !labelled {
  %empty = tensor.empty() : !labelled
  %exp = linalg.exp {my.producer} ins(%x : !labelled) outs(%empty : !labelled) -> !labelled
  %roots = linalg.sqrt {my.consumer} ins(%exp : !labelled) outs(%empty : !labelled) -> !labelled
  return %roots : !labelled
}

// CHECK-LABEL: @unreachable_cycle
//   CHECK-NOT: scf.forall
//       CHECK: linalg.sqrt
func.func @unreachable_cycle(%x: !v) -> !v {
  return %x : !v
^unreachable:
  %exp = linalg.exp ins(%roots : !v) outs(%roots : !v) -> !v
  %roots = linalg.sqrt ins(%exp : !v) outs(%exp : !v) -> !v
  return %roots : !v
}

// CHECK-LABEL: @window_of_no_taps
//       CHECK: scf.forall
//       CHECK:   linalg.generic {{.*}} : tensor<?xf32>, tensor<?xf32>) outs(%{{.*}} : tensor<8xf32>)
func.func @window_of_no_taps(%x: !v, %out: !v) -> !v {
  %none = arith.constant 0 : index
  %taps = tensor.extract_slice %x[0] [%none] [1] : !v to tensor<?xf32>
  %sums = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i + 16 * k)>,
                                           affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>],
                          iterator_types = ["parallel", "reduction"]}
      ins(%x, %taps : !v, tensor<?xf32>) outs(%out : !v) {
  ^bb0(%element: f32, %tap: f32, %total: f32):
    %sum = math.fma %element, %tap, %total : f32
    linalg.yield %sum : f32
  } -> !v
  return %sums : !v
}
