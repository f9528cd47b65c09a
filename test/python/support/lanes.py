"""Programs whose vectors are partial, or come from a table."""

import numpy as np

DTYPES = {
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
}
ROW_SUMS = """func.func @main(%a: tensor<3x?xf32>, %b: tensor<3xf32>) -> tensor<3xf32> {
  %r = linalg.reduce { arith.addf } ins(%a : tensor<3x?xf32>) outs(%b : tensor<3xf32>)
    dimensions = [1]
  return %r : tensor<3xf32>
}"""


def doubling(element: str) -> str:
    return f"""!row = memref<?x{element}>
    func.func @main(%a: !row) {{
      linalg.add ins(%a, %a : !row, !row) outs(%a : !row)
      return
    }}"""


def lookup(element: str, entries: int) -> str:
    return f"""!table = tensor<{entries}x{element}>
    !found = tensor<101x{element}>
    func.func @main(%table: !table, %indices: tensor<101xi8>) -> !found {{
      %empty = tensor.empty() : !found
      %r = linalg.map ins(%indices : tensor<101xi8>) outs(%empty : !found)
          (%byte: i8, %unread: {element}) {{
        %index = arith.index_cast %byte : i8 to index
        %entry = tensor.extract %table[%index] : !table
        linalg.yield %entry : {element}
      }}
      return %r : !found
    }}"""
