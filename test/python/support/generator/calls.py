"""Forms of several blocks, and of calls, that carry tensors."""

from support.generator.control import arm_for, carried, repeat, some, successors, types
from support.generator.generics import combined, each
from support.generator.values import INDEX, declared, listed, typed, types_of


def _jump(label, values):
    return f"{label}({typed(values)})"


def _blocks(p, values):
    """A choice among blocks that meet again."""
    arms, meeting = [arm_for(p, values) for _ in range(p.choose(2, 2, 3))], p.fresh("^b")
    labels = [p.fresh("^b") for _ in arms]
    if len(arms) == 2:
        chosen = p.condition()
        text = f"cf.cond_br {chosen}, {labels[1]}, {labels[0]}"
    else:
        chosen = p.resize(p.position(3), "i32")
        text = f"cf.switch {chosen} : i32, [default: {labels[2]}, 0: {labels[0]}, 1: {labels[1]}]"
    for label, arm in zip(labels, arms, strict=True):
        text += f"\n{label}:\n{arm}\ncf.br {_jump(meeting, arm.yielded)}"
    if p.chance(0.1):
        never, start = p.fresh("^b"), p.fresh("^b")
        guard = f"cf.cond_br {p.truth(True)}, {start}, {never}"
        text = f"{guard}\n{never}:\nub.unreachable\n{start}:\n{text}"
    results = [p.value(of) for of in types(values)]
    p.define(f"{text}\n{meeting}({declared(results)}):", results, lambda n: arms[n](), chosen)
    return results


def _cycle(p, values):
    """A block that branches back to itself."""
    rounds, start, again, done = p.choose(1, 2, 3), p.index(0), p.fresh("^b"), p.fresh("^b")
    limit = p.index(rounds)
    with p.region(INDEX, *types(values)) as body:
        counter, *state = body.arguments
        p.note("counter", counter)
        body.yielded = successors(p, state, values)
        test = p.greater(limit, following := p.binary("add", counter, 1))
    results = [p.value(of) for of in types(values)]
    text = f"cf.br {_jump(again, [start, *values])}\n{again}({declared(body.arguments)}):\n{body}\n"
    text += f"cf.cond_br {test}, {_jump(again, [following, *body.yielded])}, "
    text += f"{_jump(done, body.yielded)}\n{done}({declared(results)}):"
    p.define(text, results, lambda state: repeat(body, range(rounds), state), values)
    return results


def jumps(p, source):
    """Several blocks: in the function itself, or in a region of their own."""
    values, make = carried(p, source), p.choose(_blocks, _blocks, _cycle)
    if not p.depth and p.chance(0.5):
        return some(p, make(p, values))
    with p.region() as body:
        body.yielded = make(p, values) if p.chance(0.7) else successors(p, values, [])
    if p.chance(0.3):
        return _call(p, body)
    text = f"scf.execute_region -> ({types_of(values)}) {body.braced('scf.yield')}"
    return some(p, p.ops(text, types(values), body))


def call(p, source):
    return _call(p, arm_for(p, carried(p, source)))


def _call(p, body):
    """Make a function of `body`, which takes whatever it uses."""
    name, text = p.fresh("@f"), body.braced("return")
    used, results = p.captured(body), types_of(body.yielded)
    signature = f"({types_of(used)}) -> ({results})"
    attributes = "attributes {no_inline} " * p.chance(0.5)
    p.symbols.append(
        f"func.func private {name}({declared(used)}) -> ({results}) {attributes}{text}"
    )
    if p.chance(0.1):
        p.effect(f"{(pointer := p.fresh('%f'))} = func.constant {name} : {signature}")
        text = f"func.call_indirect {pointer}({listed(used)}) : {signature}"
    else:
        text = f"func.call {name}({listed(used)}) : {signature}"
    return some(p, p.ops(text, types(body.yielded), body))


def recursion(p, source):
    """A function that calls itself, and then works on what that gives and on what it was given."""
    name, rounds, of = p.fresh("@f"), p.choose(0, 1, 3), source.type
    with p.region(INDEX, of) as body:
        left, tensor = body.arguments
        is_last, fewer = p.greater(p.constant(1), left), p.binary("sub", left, 1)
        with p.region() as down:
            down.yielded = [p.evolved(p.note("tensor", tensor))]
        with p.region(of) as up:
            pair = up.arguments[0], tensor
            up.yielded = [each(p, lambda *x: combined(p, x, of.element), p.choose(*pair), *pair)]
        p.effect(
            f"{(result := p.value(of))} = scf.if {is_last} -> {of} {{\nscf.yield {tensor} : {of}"
        )
        p.effect(f"}} else {{\n{down}\n{up.arguments[0]} = CALL\n{up}")
        p.effect(f"scf.yield {typed(up.yielded)}\n}}")
        body.yielded = [result]
    used = p.captured(body)

    def call(*leading):
        operands = [*leading, *used]
        return f"func.call {name}({listed(operands)}) : ({types_of(operands)}) -> {of}"

    def run(data, left=rounds):
        tensor.data = data
        inner = run(*down(), left - 1) if left else None
        tensor.data = data
        return up(inner)[0] if left else data

    text = body.braced("return").replace("CALL", call(fewer, *down.yielded))
    p.symbols.append(
        f"func.func private {name}({declared([*body.arguments, *used])}) -> {of} {text}"
    )
    return [p.op(call(p.index(rounds), source), of, run, source)]


FORMS = [jumps, call] * 2 + [recursion]
