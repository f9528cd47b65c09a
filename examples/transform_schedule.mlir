// Upstream's matchers choose the functions that hold a contraction, and linfuse fuses those.
//
//   linfuse opt examples/transform_schedule.mlir -p 'builtin.module(transform-interpreter)'

!m = tensor<128x128xf32>
!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  func.func @layer(%x: !m, %w: !m, %bias: !m) -> !m {
    %empty = tensor.empty() : !m
    %dense = linalg.matmul ins(%x, %w : !m, !m) outs(%bias : !m) -> !m
    %squared = linalg.square ins(%dense : !m) outs(%empty : !m) -> !m
    %bounded = linalg.tanh ins(%squared : !m) outs(%empty : !m) -> !m
    return %bounded : !m
  }

  transform.named_sequence @contraction(%candidate: !op {transform.readonly}) -> !op {
    %found = transform.match.structured %candidate : (!op) -> !op {
    ^bb0(%op: !op):
      transform.match.structured.body %op {contraction = ["arith.mulf", "arith.addf"]} : !op
      transform.match.structured.yield %op : !op
    }
    transform.yield %found : !op
  }

  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %found = transform.collect_matching @contraction in %root : (!op) -> !op
    %functions = transform.get_parent_op %found {op_name = "func.func", deduplicate} : (!op) -> !op
    %merged = transform.linfuse.fuse_elementwise %functions : (!op) -> !op
    %tiled = transform.linfuse.tile_and_fuse %merged tile_sizes [32, 64] : (!op) -> !op
    transform.yield
  }
}
