"""Time the first compile of each program, in a new process with an empty cache, and its memory."""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from pathlib import Path

import linfuse
from linfuse._driver.weights import Weights


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def measure(path: Path) -> None:
    start = time.perf_counter()
    executable = linfuse.compile(path)
    cold = time.perf_counter() - start
    held, peak = megabytes("VmRSS"), megabytes("VmHWM")
    del executable

    text = path.read_bytes()
    weights = Weights.ending(text)
    stored = sum(map(len, weights.digits.values())) / 2e6 if weights else 0
    start = time.perf_counter()
    linfuse.compile(b"\n" + text)
    edited = time.perf_counter() - start
    print(f"{path.stem:24} {cold:7.2f} {edited:9.2f} {stored:11.0f} {held:8.0f} {peak:8.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=Path, metavar="FILE")
    options = parser.parse_args()
    print("An edit moves every line, and changes no kernel.")
    print(f"{'':24}  cold s  edited s  weights MB  held MB  peak MB", flush=True)
    for path in options.programs:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["LINFUSE_CACHE_DIR"] = folder
            process = multiprocessing.get_context("spawn").Process(target=measure, args=[path])
            process.start()
            process.join()


if __name__ == "__main__":
    main()
