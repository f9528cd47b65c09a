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
