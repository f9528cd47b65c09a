"""Forms of branches, loops and calls that carry tensors."""

import numpy as np

from support.generator.values import INDEX, Type, declared, listed, typed, types_of


def _carried(p, source):
    """What a loop starts from: `source`, and others that may have its type, or be itself."""
    others = [
        p.scalar("i32")
        if p.chance(0.2)
        else p.retype(p.operand(source.shape, source.element), source.type)
        for _ in range(p.choose(0, 0, 1, 1, 2))
    ]
    return p.shuffled([source, *others])


def _successors(p, values, outside):
    """Values of the same types: new ones, or those at hand in any order, and some of them twice."""
    found = []
    for value in values:
        if value.type.kind == "tensor":
            p.note("tensor", value)
    for value in values:
        if p.chance(0.45 if found else 0.75):
            is_tensor = value.type.kind == "tensor"
            found.append(p.evolved(value) if is_tensor else p.small(p.binary("add", value, 3)))
        else:
            alike = [*values, *values, *found, *found, *outside]
            found.append(p.random.choice([other for other in alike if other.type == value.type]))
    return found


def _arm(p, values):
    with p.region() as arm:
        arm.yielded = _successors(p, values, [])
    return arm


def _bindings(arguments, inits):
    return listed(f"{a} = {init}" for a, init in zip(arguments, inits, strict=True))


def _some(p, results):
    """The results that the program goes on with. The others are dead."""
    tensors = p.shuffled(result for result in results if result.type.kind == "tensor")
    return tensors[: p.choose(1, 3, 3)]


def _types(values):
    return [value.type for value in values]


def branch(p, source):
    values = _carried(p, source)
    if p.chance(0.15):
        number, least = p.random.randrange(4), p.random.randrange(4)
        test = number >= least
        head = f"affine.if affine_set<()[s] : (s - {least} >= 0)>()[{p.argument(INDEX, number)}]"
    else:
        head = f"scf.if {(test := p.condition())}"
    arms = _arm(p, values), _arm(p, values)
    bodies = (arm.braced(f"{head.partition('.')[0]}.yield") for arm in arms)
    text = f"{head} -> ({types_of(values)}) {' else '.join(bodies)}"
    return _some(p, p.ops(text, _types(values), lambda holds: arms[not holds](), test))


def switch(p, source):
    values, chosen = _carried(p, source), p.position(3)
    arms = {case: _arm(p, values) for case in p.random.sample(range(3), p.choose(0, 1, 2))}
    default = _arm(p, values)
    cases = "".join(f"case {case} {arm.braced('scf.yield')}\n" for case, arm in arms.items())
    text = f"scf.index_switch {chosen} -> {types_of(values)}\n{cases}"
    text += f"default {default.braced('scf.yield')}"
    return _some(p, p.ops(text, _types(values), lambda n: arms.get(int(n), default)(), chosen))


def _steps(p):
    start, step = p.choose(0, 0, 0, 1, 5, -2), p.choose(1, 1, 2, 3)
    return range(
        start, start + p.choose(-1, 0, 1, 1, 2, 2, 3, 3) * step - p.choose(0, step - 1), step
    )


def repeat(body, steps, state):
    for step in steps:
        state = body(step, *state)
    return state


def for_loop(p, source):
    inits, steps = _carried(p, source), _steps(p)
    dialect, element = p.choose(
        *[("scf", "index")] * 4, ("scf", "i32"), ("scf", "i8"), ("affine", "index")
    )
    bounds = [steps.start, steps.stop, steps.step]
    if dialect == "scf":
        bounds = [p.resize(p.index(bound), element) for bound in bounds]
    elif p.chance(0.5):
        bounds[1] = p.argument(INDEX, steps.stop)
    with p.region(Type(element), *_types(inits)) as body:
        counter, *state = body.arguments
        p.note("counter", p.resize(counter, "index"))
        body.yielded = _successors(p, state, inits)
    text = "{}.for {} = {} to {} step {} ".format(dialect, counter, *bounds)
    text += f"iter_args({_bindings(state, inits)}) -> ({types_of(inits)}) "
    text += f": {element} " * (element != "index") + body.braced(f"{dialect}.yield")
    return _some(p, p.ops(text, _types(inits), lambda state: repeat(body, steps, state), inits))


def growing_loop(p, source):
    """A loop whose tensor has another size in each round."""
    if not source.rank or not p.fits([4, *source.shape]):
        return None
    dim, rounds = p.random.randrange(source.rank), p.choose(0, 1, 2, 3)
    shape = [size * (rounds + 1) if n == dim else size for n, size in enumerate(source.shape)]
    init = p.retype(
        source, Type(source.element, "tensor", source.shape, source.type.dynamic | {dim})
    )
    bounds = [p.index(bound) for bound in (0, rounds, 1)]
    with p.region(INDEX, init.type) as body:
        parts = p.shuffled([body.arguments[1], p.operand(source.shape, source.element)])
        text = f"tensor.concat dim({dim}) {listed(parts)} : ({types_of(parts)}) -> TYPE"
        body.yielded = [p.op(text, init.type, lambda x: np.concatenate(x, dim), parts)]
    text = "scf.for {} = {} to {} step {} ".format(body.arguments[0], *bounds)
    text += f"iter_args({body.arguments[1]} = {init}) -> TYPE {body.braced('scf.yield')}"
    of = Type(source.element, "tensor", tuple(shape), init.type.dynamic)
    return [p.op(text, of, lambda x: repeat(body, range(rounds), [x])[0], init)]


