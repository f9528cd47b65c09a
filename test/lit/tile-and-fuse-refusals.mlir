// RUN: %opt %s -p 'builtin.module(func.func(linfuse-tile-and-fuse{tile-sizes=8 remarks}))' \
// RUN:   --split-input-file --verify-diagnostics | FileCheck %s

!v = tensor<64xf32>
!m = tensor<64x64xf32>
#id = affine_map<(i) -> (i)>

// CHECK-LABEL: @needed_earlier
//       CHECK: scf.forall
//       CHECK:   linalg.exp
//       CHECK: scf.forall.in_parallel
//       CHECK: scf.forall (
//       CHECK:   linalg.sqrt
func.func @needed_earlier(%x: !v, %at: index) -> (f32, !v) {
  // expected-remark @below {{not fused: another op needs the whole result earlier}}
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  // expected-note @below {{the op in the way}}
  %element = tensor.extract %exp[%at] : !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%exp : !v) outs(%x : !v) -> !v
  return %element, %roots : f32, !v
}

// CHECK-LABEL: @stores
//  CHECK-NEXT: linalg.generic
//       CHECK: scf.forall
//   CHECK-NOT:   linalg.generic
//       CHECK:   linalg.sqrt
func.func @stores(%x: !v, %last: memref<f32>) -> !v {
  // expected-remark @below {{not fused: the producer runs in order, since its body accesses memory}}
  // expected-remark @below {{not tiled: its body accesses memory}}
  %copy = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel"]} outs(%x : !v) {
  ^bb0(%element: f32):
    memref.store %element, %last[] : memref<f32>
    linalg.yield %element : f32
  } -> !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%copy : !v) outs(%x : !v) -> !v
  return %roots : !v
}

// CHECK-LABEL: @halo_escapes
//       CHECK: scf.forall
//       CHECK:   linalg.exp
//       CHECK: scf.forall.in_parallel
//       CHECK: scf.forall (
//       CHECK:   linalg.conv_1d
func.func @halo_escapes(%x: tensor<66xf32>, %taps: tensor<3xf32>, %zeros: !v) -> (tensor<66xf32>, !v) {
  // expected-remark @below {{a result that is used afterwards would be computed by several tiles}}
  %exp = linalg.exp ins(%x : tensor<66xf32>) outs(%x : tensor<66xf32>) -> tensor<66xf32>
  // expected-note @below {{the consumer}}
  %smooth = linalg.conv_1d ins(%exp, %taps : tensor<66xf32>, tensor<3xf32>) outs(%zeros : !v) -> !v
  return %exp, %smooth : tensor<66xf32>, !v
}

// CHECK-LABEL: @consumer_reduces_the_tiled_loop
//       CHECK: scf.forall
//       CHECK:   linalg.exp
//       CHECK: scf.forall.in_parallel
//       CHECK: scf.forall (
//       CHECK:   linalg.reduce
func.func @consumer_reduces_the_tiled_loop(%x: !m, %zeros: !v) -> !v {
  // expected-note @below {{the consumer}}
  %exp = linalg.exp {linfuse.group = 0, linfuse.tile_sizes = array<i64: 8, 0>}
      ins(%x : !m) outs(%x : !m) -> !m
  // expected-remark @below {{the tiles would cut through a reduction}}
  %sums = linalg.reduce { arith.addf } ins(%exp : !m) outs(%zeros : !v) dimensions = [0]
      {linfuse.group = 0}
  return %sums : !v
}

