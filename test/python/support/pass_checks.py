"""Compares each pass, run alone, with upstream's plain lowering of the program that it got."""

import random
import re
from collections import Counter

import linfuse  # noqa: F401  Registers the passes.
import numpy as np
from mlir import ir

from support import pass_oracle
from support.pass_buffers import Buffers, Transfers
from support.pass_control import Structured
from support.pass_tensors import Straight

# Programs share a module, a JIT and the options of the passes in batches of this many seeds.
BATCH = 10

FAMILIES = {
    "straight": Straight,
    "structured": Structured,
    "buffers": Buffers,
    "transfers": Transfers,
}
_ON_TENSORS = ["straight", "structured"]
# The families that each pass gets. It changes most programs of the first.
PASSES = {
    "linfuse-fuse-elementwise": _ON_TENSORS,
    "linfuse-tile-and-fuse": _ON_TENSORS,
    "linfuse-fold-broadcasts": _ON_TENSORS,
    "linfuse-generic-to-category": [*_ON_TENSORS, "buffers"],
    "linfuse-fuse-buffers": ["straight", "buffers"],
    "linfuse-bufferize": [*_ON_TENSORS, "buffers"],
    "linfuse-forward-destinations": ["buffers", "structured"],
    "linfuse-lower-transfers": ["transfers"],
}


def pipeline_for(name, family, seed):
    if name == "linfuse-bufferize":
        return name
    choose = random.Random(seed // BATCH)
    sizes = f"tile-sizes={','.join(map(str, choose.choices([0, 1, 2, 2, 3, 4], k=3)))}"
    limits = ["", "reload-cost=1000 max-repeated-cost=1000", "max-ops=2 max-extra-results=0"]
    options = {
        "linfuse-fuse-elementwise": choose.choices(limits, [2, 2, 1]),
        "linfuse-tile-and-fuse": [sizes],
        "linfuse-fuse-buffers": [sizes] * (family != "buffers" or choose.random() < 0.7),
    }.get(name, [])
    options += ["remarks"] * (name != "linfuse-forward-destinations" and choose.random() < 0.5)
    step = f"{name}{{{' '.join(options).strip()}}}"
    return choose.choice([step, f"func.func({step})"])


def source_for(name, family, programs):
    """One module of all the programs, with the seed in each symbol."""
    texts = (
        re.sub(
            r"(@main\(.*) \{$", r"\1 attributes {llvm.emit_c_interface} {", program.text, flags=re.M
        ).replace("@", f"@p{seed}_")
        for seed, program in programs.items()
    )
    module = ir.Module.parse("\n".join(texts))
    if family in _ON_TENSORS and name in ("linfuse-fuse-buffers", "linfuse-forward-destinations"):
        pass_oracle.bufferize(module)
    return module


def check(family, seeds, names):
    """Raise on a difference. Return how many of the programs each pass changed."""
    programs = {seed: FAMILIES[family](seed) for seed in seeds}
    changed = Counter()
    with ir.Context() as context:
        context.enable_multithreading(False)
        context.attach_diagnostic_handler(lambda d: d.severity == ir.DiagnosticSeverity.REMARK)
        expected = _run(source_for(None, family, programs), programs)
        for name in names:
            module = source_for(name, family, programs)
            before = _texts(module)
            pass_oracle.run_passes(module, pipeline_for(name, family, seeds[0]))
            after = _texts(module)
            differing = {s: p for s, p in programs.items() if before[s] != after[s]}
            changed[name] = len(differing)
            for op in list(module.body.operations):
                if _seed_of(op) not in (None, *differing):
                    op.erase()
            for seed, (values, faults) in _run(module, differing).items():
                where = f"{name} on {family} {seed}"
                for number, pair in enumerate(zip(values, expected[seed][0], strict=True)):
                    is_input = family in _ON_TENSORS and number >= len(programs[seed].results)
                    if not is_input or name == "linfuse-bufferize":
                        assert np.array_equal(*pair, equal_nan=True), f"{where}: output {number}"
                allowed = [] if name == "linfuse-bufferize" else expected[seed][1]
                if family in _ON_TENSORS and name != "linfuse-bufferize":
                    allowed = ["leaks", "frees what is not allocated"]  # The plain lowering does.
                assert set(faults) <= set(allowed), f"{where} {' and '.join(faults)}"
    return changed


def _seed_of(op):
    found = re.match(r"p(\d+)_", op.attributes["sym_name"].value)
    return int(found[1]) if found else None


def _texts(module):
    texts = {}
    for op in module.body.operations:
        texts.setdefault(_seed_of(op), []).append(
            op.get_asm(use_local_scope=True, assume_verified=True)
        )
    return texts


def _run(module, programs):
    if not programs:
        return {}
    machine = pass_oracle.Machine(module)
    return {
        seed: machine.call(f"p{seed}_main", program.arguments(), program.results)
        for seed, program in programs.items()
    }
