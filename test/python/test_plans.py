"""A plan in the IR is obeyed, whoever wrote it, and never changes a result."""

import random

import linfuse
import numpy as np
import pytest
from linfuse import match
from mlir import ir
from support.checks import build, data, equal, raises
from support.targets import of_width

SUM = "%p = arith.mulf %x, %y : f32\n%r = arith.addf %acc, %p : f32"
# The result depends on the order of the steps.
IN_ORDER = "%p = arith.mulf %x, %y : f32\n%r = arith.subf %p, %acc : f32"


def contraction(plan: str, body: str = SUM, dynamic: bool = False) -> str:
    """Loops (m, n, k0, k1) of sizes 13, 37, 3 and 11."""
    shapes = ("13x3x11", "3x37x11", "13x37")
    a, b, c = (f"tensor<{'?x' * len(s.split('x')) if dynamic else s + 'x'}f32>" for s in shapes)
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %s = linalg.generic {{
          indexing_maps = [affine_map<(m, n, i, j) -> (m, i, j)>,
            affine_map<(m, n, i, j) -> (i, n, j)>, affine_map<(m, n, i, j) -> (m, n)>],
          iterator_types = ["parallel", "parallel", "reduction", "reduction"]}}
          ins(%a, %b : {a}, {b}) outs(%c : {c}) attrs = {{linfuse.plan = {plan}}} {{
      ^bb0(%x: f32, %y: f32, %acc: f32):
        {body}
        linalg.yield %r : f32
      }} -> {c}
      return %s : {c}
    }}"""


def run(source: str, body: str) -> None:
    a, b, c = data(13, 3, 11), data(3, 37, 11), data(13, 37)
    expected = c
    for i, j in np.ndindex(3, 11):
        expected = np.outer(a[:, i, j], b[i, :, j]) + (expected if body == SUM else -expected)
    equal(build(source, target=of_width(128), cache=False)(a, b, c), expected, source)


def array(numbers) -> str:
    return f"array<i64{': ' * bool(numbers)}{', '.join(map(str, numbers))}>"


@pytest.mark.parametrize("seed", range(40))
def test_any_legal_plan_gives_the_same_result(seed):
    draw = random.Random(seed)
    body = draw.choice([SUM, SUM, IN_ORDER])
    loop = draw.randrange(4 if body == SUM else 2)
    registers = [draw.choice([0, 2, 3]), draw.choice([0, 2]), 0, 0]
    registers[loop] = draw.choice([4, 8, 12])
    caches = [draw.choice([1, 2, 5, 64]) for _ in range(4)]
    reductions = sorted(draw.sample([2, 3], 2), key=lambda n: n == loop)
    if body == IN_ORDER:
        caches[2], reductions = 1, [2, 3]
    movers = [[0], [1], [0, 1], [0, 1]][loop]
    fields = {
        "register_block": registers,
        "cache_block": caches,
        "loop_order": draw.sample([0, 1], 2) + reductions,
        "packed": [n for n in movers if draw.random() < 0.5],
    }
    given = [f"{name} = {array(v)}" for name, v in fields.items() if draw.random() < 0.7]
    plan = f"{{{', '.join([f'vector_loop = {loop}', *given])}}}"
    run(contraction(plan, body, dynamic=draw.random() < 0.3), body)


def test_explain_shows_the_plan_that_was_given():
    plan = "{vector_loop = 0, register_block = array<i64: 8, 3, 0, 0>, packed = array<i64: 0>}"
    report = linfuse.explain(contraction(plan), target="x86-64-v3")
    (found,) = report.kernels[-1].plans
    assert (found.vector_loop, found.register_block, found.packed) == (0, (8, 3, 0, 0), (0,))
    assert "microkernel of line 2: 8x3x1x1 in registers, vectors along loop 0" in str(report)


def test_equal_kernels_each_report_their_own_ops():
    source = """!t = tensor<64x64xf32>
    func.func @main(%a: !t, %b: !t) -> (!t, !t) {
      %x = linalg.matmul ins(%a, %a : !t, !t) outs(%a : !t) -> !t
      %y = linalg.matmul ins(%b, %b : !t, !t) outs(%b : !t) -> !t
      return %x, %y : !t, !t
    }"""
    plans = [plan for kernel in linfuse.explain(source).kernels for plan in kernel.plans]
    assert [plan.op.line for plan in plans if len(plan.register_block) == 3] == [3, 4]


@pytest.mark.parametrize("rows", [2, 5])
def test_the_emitter_obeys_a_plan_that_a_step_sets(rows):
    counts = []

    def replan(module):
        (found,) = match.contraction().find_all(module)
        plan = f"""{{vector_loop = 1, register_block = array<i64: {rows}, 8, 0>,
            loop_order = array<i64: 1, 0, 2>}}"""
        found.op.attributes["linfuse.plan"] = ir.Attribute.parse(plan)

    def count(module):
        counts.append(str(module).count("llvm.intr.fmuladd"))

    source = """func.func @main(%a: tensor<10x20xf32>, %b: tensor<20x8xf32>, %c: tensor<10x8xf32>)
        -> tensor<10x8xf32> {
      %r = linalg.matmul ins(%a, %b : tensor<10x20xf32>, tensor<20x8xf32>)
          outs(%c : tensor<10x8xf32>) -> tensor<10x8xf32>
      return %r : tensor<10x8xf32>
    }"""
    pipeline = linfuse.default_pipeline().insert_after("plan_microkernels", replan)
    exe = build(
        source, pipeline=pipeline.insert_after("generate_leaves", count), target=of_width(256)
    )
    a, b, c = data(10, 20), data(20, 8), data(10, 8)
    equal(exe(a, b, c), a @ b + c)
    assert counts == [rows]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("vector_loop = 3", "loop 3 has to run in order"),
        ("vector_loop = 7", "no loop 7"),
        ("vector_loop = 1.5", "has to be an integer"),
        ("register_block = array<i64: 4, 8>", "name the vector_loop"),
        ("vector_loop = 1, rows = 4", "no field 'rows'"),
        ("vector_loop = 1, register_block = [4, 8]", "has to be an array"),
        ("vector_loop = 1, register_block = array<i64: 4, 5>", "whole vectors"),
        ("vector_loop = 1, register_block = array<i64: 4, 16, 2>", "is a reduction"),
        ("vector_loop = 1, register_block = array<i64: 4096, 16>", "more than 256"),
        ("vector_loop = 1, packed = array<i64: 0>", r"can list only \[1\]"),
        ("vector_loop = 1, loop_order = array<i64: 2, 0, 1, 3>", "reductions last"),
        ("vector_loop = 1, loop_order = array<i64: 0, 1, 3, 2>", "have to run in order"),
        ("vector_loop = 1, cache_block = array<i64: 0, 0, 0, 4>", "have to run in order"),
    ],
)
def test_a_plan_that_cannot_be_followed_is_refused(fields, reason):
    with raises("<source>:2", "linfuse.plan", reason):
        build(contraction(f"{{{fields}}}", IN_ORDER))
