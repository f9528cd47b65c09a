"""Contractions of narrow numbers use the target's dot products, and integers stay exact."""

import re

import linfuse
import pytest
from linfuse._target.target import Target
from support.checks import build, equal
from support.quantized import CASES


def run_as(cpu, case, is_bound=False):
    """Lay `case` out for `cpu`, and run that here. Returns the instructions that were chosen.

    Where the host lacks one, the plain ops that it stands for run in its place.
    """
    host, chosen = Target.named(None, 2), set()

    def note(module):
        chosen.update(re.findall(r'linfuse.dot_product = "(\w+)"', str(module)))
        host.attach(module)

    pipeline = linfuse.default_pipeline()
    pipeline = pipeline.insert_before("use_dot_products", Target.named(cpu, 2).attach)
    pipeline = pipeline.insert_after("use_dot_products", note)
    bound = {case.weights: case.arguments[case.weights]} if is_bound else {}
    exe = build(case.source, pipeline=pipeline, constants=bound)
    equal(exe(*(a for n, a in enumerate(case.arguments) if n not in bound)), case.expected)
    return chosen


@pytest.mark.parametrize("name", CASES)
def test_each_form_gets_pmaddwd(name):
    assert run_as("x86-64-v3", CASES[name]()) == {"pmaddwd"}


@pytest.mark.parametrize("name", CASES)
def test_each_form_gets_four_products_a_lane_with_vnni(name):
    assert run_as("cascadelake", CASES[name](), is_bound=name != "dynamic") == {"vpdpbusd"}
