"""Time each model's export with dynamic sizes beside its static one, on the same inputs.

Both come from `torch.export`, so this needs PyTorch and `transformers` beside linfuse.
"""

import argparse
import statistics
import time
from pathlib import Path

import linfuse
import manifest
import numpy as np
import torch
from define import Model, load_definitions


def check(executable: linfuse.Executable, model: Model, inputs: tuple[torch.Tensor, ...]) -> None:
    expected = model(*inputs).numpy()
    tolerance = model.workload.tolerance * np.abs(expected).max()
    np.testing.assert_allclose(executable(*inputs), expected, rtol=0, atol=tolerance)


def race(name: str, model: Model, threads: int | None, rounds: int, is_hinted: bool) -> float:
    inputs = tuple(map(torch.from_numpy, manifest.make_inputs(model.workload)))
    shapes = [dict.fromkeys(model.dynamic.axes, torch.export.Dim.DYNAMIC) for _ in inputs]
    programs = (
        torch.export.export(model.function, inputs),
        torch.export.export(model.function, model.dynamic.traced, dynamic_shapes=shapes),
    )
    example = inputs if is_hinted else [None] * len(inputs)
    executables, compiles = [], []
    for program in programs:
        start = time.perf_counter()
        executables.append(linfuse.compile(program, threads=threads, example=example, cache=False))
        compiles.append(time.perf_counter() - start)
        check(executables[-1], model, inputs)
    check(executables[-1], model, model.dynamic.checked)

    def seconds(executable: linfuse.Executable) -> float:
        start = time.perf_counter()
        executable(*inputs)
        return time.perf_counter() - start

    # They take turns, as the speed of a shared host drifts.
    times = [[seconds(executable) for executable in executables] for _ in range(rounds)]
    first, second = (statistics.median(own) * 1e3 for own in zip(*times, strict=True))
    ratio = statistics.median(second / first for first, second in times)
    print(
        f"{name}: static {first:.1f} ms, dynamic {second:.1f} ms, ratio {ratio:.2f}; "
        f"they compile in {compiles[0]:.1f} s and {compiles[1]:.1f} s",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the models to time (default: all)")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--example", action="store_true", help="give the inputs as a hint")
    options = parser.parse_args()
    models = load_definitions(Path(__file__).with_name("models"))
    ratios = [
        race(name, models[name], options.threads, options.rounds, options.example)
        for name in options.names or models
    ]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
