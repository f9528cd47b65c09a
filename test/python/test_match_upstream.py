"""The matchers agree with upstream's transform.match.structured ops."""

import re
from itertools import product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from linfuse import Pipeline, match, passes
from mlir import ir
from support.generator import Program, generics
from support.named_ops import named_ops

OPS = named_ops()
POSITIONS = {
    "0": [0],
    "-1": [-1],
    "0, 2": [0, 2],
    "all": match.ALL,
    "except(0)": match.all_except(0),
    "except(-1)": match.all_except(-1),
}


def questions():
    """Upstream's op, how many parameters it gives, and our pattern, which captures them."""
    yield "body %op {reduction_position = 0} : !op", 0, match.reduction_body(0)
    yield "body %op {passthrough} : !op", 0, match.passthrough_body()
    yield "body %op {elementwise} : !op", 0, match.elementwise_body()
    for pair in (
        ("arith.mulf", "arith.addf"),
        ("arith.muli", "arith.addi"),
        ("arith.addf", "arith.maximumf"),
    ):
        yield (
            'body %op {{contraction = ["{}", "{}"]}} : !op'.format(*pair),
            0,
            match.contraction_body(*pair),
        )
    for name in ("rank", "num_inputs", "num_inits"):
        yield f"{name} %op : (!op) -> !n", 1, getattr(match, name)(capture="answer")
    for text, positions in POSITIONS.items():
        for kind in ("parallel", "reduction"):
            ours = match.dims(positions, sizes="answer", **{kind: True})
            yield f"dim %op[{text}] {{{kind}}} : (!op) -> !n", 1, ours
        for side, kind in product(("input", "init"), ("permutation", "projected_permutation")):
            ours = getattr(match, f"{side}s")(positions, map="answer", **{kind: True})
            count = int("," not in text)  # Upstream cannot capture the maps of a list.
            types = "(!op) -> !transform.affine_map" if count else "!op"
            yield f"{side} %op[{text}] {{{kind}}} : {types}", count, ours
    for kind, count in (("contraction", 4), ("convolution", 8)):
        types = ", ".join(["!n"] * count)
        ours = getattr(match, kind)(capture="answer")
        yield f"classify_{kind}_dims %op : (!op) -> ({types})", count, ours


QUESTIONS = list(questions())


def upstream_script():
    """Emits a remark at an op for each question that it matches, and one for each parameter."""
    sequences, calls = [], []
    for number, (text, count, _) in enumerate(QUESTIONS):
        types = re.findall(r"![\w.]+", text.partition("->")[2])
        remarks = [
            f'transform.debug.emit_param_as_remark %p#{n + 1}, "{number}:" at %p#0 : {of}, !op'
            for n, of in enumerate(types)
        ]
        results = ", ".join(["!op", *types])
        yielded = ", ".join(["%op", *(f"%answer#{n}" for n in range(count))])
        sequences.append(f"""
        transform.named_sequence @q{number}(%any: !op {{transform.readonly}}) -> !op {{
          %p:{count + 1} = transform.match.structured %any : (!op) -> ({results}) {{
          ^bb0(%op: !op):
            {f"%answer:{count} =" if count else ""} transform.match.structured.{text}
            transform.match.structured.yield {yielded} : {results}
          }}
          transform.debug.emit_remark_at %p#0, "{number}" : !op
          {" ".join(remarks)}
          transform.yield %p#0 : !op
        }}""")
        calls.append(f"%r{number} = transform.collect_matching @q{number} in %root : (!op) -> !op")
    return f"""{"".join(sequences)}
        transform.named_sequence @__transform_main(%root: !op {{transform.readonly}}) {{
          {" ".join(calls)}
          transform.yield
        }}"""


def spelled(items):
    """As upstream prints a list of parameters."""
    dynamic = ir.ShapedType.get_dynamic_size()
    return ", ".join(
        f"affine_map<{item}>"
        if isinstance(item, ir.AffineMap)
        else f"{dynamic if item is None else item} : i64"
        for item in items
    )


def compare(function):
    aliases = "!op = !transform.any_op\n!n = !transform.param<i64>\n"
    opening = "module attributes {transform.with_named_sequence} {\n"
    text = aliases + opening + function + upstream_script() + "}"
    context, theirs, ours = ir.Context(), {}, {}
    module = ir.Module.parse(text, context)

    def take(remark):
        number, is_parameter, value = remark.message.partition(":")
        answers = theirs.setdefault((str(remark.location), QUESTIONS[int(number)][0]), [])
        answers += [value.strip()] if is_parameter else []
        return True

    with context.attach_diagnostic_handler(take):
        Pipeline([passes.transform_interpreter()]).run(module)
    for question, count, pattern in QUESTIONS:
        for found in pattern.find_all(module):
            answer = found.get("answer")
            lists = (
                answer if count > 1 else [answer if isinstance(answer, list) else [answer]][:count]
            )
            ours[str(found.op.location), question] = [*map(spelled, lists)]
    # Upstream classifies the loops of any op with two inputs. Only a contraction has such dims.
    for place, question in set(theirs) - set(ours):
        has_body = any(at == place and "contraction =" in asked for at, asked in theirs)
        is_projected = any(
            at == place and asked.startswith("input %op[all] {projected") for at, asked in theirs
        )
        if question.startswith("classify_contraction") and not (
            has_body and is_projected and theirs[place, question][3]
        ):
            del theirs[place, question]
    assert ours
    assert ours == theirs


@pytest.mark.parametrize("name", OPS)
def test_named_op(name):
    compare(OPS[name])


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_generated_generics(seed):
    program = Program(seed, 4, [generics])
    generics.map_elements(program, program.operand((3, 4), "f32"))
    # Upstream aborts when it is asked about the loops of an op that has none.
    assume(not match.rank(0).find_all(ir.Module.parse(program.text, ir.Context())))
    compare(program.text.partition("{-#")[0])  # Without the data of its resources.
