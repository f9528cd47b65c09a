// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-plan-microkernels)' | FileCheck %s

!m = memref<96x96xf32>
#each = affine_map<(i, j) -> (i, j)>
#map = {indexing_maps = [#each], iterator_types = ["parallel", "parallel"]}
module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK-LABEL: @gemm
// CHECK: linfuse.plan = {{.*}}register_block = array<i64: {{[2-9]}}, {{16|24}}, {{.*}}vector_loop = 1
func.func @gemm(%a: !m, %b: !m, %c: !m) {
  linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m)
  return
}

// CHECK-LABEL: @given_part_stays
// CHECK: linfuse.plan = {{.*}}register_block = {{.*}}vector_loop = 0
func.func @given_part_stays(%x: !m) {
  linalg.generic #map outs(%x : !m) attrs = {linfuse.plan = {vector_loop = 0}} {
  ^bb0(%a: f32):
    %e = math.exp %a : f32
    linalg.yield %e : f32
  }
  return
}

// CHECK-LABEL: @in_order
// CHECK-NOT: linfuse.plan
func.func @in_order(%x: !m) {
  linalg.generic #map outs(%x : !m) {
  ^bb0(%a: f32):
    vector.print %a : f32
    linalg.yield %a : f32
  }
  return
}
}
