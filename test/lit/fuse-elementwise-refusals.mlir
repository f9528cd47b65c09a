// Each function comes out as it went in.
// RUN: %opt %s -o %t
// RUN: %opt %s -p 'builtin.module(linfuse-fuse-elementwise{remarks})' --verify-diagnostics | diff - %t

!v = tensor<8xf32>
!m = tensor<8x8xf32>
#id = affine_map<(i) -> (i)>
#unary = {indexing_maps = [#id, #id], iterator_types = ["parallel"]}

func.func @reduction(%x: !m, %out: !v) -> !v {
  // expected-remark @below {{not fused: the producer is a reduction}}
  %sums = linalg.reduce { arith.addf } ins(%x : !m) outs(%out : !v) dimensions = [1]
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%sums : !v) outs(%out : !v) -> !v
  return %roots : !v
}

func.func @writes_a_diagonal(%x: !v, %out: !m) -> !m {
  // expected-remark @below {{the producer does not write each element exactly once}}
  %diagonal = linalg.generic {indexing_maps = [#id, affine_map<(i) -> (i, i)>],
                              iterator_types = ["parallel"]} ins(%x : !v) outs(%out : !m) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !m
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%diagonal : !m) outs(%out : !m) -> !m
  return %roots : !m
}

func.func @stores(%x: !v, %out: !v, %last: memref<f32>) -> !v {
  // expected-remark @below {{the producer's body accesses memory}}
  %copy = linalg.generic #unary ins(%x : !v) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    memref.store %element, %last[] : memref<f32>
    linalg.yield %element : f32
  } -> !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%copy : !v) outs(%out : !v) -> !v
  return %roots : !v
}

func.func @kept(%x: !v, %out: !v) -> !v {
  // expected-remark @below {{the producer is marked to stay an op of its own}}
  %exp = linalg.exp {linfuse.keep} ins(%x : !v) outs(%out : !v) -> !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%exp : !v) outs(%out : !v) -> !v
  return %roots : !v
}

func.func @costly_under_a_broadcast(%x: !v, %out: !v, %wide: !m) -> !m {
  // expected-remark @below {{the producer is too costly to compute more than once}}
  %exp = linalg.exp ins(%x : !v) outs(%out : !v) -> !v
  // expected-note @below {{the consumer}}
  %rows = linalg.broadcast ins(%exp : !v) outs(%wide : !m) dimensions = [0]
  return %rows : !m
}

func.func @operand_of_a_contraction(%x: !m, %out: !m) -> !m {
  // expected-remark @below {{a reduction would compute each element many times}}
  %negated = linalg.negf ins(%x : !m) outs(%out : !m) -> !m
  // expected-note @below {{the consumer}}
  %product = linalg.matmul ins(%negated, %x : !m, !m) outs(%out : !m) -> !m
  return %product : !m
}

func.func @used_earlier(%x: !v, %out: !v, %at: index) -> (f32, !v) {
  // expected-remark @below {{other ops use the producer's result too}}
  %exp = linalg.exp ins(%x : !v) outs(%out : !v) -> !v
  %element = tensor.extract %exp[%at] : !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%exp : !v) outs(%out : !v) -> !v
  return %element, %roots : f32, !v
}

func.func @asserts(%x: tensor<8xi1>, %out: tensor<8xi1>, %half: tensor<4xi1>) -> tensor<4xi1> {
  // expected-remark @below {{the producer asserts, and only part of it is read}}
  %checked = linalg.generic #unary ins(%x : tensor<8xi1>) outs(%out : tensor<8xi1>) {
  ^bb0(%holds: i1, %old: i1):
    cf.assert %holds, "false"
    linalg.yield %holds : i1
  } -> tensor<8xi1>
  // expected-note @below {{the consumer}}
  %even = linalg.generic {indexing_maps = [affine_map<(i) -> (2 * i)>, #id],
                          iterator_types = ["parallel"]}
      ins(%checked : tensor<8xi1>) outs(%half : tensor<4xi1>) {
  ^bb0(%element: i1, %old: i1):
    linalg.yield %element : i1
  } -> tensor<4xi1>
  return %even : tensor<4xi1>
}

func.func @large_body(%x: !v, %out: !v) -> !v {
  // expected-remark @below {{the consumer's body has grown as large as it may}}
  %first = linalg.exp ins(%x : !v) outs(%out : !v) -> !v
  // expected-note @below {{the consumer}}
  %many = linalg.generic #unary ins(%first : !v) outs(%out : !v) {
  ^bb0(%0: f32, %old: f32):
    %1 = math.sin %0 : f32  %2 = math.sin %1 : f32  %3 = math.sin %2 : f32  %4 = math.sin %3 : f32
    %5 = math.sin %4 : f32  %6 = math.sin %5 : f32  %7 = math.sin %6 : f32  %8 = math.sin %7 : f32
    %9 = math.sin %8 : f32  %10 = math.sin %9 : f32  %11 = math.sin %10 : f32  %12 = math.sin %11 : f32
    %13 = math.sin %12 : f32  %14 = math.sin %13 : f32  %15 = math.sin %14 : f32  %16 = math.sin %15 : f32
    %17 = math.sin %16 : f32  %18 = math.sin %17 : f32  %19 = math.sin %18 : f32  %20 = math.sin %19 : f32
    %21 = math.sin %20 : f32  %22 = math.sin %21 : f32  %23 = math.sin %22 : f32  %24 = math.sin %23 : f32
    %25 = math.sin %24 : f32  %26 = math.sin %25 : f32  %27 = math.sin %26 : f32  %28 = math.sin %27 : f32
    %29 = math.sin %28 : f32  %30 = math.sin %29 : f32  %31 = math.sin %30 : f32  %32 = math.sin %31 : f32
    linalg.yield %32 : f32
  } -> !v
  return %many : !v
}

