// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-sweep-attention)' | FileCheck %s

!side = tensor<256x16xf32>
!scores = tensor<256x256xf32>
!rows = tensor<256xf32>
#query = affine_map<(i, j, d) -> (i, d)>
#key = affine_map<(i, j, d) -> (j, d)>
#score = affine_map<(i, j, d) -> (i, j)>
#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// The scores exist a block at a time, and the loop over blocks holds both contractions.
// CHECK-LABEL: @swept
// CHECK-NOT: linalg.generic {{.*}}256x256
// CHECK: %[[MIXED:.+]] = scf.forall
// CHECK: scf.for
// CHECK: scf.for
// CHECK: tensor.extract_slice %arg1{{.*}} to tensor<?x16xf32>
// CHECK: math.exp
// CHECK: tensor.extract_slice %arg2{{.*}} to tensor<?x16xf32>
// CHECK: tensor.parallel_insert_slice
// CHECK-NOT: linalg.generic
// CHECK: return %[[MIXED]]
func.func @swept(%q: !side, %k: !side, %v: !side, %sum: !side, %least: !rows) -> !side {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !scores
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !scores) -> !scores
  %s = linalg.matmul indexing_maps = [#query, #key, #score]
      ins(%q, %k : !side, !side) outs(%zeros : !scores) -> !scores
  %peak = linalg.reduce { arith.maximumf } ins(%s : !scores) outs(%least : !rows) dimensions = [1]
  %weights = linalg.generic {indexing_maps = [#each, #row, #each],
      iterator_types = ["parallel", "parallel"]}
      ins(%s, %peak : !scores, !rows) outs(%empty : !scores) {
  ^bb0(%x: f32, %most: f32, %unused: f32):
    %gap = arith.subf %x, %most : f32
    %weight = math.exp %gap : f32
    linalg.yield %weight : f32
  } -> !scores
  %mixed = linalg.matmul ins(%weights, %v : !scores, !side) outs(%sum : !side) -> !side
  return %mixed : !side
}

// CHECK-LABEL: @weights_are_returned
// CHECK-NOT: scf.for
// CHECK: return
func.func @weights_are_returned(%q: !side, %k: !side, %v: !side, %sum: !side, %least: !rows)
    -> (!side, !scores) {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !scores
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !scores) -> !scores
  %s = linalg.matmul indexing_maps = [#query, #key, #score]
      ins(%q, %k : !side, !side) outs(%zeros : !scores) -> !scores
  %peak = linalg.reduce { arith.maximumf } ins(%s : !scores) outs(%least : !rows) dimensions = [1]
  %weights = linalg.generic {indexing_maps = [#each, #row, #each],
      iterator_types = ["parallel", "parallel"]}
      ins(%s, %peak : !scores, !rows) outs(%empty : !scores) {
  ^bb0(%x: f32, %most: f32, %unused: f32):
    %gap = arith.subf %x, %most : f32
    %weight = math.exp %gap : f32
    linalg.yield %weight : f32
  } -> !scores
  %mixed = linalg.matmul ins(%weights, %v : !scores, !side) outs(%sum : !side) -> !side
  return %mixed, %weights : !side, !scores
}
