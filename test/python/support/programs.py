"""Small programs to call rightly and wrongly."""

import re


def add(kind: str = "tensor<37x67xf32>", name: str = "@main") -> str:
    """a + b, with `a` as the destination: a compiler that works in place would overwrite it."""
    return f"""func.func {name}(%a: {kind}, %b: {kind}) -> {kind} {{
      %sum = linalg.add ins(%a, %b : {kind}, {kind}) outs(%a : {kind}) -> {kind}
      return %sum : {kind}
    }}\n"""


def constant(name: str, value: int) -> str:
    return f"""func.func {name}() -> tensor<3xi32> {{
      %value = arith.constant dense<{value}> : tensor<3xi32>
      return %value : tensor<3xi32>
    }}\n"""


def elementwise(body: str) -> str:
    """Applies `body`, which computes %r from %x and %y, to two vectors of i32."""
    return f"""!t = tensor<?xi32>
    #id = affine_map<(i) -> (i)>
    func.func @main(%a: !t, %b: !t) -> !t {{
      %zero = arith.constant 0 : i32
      %out = linalg.generic {{indexing_maps = [#id, #id, #id], iterator_types = ["parallel"]}}
          ins(%a, %b : !t, !t) outs(%a : !t) {{
      ^bb0(%x: i32, %y: i32, %unused: i32):
        {body}
        linalg.yield %r : i32
      }} -> !t
      return %out : !t
    }}"""


def repeated(step: list[tuple[str, str, str]], count: int) -> str:
    """`count` rounds of (result, op, operands) from %v = %x; each defines %next, the new %v."""
    lines = []
    for i in range(count):
        for result, op, operands in step:
            line = f"{result} = linalg.{op} ins({operands} : !t, !t) outs(%empty : !t) -> !t"
            line = line.replace("%v", f"%next{i - 1}" if i else "%x")
            lines.append(re.sub(r"%(left|right|next)\b", rf"%\g<1>{i}", line))
    head = "!t = tensor<37x67xf32>\nfunc.func @main(%x: !t, %y: !t) -> !t {"
    tail = f"return %next{count - 1} : !t\n}}"
    return "\n".join([head, "%empty = tensor.empty() : !t", *lines, tail])


def nested(depth: int) -> str:
    store = "linalg.fill ins(%one : f32) outs(%out : memref<3xf32>)\n"
    head = "func.func @main(%go: i1, %out: memref<3xf32>) {\n%one = arith.constant 1.0 : f32\n"
    return head + "scf.if %go {\n" * depth + store + "}\n" * depth + "return\n}"


# (a @ b) @ b, which needs a temporary.
MATMULS = """!t = tensor<?x?xf32>
func.func @main(%a: !t, %b: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : !t
  %n = tensor.dim %b, %c1 : !t
  %empty = tensor.empty(%m, %n) : !t
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %ab = linalg.matmul ins(%a, %b : !t, !t) outs(%zeros : !t) -> !t
  %abb = linalg.matmul ins(%ab, %b : !t, !t) outs(%zeros : !t) -> !t
  return %abb : !t
}"""

# out = (a + a) + b, through a temporary; `a` is not read once `out` is being written.
BUFFERS = """!m = memref<389x521xf32>
func.func @main(%a: !m, %b: !m, %out: !m) {
  %twice = memref.alloc() : !m
  linalg.add ins(%a, %a : !m, !m) outs(%twice : !m)
  linalg.add ins(%twice, %b : !m, !m) outs(%out : !m)
  memref.dealloc %twice : !m
  return
}"""

# A rows x columns matrix of `value`.
FULL = """!t = tensor<?x?xi32>
func.func @main(%rows: index, %columns: index, %value: i32) -> !t {
  %empty = tensor.empty(%rows, %columns) : !t
  %full = linalg.fill ins(%value : i32) outs(%empty : !t) -> !t
  return %full : !t
}"""

# Takes time in proportion to its argument.
SPIN = """func.func @main(%rounds: index) -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %seven = arith.constant 7 : i64
  %odd = arith.constant 6364136223846793005 : i64
  %last = scf.for %i = %c0 to %rounds step %c1 iter_args(%state = %odd) -> i64 {
    %high = arith.shrui %state, %seven : i64
    %mixed = arith.xori %state, %high : i64
    %next = arith.muli %mixed, %odd : i64
    scf.yield %next : i64
  }
  return %last : i64
}"""
