// RUN: %opt %s -p 'builtin.module(func.func(linfuse-tile-and-fuse{tile-sizes=8 remarks}))' \
// RUN:   --split-input-file --verify-diagnostics=only-expected -o /dev/null

!v = tensor<64xf32>
!m = tensor<64x64xf32>
#id = affine_map<(i) -> (i)>

func.func @needed_earlier(%x: !v, %at: index) -> (f32, !v) {
  // expected-remark @below {{not fused: another op needs the whole result earlier}}
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  // expected-note @below {{the op in the way}}
  %element = tensor.extract %exp[%at] : !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%exp : !v) outs(%x : !v) -> !v
  return %element, %roots : f32, !v
}

func.func @stores(%x: !v, %last: memref<f32>) -> !v {
  // expected-remark @below {{the body of an op accesses memory}}
  %copy = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel"]} outs(%x : !v) {
  ^bb0(%element: f32):
    memref.store %element, %last[] : memref<f32>
    linalg.yield %element : f32
  } -> !v
  %roots = linalg.sqrt ins(%copy : !v) outs(%x : !v) -> !v
  return %roots : !v
}

func.func @halo_escapes(%x: tensor<66xf32>, %taps: tensor<3xf32>, %zeros: !v) -> (tensor<66xf32>, !v) {
  // expected-remark @below {{a result that is used afterwards would be computed by several tiles}}
  %exp = linalg.exp ins(%x : tensor<66xf32>) outs(%x : tensor<66xf32>) -> tensor<66xf32>
  %smooth = linalg.conv_1d ins(%exp, %taps : tensor<66xf32>, tensor<3xf32>) outs(%zeros : !v) -> !v
  return %exp, %smooth : tensor<66xf32>, !v
}

func.func @consumer_reduces_the_tiled_loop(%x: !m, %zeros: !v) -> !v {
  %exp = linalg.exp {linfuse.group = 0, linfuse.tile_sizes = array<i64: 8, 0>}
      ins(%x : !m) outs(%x : !m) -> !m
  // expected-remark @below {{the tiles would cut through a reduction}}
  %sums = linalg.reduce { arith.addf } ins(%exp : !m) outs(%zeros : !v) dimensions = [0]
      {linfuse.group = 0}
  return %sums : !v
}

func.func @reversed_result_escapes(%x: !v) -> (!v, !v) {
  // expected-remark @below {{an indexing map does not increase with the tiled loop}}
  %reversed = linalg.generic {indexing_maps = [affine_map<(i) -> (63 - i)>, #id],
                              iterator_types = ["parallel"]} ins(%x : !v) outs(%x : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  %roots = linalg.sqrt ins(%reversed : !v) outs(%x : !v) -> !v
  return %reversed, %roots : !v, !v
}

func.func @consumer_writes_a_diagonal(%x: !v, %out: !m) -> !m {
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

func.func @tile_within_a_panel(%packed: tensor<4x16xf32>, %out: !v) -> !v {
  // expected-remark @below {{a tile would start within a panel of a packed operand}}
  %flat = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 16, i mod 16)>, #id],
                          iterator_types = ["parallel"]}
      ins(%packed : tensor<4x16xf32>) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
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