func.func @maps_cancel(%x: tensor<?xf32>, %long: tensor<?xf32>, %out: tensor<?xf32>) -> tensor<?xf32> {
  // expected-remark @below {{the maps cancel, so an operand that is read in part would give a loop its size}}
  %twice = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 2)>, #id],
                           iterator_types = ["parallel"]}
      ins(%x : tensor<?xf32>) outs(%long : tensor<?xf32>) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> tensor<?xf32>
  // expected-note @below {{the consumer}}
  %even = linalg.generic {indexing_maps = [affine_map<(i) -> (2 * i)>, #id],
                          iterator_types = ["parallel"]}
      ins(%twice : tensor<?xf32>) outs(%out : tensor<?xf32>) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> tensor<?xf32>
  return %even : tensor<?xf32>
}

#reversed = {indexing_maps = [affine_map<(i) -> (7 - i)>, #id], iterator_types = ["parallel"]}

func.func @reversals_cancel(%x: !v, %out: !v, %half: tensor<4xf32>) -> tensor<4xf32> {
  // expected-remark @below {{the maps cancel}}
  %back = linalg.generic #reversed ins(%x : !v) outs(%out : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  // expected-note @below {{the consumer}}
  %forth = linalg.generic #reversed ins(%back : !v) outs(%half : tensor<4xf32>) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> tensor<4xf32>
  return %forth : tensor<4xf32>
}

func.func @library_call(%x: !v) -> !v {
  // expected-remark @below {{the consumer stands for a library call}}
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  // expected-note @below {{the consumer}}
  %copy = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"],
                          library_call = "copy"} ins(%exp : !v) outs(%x : !v) {
  ^bb0(%element: f32, %old: f32):
    linalg.yield %element : f32
  } -> !v
  return %copy : !v
}

func.func @init(%x: !m, %zero: f32) -> !m {
  // expected-remark @below {{the result is the consumer's init}}
  %zeros = linalg.fill ins(%zero : f32) outs(%x : !m) -> !m
  // expected-note @below {{the consumer}}
  %product = linalg.matmul ins(%x, %x : !m, !m) outs(%zeros : !m) -> !m
  return %product : !m
}

func.func @under_control_flow(%x: !v, %go: i1) -> !v {
  // expected-remark @below {{the consumer is under control flow of its own}}
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  %either = scf.if %go -> !v {
    // expected-note @below {{the consumer}}
    %roots = linalg.sqrt ins(%exp : !v) outs(%x : !v) -> !v
    scf.yield %roots : !v
  } else {
    scf.yield %x : !v
  }
  return %either : !v
}

func.func @through_a_slice(%x: !m, %out: !v) -> !v {
  // expected-remark @below {{the result goes through a tensor.extract_slice first}}
  %exp = linalg.exp ins(%x : !m) outs(%x : !m) -> !m
  %row = tensor.extract_slice %exp[1, 0] [1, 8] [1, 1] : !m to !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%row : !v) outs(%out : !v) -> !v
  return %roots : !v
}

func.func @gathered(%x: !v, %places: tensor<8xindex>) -> !v {
  // expected-remark @below {{the consumer reads it at positions that its body computes}}
  %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  // expected-note @below {{the consumer}}
  %picked = linalg.generic #unary ins(%places : tensor<8xindex>) outs(%x : !v) {
  ^bb0(%place: index, %old: f32):
    %element = tensor.extract %exp[%place] : !v
    linalg.yield %element : f32
  } -> !v
  return %picked : !v
}

!sparse = tensor<8xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>>

func.func @sparse(%x: !sparse, %out: !v) -> !v {
  // expected-remark @below {{the producer stays as it is, since an operand's encoding has rules of its own}}
  %negated = linalg.negf ins(%x : !sparse) outs(%out : !v) -> !v
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%negated : !v) outs(%out : !v) -> !v
  return %roots : !v
}

func.func @sizes_disagree(%x: tensor<4xf32>, %any: tensor<?xf32>, %out: !v) -> !v {
  // expected-remark @below {{the two give a loop different sizes}}
  %exp = linalg.exp ins(%x : tensor<4xf32>) outs(%any : tensor<?xf32>) -> tensor<?xf32>
  // expected-note @below {{the consumer}}
  %roots = linalg.sqrt ins(%exp : tensor<?xf32>) outs(%out : !v) -> !v
  return %roots : !v
}
