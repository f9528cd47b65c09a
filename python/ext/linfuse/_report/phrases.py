"""The wording that the text and the page of a report share."""

from linfuse._report.records import Facts, Kernel, Limits, Plan


def summary(facts: Facts) -> str:
    count = len({op.id for kernel in facts.kernels for op in kernel.ops})
    saved = sum(kernel.bytes_saved or 0 for kernel in facts.kernels)
    parts = [f"{plural(count, 'op')} in {plural(len(facts.kernels), 'kernel')}"]
    parts += [f"{size(saved)} of intermediates saved"] if saved else []
    if facts.limits:
        parts.append(f"{duration(sum(kernel.seconds or 0 for kernel in facts.kernels))} in kernels")
    return f"{', '.join(parts)}, on {plural(facts.threads, 'thread')}"


def machine(limits: Limits) -> str:
    return (
        f"This machine reaches {limits.flops_per_second / 1e9:.0f} GFLOP/s in f32, and reads "
        f"{limits.bytes_per_second / 1e9:.1f} GB/s from memory."
    )


def traits(kernel: Kernel) -> list[str]:
    loops = _sizes(kernel.loop_sizes)
    is_whole = kernel.tile_sizes == kernel.loop_sizes
    found = [
        f"one tile of {loops}" if is_whole else f"tiles of {_sizes(kernel.tile_sizes)} in {loops}"
    ]
    found.append("vectorized" if kernel.vectorized else "not vectorized")
    found.append("threaded" if kernel.threaded else "not threaded")
    if kernel.bytes_saved is None:
        found.append("saves intermediates of dynamic size")
    elif kernel.bytes_saved:
        found.append(f"saves {size(kernel.bytes_saved)}")
    return found


def microkernel(plan: Plan) -> str:
    block = "x".join(str(size or 1) for size in plan.register_block)
    parts = [f"{block} in registers", f"vectors along loop {plan.vector_loop}"]
    if plan.cache_block:
        parts.append(f"cache blocks of {'x'.join(str(size or '*') for size in plan.cache_block)}")
    parts += [f"packs input {number}" for number in plan.packed]
    parts += ["non-temporal stores"] if plan.streams else []
    return f"microkernel of {plan.op.place}: {', '.join(parts)}"


def details(kernel: Kernel) -> list[str]:
    found = [microkernel(plan) for plan in kernel.plans]
    for version in kernel.versions:
        plans = "; ".join(microkernel(plan) for plan in version.plans)
        found.append(f"if {version.condition}: {traits(version)[0]}{plans and '; '}{plans}")
    return found


def speed(kernel: Kernel, limits: Limits) -> list[str]:
    """The kernel's time, and its rates with their shares of the machine's."""
    found = [duration(kernel.seconds or 0)]
    for amount, limit, unit in (
        (kernel.flops, limits.flops_per_second, "GFLOP/s"),
        (kernel.bytes_moved, limits.bytes_per_second, "GB/s"),
    ):
        if amount and kernel.seconds:
            rate = amount / kernel.seconds
            found.append(f"{rate / 1e9:.1f} {unit} ({rate / limit:.0%})")
    return found


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def size(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return plural(count, "byte")


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 1:
            return f"{seconds * scale:.2f} {unit}"
    return f"{seconds * 1e6:.1f} us"


def _sizes(sizes: tuple[int | None, ...]) -> str:
    return "x".join("?" if each is None else str(each) for each in sizes) or "1"