// CHECK-LABEL: @reversed_result_escapes
//       CHECK: scf.forall
//       CHECK:   linalg.generic
//       CHECK: scf.forall.in_parallel
//       CHECK: scf.forall (
//       CHECK:   linalg.sqrt
func.func @reversed_result_escapes(%x: !v) -> (!v, !v) {
  // expected-remark @below {{an indexing map does not increase with the tiled loop}}
  %reversed = linalg.generic {indexing_maps = [affine_map<(i) -> (63 - i)>, #id],
                              iterator_types = ["parallel"]} ins(%x : !v) outs(%x : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%reversed : !v) outs(%x : !v) -> !v
  return %reversed, %roots : !v, !v
}

// CHECK-LABEL: @consumer_writes_a_diagonal
//       CHECK: scf.forall
//       CHECK:   linalg.exp
//       CHECK: scf.forall.in_parallel
//       CHECK: scf.forall (
//       CHECK:   linalg.generic
func.func @consumer_writes_a_diagonal(%x: !v, %out: !m) -> !m {
  // expected-note @below {{the consumer}}
  %exp = linalg.exp {linfuse.group = 0, linfuse.tile_sizes = array<i64: 8>}
      ins(%x : !v) outs(%x : !v) -> !v
  // expected-remark @below {{the tiles would not each write a block of their own}}
  %diagonal = linalg.generic {indexing_maps = [#id, affine_map<(i) -> (i, i)>],
                              iterator_types = ["parallel"]}
      ins(%exp : !v) outs(%out : !m) attrs = {linfuse.group = 0} {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !m
  return %diagonal : !m
}

// CHECK-LABEL: @tile_within_a_panel
//       CHECK: scf.forall
//       CHECK:   linalg.generic
//       CHECK: scf.forall.in_parallel
//       CHECK: scf.forall (
//       CHECK:   linalg.sqrt
func.func @tile_within_a_panel(%packed: tensor<4x16xf32>, %out: !v) -> !v {
  // expected-remark @below {{a tile would start within a panel of a packed operand}}
  %flat = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 16, i mod 16)>, #id],
                          iterator_types = ["parallel"]}
      ins(%packed : tensor<4x16xf32>) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%flat : !v) outs(%out : !v) -> !v
  return %roots : !v
}

// CHECK-LABEL: @size_of_zero
//   CHECK-NOT: scf.
//       CHECK: return
func.func @size_of_zero(%a: tensor<64x0xf32>, %b: tensor<0x64xf32>, %out: !m) -> !m {
  // expected-remark @below {{not tiled: an operand has a size of 0}}
  %product = linalg.matmul {linfuse.tile_sizes = array<i64: 8, 8, 2>}
      ins(%a, %b : tensor<64x0xf32>, tensor<0x64xf32>) outs(%out : !m) -> !m
  return %product : !m
}

// CHECK-LABEL: @schedule_of_its_own
//       CHECK: step (16)
//       CHECK:   linalg.exp
//       CHECK: step (8)
//       CHECK:   linalg.sqrt
func.func @schedule_of_its_own(%x: !v) -> !v {
  // expected-remark @below {{the schedule does not put them in one group}}
  %exp = linalg.exp {linfuse.tile_sizes = array<i64: 16>} ins(%x : !v) outs(%x : !v) -> !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%exp : !v) outs(%x : !v) -> !v
  return %roots : !v
}

// CHECK-LABEL: @through_a_reshape
//       CHECK: linalg.exp
//       CHECK: tensor.collapse_shape
//       CHECK: linalg.sqrt
func.func @through_a_reshape(%x: tensor<8x8xf32>, %out: !v) -> !v {
  // expected-remark @below {{the result goes through a tensor.collapse_shape first}}
  %exp = linalg.exp ins(%x : tensor<8x8xf32>) outs(%x : tensor<8x8xf32>) -> tensor<8x8xf32>
  %flat = tensor.collapse_shape %exp [[0, 1]] : tensor<8x8xf32> into !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%flat : !v) outs(%out : !v) -> !v
  return %roots : !v
}

// -----

func.func @malformed_schedule(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{linfuse.tile_sizes has to be an array<i64> of 1 sizes}}
  %exp = linalg.exp {linfuse.tile_sizes = array<i64: 4, 4>}
      ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %exp : tensor<8xf32>
}
