"""A report as HTML, with no scripts and nothing to fetch.

Kernels of the same ops and sizes, such as those of repeated layers, share one card.
"""

from collections.abc import Hashable, Iterable
from html import escape

from linfuse._report import phrases
from linfuse._report.records import Facts, Kernel

# With up to this many kernels, the cards start open.
_MOST_OPEN = 12

# Every rule is scoped, since a notebook puts the fragment into a page of its own.
_STYLE = """
.linfuse { font: 14px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 0 auto; }
.linfuse h1 { font: 600 15px ui-monospace, monospace; overflow-wrap: anywhere; }
.linfuse details { border: 1px solid #8885; border-radius: 6px; margin: 6px 0; padding: 6px 10px; }
.linfuse summary { cursor: pointer; }
.linfuse .facts { opacity: .75; }
.linfuse .time { float: right; font-variant-numeric: tabular-nums; margin-left: 1em; }
.linfuse .bar { display: block; clear: both; height: 4px; margin-top: 4px; background: #3b82f6; }
.linfuse .flag { background: #f59e0b33; border-radius: 4px; padding: 0 5px; white-space: nowrap; }
.linfuse ul { list-style: none; margin: 6px 0; padding: 0; }
.linfuse li { overflow-wrap: anywhere; }
.linfuse .op { display: inline-block; background: #8882; border-radius: 4px; margin: 2px 2px 2px 0;
  padding: 1px 6px; font-family: ui-monospace, monospace; font-size: 12px; }
.linfuse .why { border-left: 3px solid #f59e0b; margin: 4px 0; padding-left: 8px; }
.linfuse .copy + .copy { border-top: 1px dashed #8885; margin-top: 6px; padding-top: 6px; }
"""


def as_page(facts: Facts) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{escape(facts.signature.partition('(')[0])} in linfuse</title>\n"
        f"{as_fragment(facts)}\n</html>\n"
    )


def as_fragment(facts: Facts) -> str:
    cards: dict[Hashable, list[Kernel]] = {}
    for kernel in facts.kernels:
        key = tuple(op.name for op in kernel.ops), kernel.flops, *phrases.traits(kernel)
        cards.setdefault(key, []).append(kernel)
    writer = _Writer(facts, is_open=len(facts.kernels) <= _MOST_OPEN)
    parts = [_tag("h1", facts.signature), _tag("p", f"{phrases.summary(facts)}.")]
    parts += [_tag("p", phrases.machine(facts.limits))] if facts.limits else []
    parts += map(writer.card, cards.values())
    for topic in dict.fromkeys(note.topic for note in facts.notes):
        notes = (_tag("li", f"{n.op}: {n.text}") for n in facts.notes if n.topic == topic)
        parts.append(f"<details>{_tag('summary', topic)}<ul>{''.join(notes)}</ul></details>")
    if facts.precomputed:
        title = f"{phrases.plural(len(facts.precomputed), 'op')} computed once, at compile time"
        parts.append(f"<details>{_tag('summary', title)}{_ops(facts.precomputed)}</details>")
    return f'<div class="linfuse"><style>{_STYLE}</style>\n' + "\n".join(parts) + "\n</div>"


class _Writer:
    def __init__(self, facts: Facts, is_open: bool) -> None:
        self._facts, self._is_open = facts, is_open
        self._total_seconds = sum(kernel.seconds or 0 for kernel in facts.kernels)
        homes = {op.id: kernel.id for kernel in facts.kernels for op in kernel.ops}
        self._reasons: dict[int, list[str]] = {kernel.id: [] for kernel in facts.kernels}
        for missed in facts.unfused:
            self._reasons[homes[missed.consumer.id]].append(
                f"{missed.producer}, in kernel {homes[missed.producer.id]}, is not fused into "
                f"{missed.consumer}: {missed.reason}."
            )
        for plain in facts.unvectorized:
            self._reasons[homes[plain.op.id]].append(
                f"{plain.op} runs as scalar loops: {plain.reason}."
            )

    def card(self, kernels: list[Kernel]) -> str:
        first, heading = kernels[0], []
        share = 0.0
        if self._total_seconds:
            seconds = sum(kernel.seconds or 0 for kernel in kernels)
            share = seconds / self._total_seconds
            heading.append(_tag("span", f"{phrases.duration(seconds)}, {share:.0%}", "time"))
        alike = f" and {len(kernels) - 1} like it" if len(kernels) > 1 else ""
        heading.append(_tag("b", f"Kernel {first.id}{alike}"))
        heading.append(_tag("span", ", ".join([_gist(first), *phrases.traits(first)]), "facts"))
        if count := len(self._reasons[first.id]):
            heading.append(_tag("span", phrases.plural(count, "note"), "flag"))
        if share:
            heading.append(f'<span class="bar" style="width: {share:.2%}"></span>')
        copies = "".join(self._copy(kernel, is_named=bool(alike)) for kernel in kernels)
        opening = "<details open>" if self._is_open else "<details>"
        return f"{opening}<summary>{' '.join(heading)}</summary>{copies}</details>"

    def _copy(self, kernel: Kernel, is_named: bool) -> str:
        facts = [f"Kernel {kernel.id}"] if is_named else []
        facts += phrases.speed(kernel, self._facts.limits) if self._facts.limits else []
        reasons = "".join(_tag("li", reason, "why") for reason in self._reasons[kernel.id])
        heading = _tag("div", ", ".join(facts), "facts")
        plans = "".join(_tag("li", detail, "facts") for detail in phrases.details(kernel))
        return f'<div class="copy">{heading}{_ops(kernel.ops)}<ul>{plans}{reasons}</ul></div>'


def _gist(kernel: Kernel) -> str:
    """The ops whose names say the most, and a count of the others."""
    dull = ("linalg.generic", "linalg.fill", "linalg.broadcast", "linalg.transpose")
    named = [op.name.removeprefix("linalg.") for op in kernel.ops if op.name not in dull][:3]
    rest = len(kernel.ops) - len(named)
    others = phrases.plural(rest, "more op" if named else "op")
    return " + ".join([*named, others] if rest or not named else named)


def _ops(ops: Iterable[object]) -> str:
    return f"<ul>{''.join(_tag('li', str(op), 'op') for op in ops)}</ul>"


def _tag(name: str, text: str, style: str = "") -> str:
    """All text gets into the page through here."""
    attribute = f' class="{style}"' if style else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"
