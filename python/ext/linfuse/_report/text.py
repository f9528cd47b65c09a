"""A report for a terminal."""

from linfuse._report import phrases
from linfuse._report.records import Facts


def as_text(facts: Facts) -> str:
    lines = [facts.signature, phrases.summary(facts)]
    lines += [phrases.machine(facts.limits)] if facts.limits else []
    for kernel in facts.kernels:
        lines += ["", f"Kernel {kernel.id}: {', '.join(phrases.traits(kernel))}"]
        lines += [f"  {', '.join(phrases.speed(kernel, facts.limits))}"] if facts.limits else []
        lines += dict.fromkeys(f"  {op.place}: {op.name}" for op in kernel.ops)
        lines += [f"  {detail}" for detail in phrases.details(kernel)]
    sections = {
        "Not fused": [f"{u.producer} into {u.consumer}: {u.reason}" for u in facts.unfused],
        "Scalar loops": [f"{each.op}: {each.reason}" for each in facts.unvectorized],
        "Computed once, at compile time": [f"{op.place}: {op.name}" for op in facts.precomputed],
    }
    for note in facts.notes:
        sections.setdefault(note.topic, []).append(f"{note.op}: {note.text}")
    for title, entries in sections.items():
        lines += (
            ["", f"{title}:", *(f"  {entry}" for entry in dict.fromkeys(entries))]
            if entries
            else []
        )
    # A location can hold any text, such as a terminal's escape codes.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
