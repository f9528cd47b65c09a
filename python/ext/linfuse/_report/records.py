"""The facts of a report. Their field names are the keys of its JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SourceOp:
    """An op as the user wrote it."""

    id: int  # Its place among the ops of the program, with calls inlined.
    name: str
    file: str | None  # None for the source itself, whose ops may name other files with `loc`.
    line: int | None

    @property
    def place(self) -> str:
        if self.line is None:
            return "an unknown line"
        return f"line {self.line}" if self.file is None else f"{self.file}:{self.line}"

    def __str__(self) -> str:
        return f"{self.name} at {self.place}"


@dataclass(frozen=True)
class Plan:
    """How one op of a kernel runs on a tile. A block has a size for each loop, or 0."""

    op: SourceOp  # The last of those that were merged into it.
    vector_loop: int
    register_block: tuple[int, ...]
    cache_block: tuple[int, ...]  # Empty if the tile is not cut further.
    packed: tuple[int, ...]  # The inputs that it copies into contiguous panels.
    streams: bool  # Whether it has non-temporal stores.


@dataclass(frozen=True)
class Kernel:
    """Ops that run together, a tile at a time. A figure that depends on a dynamic size is None."""

    id: int
    ops: tuple[SourceOp, ...]
    loop_sizes: tuple[int | None, ...]  # Of its last op.
    tile_sizes: tuple[int | None, ...]
    vectorized: bool
    threaded: bool
    bytes_saved: int | None  # Of the intermediates that it never holds whole.
    bytes_moved: int | None  # Of the arrays that it reads and writes.
    flops: int | None  # With a math function as one.
    seconds: float | None = None  # In one call, if it was profiled.
    plans: tuple[Plan, ...] = ()
    # What runs in its place for some dynamic sizes. The first whose condition holds is taken.
    versions: tuple["Kernel", ...] = ()
    condition: str | None = None  # Of such a version.


@dataclass(frozen=True)
class Unfused:
    """A producer and its consumer, in different kernels."""

    producer: SourceOp
    consumer: SourceOp
    reason: str


@dataclass(frozen=True)
class Unvectorized:
    """An op that runs as scalar loops."""

    op: SourceOp
    reason: str


@dataclass(frozen=True)
class Note:
    """Whether a fusion of a named kind, such as attention, was made at an op: how, or why not."""

    topic: str
    op: SourceOp
    fused: bool
    text: str


@dataclass(frozen=True)
class Limits:
    """What this machine was measured to do, on the threads of the compile."""

    flops_per_second: float  # In f32.
    bytes_per_second: float  # Read from memory.


@dataclass(frozen=True)
class Facts:
    signature: str
    threads: int
    kernels: tuple[Kernel, ...]
    unfused: tuple[Unfused, ...]
    unvectorized: tuple[Unvectorized, ...]
    precomputed: tuple[SourceOp, ...]  # Ops on constants alone, which ran during the compile.
    limits: Limits | None = None
    notes: tuple[Note, ...] = ()
