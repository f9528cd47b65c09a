"""The runtime has no data race, with up to 32 threads and four callers."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_stress_under_thread_sanitizer():
    runtime = ROOT / "cpp" / "runtime"
    sources = [ROOT / "test" / "runtime" / "Stress.cpp", *runtime.glob("*.cpp")]
    subprocess.run(
        ["g++", "-std=c++17", "-O1", "-g", "-fsanitize=thread", f"-I{runtime}", *sources],
        check=True,
    )
    done = subprocess.run(["./a.out"], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "12000 of 12000\n")
