// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-schedule)' | FileCheck %s

!m = tensor<512x512xf32>
#each = affine_map<(i, j) -> (i, j)>
module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK-LABEL: @epilogue_joins_its_gemm
// CHECK: linfuse.group = [[GROUP:[0-9]+]]
// CHECK: arith.mulf
// CHECK: linfuse.grain = {{.*}} linfuse.group = [[GROUP]] {{.*}} linfuse.tile_sizes
// CHECK: math.exp
func.func @epilogue_joins_its_gemm(%x: !m, %y: !m) -> !m {
  %a = linalg.matmul ins(%x, %x : !m, !m) outs(%y : !m) -> !m
  %r = linalg.exp ins(%a : !m) outs(%y : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @whole_result_is_needed_first
// CHECK: linfuse.group = [[FIRST:[0-9]+]] {{.*}} linfuse.tile_sizes
// CHECK: call
// CHECK-NOT: linfuse.group = [[FIRST]] :
// CHECK: return
func.func @whole_result_is_needed_first(%x: !m, %y: !m) -> !m {
  %a = linalg.matmul ins(%x, %x : !m, !m) outs(%y : !m) -> !m
  call @look(%a) : (!m) -> ()
  %r = linalg.exp ins(%a : !m) outs(%y : !m) -> !m
  return %r : !m
}
func.func private @look(!m)

// CHECK-LABEL: @given_sizes_stay
// CHECK: linfuse.tile_sizes = array<i64: 3, 5>
func.func @given_sizes_stay(%x: !m) -> !m {
  %r = linalg.generic {indexing_maps = [#each], iterator_types = ["parallel", "parallel"]}
      outs(%x : !m) attrs = {linfuse.tile_sizes = array<i64: 3, 5>} {
  ^bb0(%a: f32):
    %e = math.exp %a : f32
    linalg.yield %e : f32
  } -> !m
  return %r : !m
}
}
