"""Forms of branches and loops that carry tensors."""

from itertools import product
from math import prod

import numpy as np

from support.generator.generics import combined, each
from support.generator.values import INDEX, WIDE, Type, declared, listed, typed, types_of


def carried(p, source):
    """What a loop starts from: `source`, and others that may have its type, or be itself."""
    others = [
        p.scalar("i32")
        if p.chance(0.2)
        else p.retype(p.operand(source.shape, source.element), source.type)
        for _ in range(p.choose(0, 0, 1, 1, 2))
    ]
    return p.shuffled([source, *others])


def successors(p, values, outside):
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


def arm_for(p, values):
    with p.region() as arm:
        arm.yielded = successors(p, values, [])
    return arm


def _bindings(arguments, inits):
    return listed(f"{a} = {init}" for a, init in zip(arguments, inits, strict=True))


def some(p, results):
    """The results that the program goes on with. The others are dead."""
    tensors = p.shuffled(result for result in results if result.type.kind == "tensor")
    return tensors[: p.choose(1, 3, 3)]


def types(values):
    return [value.type for value in values]


def _if(p, test, values, head="scf.if"):
    arms = arm_for(p, values), arm_for(p, values)
    bodies = (arm.braced(f"{head.partition('.')[0]}.yield") for arm in arms)
    text = (
        f"{head} {test if head == 'scf.if' else ''} -> ({types_of(values)}) {' else '.join(bodies)}"
    )
    return p.ops(text, types(values), lambda holds: arms[not holds](), test)


def branch(p, source):
    values = carried(p, source)
    if p.chance(0.85):
        return some(p, _if(p, p.condition(), values))
    number, least = p.random.randrange(4), p.random.randrange(4)
    head = f"affine.if affine_set<()[s] : (s - {least} >= 0)>()[{p.argument(INDEX, number)}]"
    return some(p, _if(p, number >= least, values, head))


def switch(p, source):
    values, chosen = carried(p, source), p.position(3)
    arms = {case: arm_for(p, values) for case in p.random.sample(range(3), p.choose(0, 1, 2))}
    default = arm_for(p, values)
    cases = "".join(f"case {case} {arm.braced('scf.yield')}\n" for case, arm in arms.items())
    text = f"scf.index_switch {chosen} -> {types_of(values)}\n{cases}"
    text += f"default {default.braced('scf.yield')}"
    return some(p, p.ops(text, types(values), lambda n: arms.get(int(n), default)(), chosen))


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
    inits, steps = carried(p, source), _steps(p)
    dialect, element = p.choose(
        *[("scf", "index")] * 4, ("scf", "i32"), ("scf", "i8"), ("affine", "index")
    )
    bounds = [steps.start, steps.stop, steps.step]
    if dialect == "scf":
        bounds = [p.resize(p.index(bound), element) for bound in bounds]
    elif p.chance(0.5):
        bounds[1] = p.argument(INDEX, steps.stop)
    with p.region(Type(element), *types(inits)) as body:
        counter, *state = body.arguments
        p.note("counter", p.resize(counter, "index"))
        body.yielded = successors(p, state, inits)
    text = "{}.for {} = {} to {} step {} ".format(dialect, counter, *bounds)
    text += f"iter_args({_bindings(state, inits)}) -> ({types_of(inits)}) "
    text += f": {element} " * (element != "index") + body.braced(f"{dialect}.yield")
    return some(p, p.ops(text, types(inits), lambda state: repeat(body, steps, state), inits))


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
    inits, limit = [p.index(0), *carried(p, source)], p.index(p.choose(0, 1, 2, 3))
    with p.region(*types(inits)) as before:
        count, *state = before.arguments
        test = p.apply(f"arith.cmpi {p.choose('slt', 'ne')},", np.less, count, limit, to="i1")
        if p.chance(0.2):
            state = _if(p, test, state)
        elif p.chance(0.3):
            state = successors(p, state, inits)
        forwarded = p.shuffled([count, *state, *p.random.sample(state, p.choose(0, 1))], 0.5)
        before.yielded = [test, *forwarded]
    with p.region(*types(forwarded)) as after:
        received = [after.arguments[forwarded.index(value)] for value in (count, *state)]
        p.note("counter", received[0])
        if p.chance(0.3):
            p.note("condition", p.greater(limit, received[0]))
        following = successors(p, received[1:], [*inits, *after.arguments])
        after.yielded = [p.binary("add", received[0], 1), *following]

    def run(state):
        while (passed := before(*state))[0]:
            state = after(*passed[1:])
        return passed[1:]

    text = f"scf.while ({_bindings(before.arguments, inits)}) : ({types_of(inits)}) -> "
    text += (
        f"({types_of(forwarded)}) {{\n{before}\nscf.condition({test}) {typed(forwarded)}\n}} do "
    )
    text += after.braced("scf.yield", f"\n^bb0({declared(after.arguments)}):")
    return some(p, p.ops(text, types(forwarded), run, inits))


def parallel_sum(p, source):
    """An `scf.parallel` that reduces the elements, whose result goes back into a tensor."""
    if not source.rank or prod(source.shape) > 200:
        return None
    steps = [range(p.choose(0, 0, 1), size, p.choose(1, 1, 2)) for size in source.shape]
    bounds = [listed(p.index(getattr(s, n)) for s in steps) for n in ("start", "stop", "step")]
    start, kind = p.scalar(p.random.choice(WIDE)), p.choose("add", "max")
    with p.region(*[INDEX] * source.rank) as body:
        body.yielded = [p.cast(p.extract(source, body.arguments), start.element)]
    with p.region(start.type, start.type) as fold:
        fold.yielded = [p.binary(kind, *fold.arguments)]

    def run(total):
        for at in product(*steps):
            (total,) = fold(total, *body(*at))
        return total

    text = "scf.parallel ({}) = ({}) to ({}) step ({}) ".format(listed(body.arguments), *bounds)
    text += f"init ({start}) -> TYPE {{\n{body}\nscf.reduce({typed(body.yielded)}) "
    text += fold.braced("scf.reduce.return", f"\n^bb0({declared(fold.arguments)}):") + "\n}"
    total = p.small(p.op(text, start.type, run, start))
    return [each(p, lambda x: combined(p, [x, total], x.element), source, source)]


def assertion(p, source):
    p.effect(f'cf.assert {p.truth(True)}, "it holds"')
    return [source]


FORMS = [branch, for_loop, while_loop] * 3 + [switch, growing_loop, parallel_sum, assertion]
