"""Contractions of narrow numbers use the target's dot products, and integers stay exact."""

import re
from dataclasses import replace

import linfuse
import numpy as np
import pytest
from linfuse._target.target import Target
from support.assembly import assembly
from support.checks import build, equal
from support.quantized import CASES, halves, matmul

DOTS = re.compile(r"\b(v?pmaddwd|vpdp\w+|vdpbf16ps|[usbf]+dot|v?pmaddubsw)\b")


def run_as(cpu, case, is_bound=False, **traits):
    """Lay `case` out for `cpu`, and run that here. Returns the instructions that were chosen.

    Where the host lacks one, the plain ops that it stands for run in its place.
    """
    host, other, chosen = Target.named(None, 2), replace(Target.named(cpu, 2), **traits), set()

    def note(module):
        chosen.update(re.findall(r'linfuse.dot_product = "[^"]*?(\w+)"', str(module)))
        host.attach(module)

    pipeline = linfuse.default_pipeline().insert_before("use_dot_products", other.attach)
    bound = {1: case.arguments[1]} if is_bound else {}
    exe = build(
        case.source, pipeline=pipeline.insert_after("use_dot_products", note), constants=bound
    )
    equal(exe(*(a for n, a in enumerate(case.arguments) if n not in bound)), case.expected)
    return chosen


@pytest.mark.parametrize("name", CASES)
def test_each_form_gets_pmaddwd(name):
    assert run_as("x86-64-v3", CASES[name]()) == {"pmaddwd"}


@pytest.mark.parametrize("name", CASES)
def test_each_form_gets_four_products_a_lane_with_vnni(name):
    assert run_as("cascadelake", CASES[name](), is_bound=name != "dynamic") == {"vpdpbusd"}


def test_shorts_get_pmaddwd():
    assert run_as("cascadelake", matmul(dtype=np.int16)) == {"pmaddwd"}
    assert run_as("cascadelake", matmul("uu", dtype=np.int16)) == {"pmaddwd"}, "with offsets"
    assert run_as("neoverse-n1", matmul(dtype=np.int16)) == set()


@pytest.mark.parametrize(
    ("cpu", "is_bound", "chosen"),
    [
        ("cascadelake", True, {"vpdpbusd"}),
        ("cascadelake", False, set()),
        ("znver3", True, {"pmaddwd"}),
    ],
)
def test_one_row_copies_no_weights_in_a_call(cpu, is_bound, chosen):
    assert run_as(cpu, matmul(m=1), is_bound) == chosen


@pytest.mark.parametrize(
    ("cpu", "signs", "instruction"),
    [
        ("x86-64", "ss", "pmaddwd"),
        ("x86-64-v4", "us", "vpmaddwd"),
        ("alderlake", "ss", "vpdpbusd"),
        ("znver4", "uu", "vpdpbusd"),
        ("znver4", "su", "vpdpbusd"),
        ("sierraforest", "ss", "vpdpbssd"),
        ("diamondrapids", "uu", "vpdpbuud"),
        ("neoverse-n1", "ss", "sdot"),
        ("neoverse-n1", "uu", "udot"),
        ("neoverse-v2", "us", "usdot"),
    ],
)
def test_the_assembly_has_the_instruction(cpu, signs, instruction):
    found = DOTS.findall(assembly(matmul(signs, m=12, n=16, k=32).source, cpu))
    assert {name.replace("sudot", "usdot") for name in found} == {instruction}


def test_vnni_gets_its_unsigned_operand_first():
    """The host may lack it, so see that the broadcast row is the operand taken as unsigned."""
    text = assembly(matmul("us", m=12, n=16, k=32).source, "znver4")
    broadcast = set(re.findall(r"vpbroadcastd\t.*\(.*\), (%zmm\d+)", text))
    unsigned = re.findall(r"vpdpbusd\t.*, (%zmm\d+), %zmm\d+", text)  # AT&T's order is backwards.
    assert unsigned and set(unsigned) <= broadcast


@pytest.mark.parametrize(
    ("cpu", "instruction"), [("znver4", "vdpbf16ps"), ("neoverse-v2", "bfdot")]
)
def test_bf16_needs_consent(cpu, instruction):
    case = halves()
    assert not DOTS.findall(assembly(case.source, cpu))
    assert set(DOTS.findall(assembly(case.source, cpu, may_flush_subnormals=True))) == {instruction}
    assert run_as(cpu, case, may_flush_subnormals=True) == {instruction}