def while_loop(p, source):
    """Its first region forwards values in any order, and some of them twice."""
    inits, limit = [p.index(0), *_carried(p, source)], p.index(p.choose(0, 1, 2, 3))
    with p.region(*_types(inits)) as before:
        count, *state = before.arguments
        test = p.apply(f"arith.cmpi {p.choose('slt', 'ne')},", np.less, count, limit, to="i1")
        state = _successors(p, state, inits) if p.chance(0.3) else state
        forwarded = p.shuffled([count, *state, *p.random.sample(state, p.choose(0, 1))], 0.5)
        before.yielded = [test, *forwarded]
    with p.region(*_types(forwarded)) as after:
        received = [after.arguments[forwarded.index(value)] for value in (count, *state)]
        p.note("counter", received[0])
        successors = _successors(p, received[1:], [*inits, *after.arguments])
        after.yielded = [p.binary("add", received[0], 1), *successors]

    def run(state):
        while (passed := before(*state))[0]:
            state = after(*passed[1:])
        return passed[1:]

    text = f"scf.while ({_bindings(before.arguments, inits)}) : ({types_of(inits)}) -> "
    text += (
        f"({types_of(forwarded)}) {{\n{before}\nscf.condition({test}) {typed(forwarded)}\n}} do "
    )
    text += after.braced("scf.yield", f"\n^bb0({declared(after.arguments)}):")
    return _some(p, p.ops(text, _types(forwarded), run, inits))


def _jump(label, values):
    return f"{label}({typed(values)})"


def _blocks(p, values):
    """A choice among blocks that meet again."""
    arms, meeting = [_arm(p, values) for _ in range(p.choose(2, 2, 3))], p.fresh("^b")
    labels = [p.fresh("^b") for _ in arms]
    if len(arms) == 2:
        chosen = p.condition()
        text = f"cf.cond_br {chosen}, {labels[1]}, {labels[0]}"
    else:
        chosen = p.resize(p.position(3), "i32")
        text = f"cf.switch {chosen} : i32, [default: {labels[2]}, 0: {labels[0]}, 1: {labels[1]}]"
    for label, arm in zip(labels, arms, strict=True):
        text += f"\n{label}:\n{arm}\ncf.br {_jump(meeting, arm.yielded)}"
    results = [p.value(of) for of in _types(values)]
    p.define(f"{text}\n{meeting}({declared(results)}):", results, lambda n: arms[n](), chosen)
    return results


def _cycle(p, values):
    """A block that branches back to itself."""
    rounds, start, again, done = p.choose(1, 2, 3), p.index(0), p.fresh("^b"), p.fresh("^b")
    limit = p.index(rounds)
    with p.region(INDEX, *_types(values)) as body:
        counter, *state = body.arguments
        p.note("counter", counter)
        body.yielded = _successors(p, state, values)
        test = p.greater(limit, following := p.binary("add", counter, 1))
    results = [p.value(of) for of in _types(values)]
    text = f"cf.br {_jump(again, [start, *values])}\n{again}({declared(body.arguments)}):\n{body}\n"
    text += f"cf.cond_br {test}, {_jump(again, [following, *body.yielded])}, "
    text += f"{_jump(done, body.yielded)}\n{done}({declared(results)}):"
    p.define(text, results, lambda state: repeat(body, range(rounds), state), values)
    return results


def jumps(p, source):
    """Several blocks: in the function itself, or in a region of their own."""
    values, make = _carried(p, source), p.choose(_blocks, _blocks, _cycle)
    if not p.depth and p.chance(0.5):
        return _some(p, make(p, values))
    with p.region() as body:
        body.yielded = make(p, values) if p.chance(0.7) else _successors(p, values, [])
    if p.chance(0.3):
        return _call(p, body)
    text = f"scf.execute_region -> ({types_of(values)}) {body.braced('scf.yield')}"
    return _some(p, p.ops(text, _types(values), body))


def call(p, source):
    return _call(p, _arm(p, _carried(p, source)))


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
    return _some(p, p.ops(text, _types(body.yielded), body))


def assertion(p, source):
    p.effect(f'cf.assert {p.truth(True)}, "it holds"')
    return [source]


FORMS = [branch, for_loop] * 4 + [while_loop, jumps, call] * 2 + [switch, growing_loop, assertion]
