"""Each pass, alone, keeps the meaning of generated programs. `fuzz_passes.py` tries many more."""

import re
from pathlib import Path

import numpy as np
import pytest
from mlir import ir
from support import pass_checks, pass_oracle
from support.pass_checks import BATCH, FAMILIES, PASSES

PASSES_TD = Path(__file__).parents[2] / "cpp" / "include" / "linfuse" / "Passes.td"


def test_every_pass_is_checked():
    assert set(re.findall(r'Pass<"(linfuse-[\w-]+)"', PASSES_TD.read_text())) == set(PASSES)


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_programs(family):
    names = [name for name in PASSES if family in PASSES[name]]
    firsts = range(0, 3 * BATCH, BATCH)
    changed = [pass_checks.check(family, range(first, first + BATCH), names) for first in firsts]
    for name in names:
        least = 1.5 * BATCH if PASSES[name][0] == family else 1
        assert sum(each[name] for each in changed) >= least, f"{name} changes too few programs"


@pytest.mark.parametrize(
    ("ending", "faults"),
    [
        ("FREE", []),
        ("", ["leaks"]),
        ("FREE FREE", ["frees what is not allocated"]),
        ("FREE memref.store %x, %m[%c0] : memref<4xi32>", ["writes after a free"]),
        ("memref.store %x, %m[%c4] : memref<4xi32> FREE", ["writes outside an allocation"]),
    ],
)
def test_the_heap_sees_misuse(ending, faults):
    text = f"""func.func @main(%a: memref<i32>) attributes {{llvm.emit_c_interface}} {{
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %x = memref.load %a[] : memref<i32>
      %m = memref.alloc() : memref<4xi32>
      memref.store %x, %m[%c0] : memref<4xi32>
      {ending.replace("FREE", "memref.dealloc %m : memref<4xi32>")}
      return
    }}"""
    with ir.Context():
        machine = pass_oracle.Machine(ir.Module.parse(text))
        assert machine.call("main", [np.array(1, np.int32)])[1] == faults


def test_tile_of_a_strided_view_that_drops_dimensions_can_be_lowered():
    row = "memref<4xi32, strided<[4], offset: 33>>"
    text = f"""!cube = memref<4x4x4xi32>
    func.func @main(%x: !cube {{llvm.noalias}}, %y: memref<4xi32> {{llvm.noalias}})
        attributes {{llvm.emit_c_interface}} {{
      %t = memref.alloc() : !cube
      linalg.add ins(%x, %x : !cube, !cube) outs(%t : !cube)
      %row = memref.subview %t[2, 0, 1] [1, 4, 1] [2, 1, 1] : !cube to {row}
      linalg.mul ins(%row, %row : {row}, {row}) outs(%y : memref<4xi32>)
      return
    }}"""
    x = np.arange(64, dtype=np.int32).reshape(4, 4, 4)
    with ir.Context():
        module = ir.Module.parse(text)
        pass_oracle.run_passes(module, "linfuse-fuse-buffers{tile-sizes=1}")
        assert "memref.alloc() : memref<1x1x1xi32>" in str(module)
        (_, y), _ = pass_oracle.Machine(module).call("main", [x, np.zeros(4, np.int32)])
    assert y.tolist() == ((2 * x[2, :, 1]) ** 2).tolist()
