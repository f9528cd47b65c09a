// Each function comes out as it went in.
// RUN: %opt %s -o %t
// RUN: %opt %s -p 'builtin.module(linfuse-fuse-buffers{remarks})' --verify-diagnostics | diff - %t

!m = memref<64xf32>
!tile = memref<8xf32, strided<[1], offset: ?>>
#id = affine_map<(i) -> (i)>

func.func private @unknown(!m)

func.func @input_overwritten(
    %x: !m {llvm.noalias}, %y: !m {llvm.noalias}, %value: f32, %at: index) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{not fused: an op between them overwrites the producer's input}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  // expected-note @below {{the op in the way}}
  memref.store %value, %x[%at] : !m
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @input_passed_to_a_call(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{an op between them overwrites the producer's input}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  // expected-note @below {{the op in the way}}
  func.call @unknown(%x) : (!m) -> ()
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @input_may_be_selected(
    %x: !m {llvm.noalias}, %y: !m {llvm.noalias}, %z: !m {llvm.noalias}, %which: i1, %value: f32, %at: index) {
  %tmp = memref.alloc() : !m
  %either = arith.select %which, %x, %z : !m
  // expected-remark @below {{an op between them overwrites the producer's input}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  // expected-note @below {{the op in the way}}
  memref.store %value, %either[%at] : !m
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @input_freed(%y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  %x = memref.alloc() : !m
  // expected-remark @below {{an op between them frees a buffer of the producer}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  // expected-note @below {{the op in the way}}
  memref.dealloc %x : !m
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @output_read_between(
    %x: !m {llvm.noalias}, %tmp: !m {llvm.noalias}, %y: !m {llvm.noalias}, %z: !m {llvm.noalias}) {
  // expected-remark @below {{an op between them reads the producer's output}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  // expected-note @below {{the op in the way}}
  memref.copy %tmp, %z : !m to !m
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @other_output_written_between(
    %x: !m {llvm.noalias}, %tmp: !m {llvm.noalias}, %y: !m {llvm.noalias}, %value: f32, %at: index) {
  // expected-remark @below {{an op between them writes the producer's output}}
  linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      outs(%tmp, %x : !m, !m) {
  ^bb0(%first: f32, %second: f32):
    linalg.yield %value, %value : f32, f32
  }
  // expected-note @below {{the op in the way}}
  memref.store %value, %x[%at] : !m
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @accumulates_into_overlapping_tiles(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the producer accumulates, and the tiles do not cover its output exactly once}}
  linalg.add ins(%x, %tmp : !m, !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (56) step (4) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @visible_output_covered_in_part(
    %x: !m {llvm.noalias}, %tmp: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  // expected-remark @below {{the producer's output is needed elsewhere, and the tiles do not cover it exactly once}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (32) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @consumer_overwrites_input(%x: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the consumer overwrites the producer's input}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (56) step (4) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %x[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @under_control_flow(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}, %go: i1) {
  %tmp = memref.alloc() : !m
  scf.if %go {
    // expected-remark @below {{the producer is under control flow of its own}}
    linalg.exp ins(%x : !m) outs(%tmp : !m)
  }
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @in_place_with_a_shift(%y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  %low = memref.subview %tmp[0] [63] [1] : !m to memref<63xf32, strided<[1]>>
  %high = memref.subview %tmp[1] [63] [1] : !m to memref<63xf32, strided<[1], offset: 1>>
  // expected-remark @below {{the producer runs in order, since its output may overlap another buffer that it uses}}
  linalg.exp ins(%low : memref<63xf32, strided<[1]>>)
      outs(%high : memref<63xf32, strided<[1], offset: 1>>)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @body_stores(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}, %value: f32, %at: index) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the producer runs in order, since its body may write to memory}}
  linalg.generic {indexing_maps = [#id], iterator_types = ["parallel"]} outs(%tmp : !m) {
  ^bb0(%old: f32):
    memref.store %value, %x[%at] : !m
    linalg.yield %value : f32
  }
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @output_repeats_an_element(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  %same = memref.reinterpret_cast %tmp to offset: [0], sizes: [8, 8], strides: [1, 1]
      : !m to memref<8x8xf32, strided<[1, 1]>>
  %square = memref.expand_shape %x [[0, 1]] output_shape [8, 8] : !m into memref<8x8xf32>
  // expected-remark @below {{the producer runs in order, since its output's layout may repeat an element}}
  linalg.exp ins(%square : memref<8x8xf32>) outs(%same : memref<8x8xf32, strided<[1, 1]>>)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @written_in_another_shape(%x: memref<8x8xf32> {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  %square = memref.expand_shape %tmp [[0, 1]] output_shape [8, 8] : !m into memref<8x8xf32>
  // expected-remark @below {{the consumer does not read a plain part of what the producer writes}}
  linalg.exp ins(%x : memref<8x8xf32>) outs(%square : memref<8x8xf32>)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @reversal(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the producer's indexing maps do not allow that tile}}
  linalg.generic {indexing_maps = [affine_map<(i) -> (63 - i)>, #id], iterator_types = ["parallel"]}
      ins(%x : !m) outs(%tmp : !m) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  }
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @every_tile_reads_everything(
    %x: !m {llvm.noalias}, %a: memref<64x64xf32> {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{every tile of the consumer may read all of the output}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %rows = memref.subview %a[%i, 0] [8, 64] [1, 1]
        : memref<64x64xf32> to memref<8x64xf32, strided<[64, 1], offset: ?>>
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.matvec ins(%rows, %tmp : memref<8x64xf32, strided<[64, 1], offset: ?>>, !m)
        outs(%to : !tile)
  }
  return
}

func.func @tile_reads_the_other_output(
    %x: !m {llvm.noalias}, %tmp: !m {llvm.noalias}, %y: !m {llvm.noalias}, %value: f32, %at: index) {
  // expected-remark @below {{a tile of the consumer touches what another tile of the producer writes}}
  linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      outs(%tmp, %x : !m, !m) {
  ^bb0(%first: f32, %second: f32):
    linalg.yield %value, %value : f32, f32
  }
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the op in the way}}
    memref.store %value, %x[%at] : !m
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @arguments_may_alias(%x: !m, %y: !m) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{overwrites the producer's input, as arguments without llvm.noalias may alias}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

memref.global "private" @state : !m

func.func @argument_may_be_a_global(%y: !m) {
  %tmp = memref.alloc() : !m
  %x = memref.get_global @state : !m
  // expected-remark @below {{the consumer overwrites the producer's input}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @consumer_may_be_in_place(%x: !m, %y: !m) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{not fused: the consumer runs in order, since its output may overlap}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  // expected-remark @below {{not tiled: it runs in order, since its output may overlap}}
  // expected-note @below {{the consumer}}
  linalg.add {linfuse.tile_sizes = array<i64: 8>} ins(%tmp, %x : !m, !m) outs(%y : !m)
  return
}

!permuted = memref<64xf32, affine_map<(i) -> (i floordiv 8, i mod 8)>>

func.func @layout_is_not_strided(%x: !permuted, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the producer stays whole, since an operand's layout is not strided}}
  linalg.exp ins(%x : !permuted) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @size_of_zero(%x: memref<8x0xf32>, %y: memref<8x0xf32> {llvm.noalias}) {
  // expected-remark @below {{not tiled: it stays whole, since an operand has a size of 0}}
  linalg.exp {linfuse.tile_sizes = array<i64: 2, 0>}
      ins(%x : memref<8x0xf32>) outs(%y : memref<8x0xf32>)
  return
}

func.func @other_group(%x: !m, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the schedule does not put them in one group}}
  linalg.exp {linfuse.group = 1} ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

func.func @no_tiles(%x: !m, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the schedule gives the consumer no tiles}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  // expected-note @below {{the consumer}}
  linalg.sqrt ins(%tmp : !m) outs(%y : !m)
  return
}

func.func @consumer_under_control_flow(%x: !m, %y: !m {llvm.noalias}, %go: i1) {
  %tmp = memref.alloc() : !m
  // expected-remark @below {{the consumer is under control flow of its own}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.if %go {
    // expected-note @below {{the consumer}}
    linalg.sqrt ins(%tmp : !m) outs(%y : !m)
  }
  return
}

// A tile for the last trip would read past the end of %x.
func.func @condition_keeps_within_bounds(%x: !m, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  %end = arith.constant 64 : index
  // expected-remark @below {{every tile of the consumer may read all of the output}}
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (72) step (8) {
    %inside = arith.cmpi ult, %i, %end : index
    scf.if %inside {
      %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
      %to = memref.subview %y[%i] [8] [1] : !m to !tile
      // expected-note @below {{the consumer}}
      linalg.sqrt ins(%from : !tile) outs(%to : !tile)
    }
  }
  return
}

!column = memref<?x1xf32, strided<[2, 2], offset: 1>>

func.func @dynamic_view_drops_a_unit_size(%x: memref<64x2x1xf32>, %rows: index) {
  %column = memref.subview %x[0, 1, 0] [%rows, 1, 1] [1, 1, 2] : memref<64x2x1xf32> to !column
  // expected-remark @below {{an operand is a strided subview that drops one of its unit sizes}}
  linalg.exp {linfuse.tile_sizes = array<i64: 8, 0>} ins(%column : !column) outs(%column : !column)
  return
}
