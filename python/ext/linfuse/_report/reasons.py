"""Turns what the stages decided about fused ops into reasons about the user's own."""

from collections.abc import Sequence

from linfuse._report.origins import Origin, ids_in
from linfuse._report.records import Kernel, Unfused
from linfuse._stages.decisions import Decision

# A pass knows the op in the way, but not its line, or what the source calls a buffer.
_WITH_NAMES = {
    "an op between them overwrites the producer's input": (
        "{place} writes {theirs} between them, which may change the producer's input"
    ),
    "an op between them writes the producer's output": (
        "{place} writes {theirs} between them, which may change the producer's output"
    ),
    "an op between them frees a buffer of the producer": "{place} frees {theirs} between them",
    "an op between them reads the producer's output": "{place} reads {ours} between them",
}


def find_unfused(
    decisions: Sequence[Decision], origins: list[Origin], kernels: Sequence[Kernel]
) -> list[Unfused]:
    """For each pair that ended up apart, the reason of the last stage that could have joined it."""
    homes: dict[int, set[int]] = {}
    for kernel in kernels:
        for op in kernel.ops:
            homes.setdefault(op.id, set()).add(kernel.id)
    found: dict[tuple[int, int], Unfused] = {}
    # Only elementwise fusion stops at an init, and a shared fill has the label of just one user.
    ranked = [d for d in decisions if d.reason != "the result is the consumer's init"]
    # A pass can only blame the schedule where the scheduler has a reason of its own.
    ranked.sort(key=lambda d: not d.reason.startswith("the schedule "))
    for decision in reversed(ranked):
        producers, consumers, *in_the_way = map(ids_in, decision.places)
        pairs = [(p, c) for p in producers for c in consumers if c in origins[p].consumers]
        for producer, consumer in pairs or zip(producers[-1:], consumers[:1], strict=False):
            first, second = homes.get(producer), homes.get(consumer)
            if first and second and first.isdisjoint(second) and (producer, consumer) not in found:
                culprits = [origins[number] for ids in in_the_way for number in ids[-1:]]
                reason = _in_users_terms(decision.reason, origins[producer], culprits)
                found[producer, consumer] = Unfused(
                    origins[producer].op, origins[consumer].op, reason
                )
    return [found[pair] for pair in sorted(found)]


def _in_users_terms(reason: str, producer: Origin, culprits: list[Origin]) -> str:
    if not culprits:
        return reason
    (culprit,) = culprits
    if reason not in _WITH_NAMES:
        return f"{reason} ({culprit.op})"
    names = {"place": culprit.op.place, "theirs": culprit.written, "ours": producer.written}
    return _WITH_NAMES[reason].format(**names)
