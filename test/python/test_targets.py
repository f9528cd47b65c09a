"""A target is a value, and decides which instructions the code has."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import linfuse
import pytest
from linfuse import _native
from linfuse._target import features
from linfuse._target.cpus import MICROARCHITECTURES, Microarchitecture
from linfuse._target.target import Target
from support.assembly import assembly
from support.checks import raises
from support.quantized import convolution
from support.targets import CPU_OF_WIDTH, of_width

SOURCE = """!t = tensor<64x64xf32>
func.func @main(%a: !t) -> !t {
  %p = linalg.matmul ins(%a, %a : !t, !t) outs(%a : !t) -> !t
  %e = math.exp %p : !t
  return %e : !t
}"""


def widest_register(text: str) -> int:
    return max(bits for name, bits in {"xmm": 128, "ymm": 256, "zmm": 512}.items() if name in text)


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
def test_the_target_sets_the_width(vector_bits):
    assert widest_register(assembly(SOURCE, CPU_OF_WIDTH[vector_bits])) == vector_bits


@pytest.mark.parametrize("vector_bits", [128, 256])
def test_the_variable_narrows_the_host(monkeypatch, vector_bits):
    of_width(vector_bits)
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", str(vector_bits))
    text = assembly(SOURCE)
    assert widest_register(text) == vector_bits
    assert bool(re.search(r":\s+v[a-z]+", text)) == (vector_bits > 128), "AVX's names start with v"


def test_zen_mixes_no_sse4a_into_avx_code():
    """LLVM would take `extrq` for the bytes of three channels."""
    text = assembly(convolution(3, stride=2).source, "znver3")
    assert not re.search(r"\b(extrq|insertq)\b", text)


def test_llvm_knows_each_name_that_has_a_record():
    for name, record in MICROARCHITECTURES.items():
        assert Target.named(name, 1).l2_bytes == record.l2_bytes


def test_an_unknown_microarchitecture_gets_the_defaults():
    target = Target.named("x86-64-v4", 1)
    assert (target.l3_bytes, target.has_fast_gather) == (Microarchitecture().l3_bytes, False)
    assert (target.vector_bytes, target.vector_registers) == (64, 32)


def test_the_host_runs_itself_whatever_a_hypervisor_hides():
    assert Target.named(None, 1).why_not_on_host() is None
    assert Target.named("x86-64", 1).why_not_on_host() is None


def test_a_cpu_with_other_instructions_is_refused():
    with raises("bdver2", "xop"):  # No later CPU has that extension.
        linfuse.compile(SOURCE, target="bdver2")


@pytest.mark.parametrize(
    ("cpu", "extensions"),
    [
        ("armv8-a", {"neon"}),
        ("neoverse-n1", {"neon", "dotprod"}),
        ("neoverse-v2", {"neon", "dotprod", "i8mm", "bf16"}),
    ],
)
def test_an_arm_core_gets_neon_and_never_sve(cpu, extensions):
    target = Target.named(cpu, 1)
    assert (target.architecture, set(target.hwcaps)) == ("aarch64", extensions)
    assert (target.vector_bytes, target.vector_registers) == (16, 32)
    text = assembly(SOURCE, cpu)
    assert re.search(r"fmla\tv\d+.4s, v\d+.4s, v\d+.s\[3\]", text)
    assert not re.search(r"\b[zp]\d+[./]", text)


def test_an_arm_host_has_what_linux_reports(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(_native, "host_cpu", lambda: ("neoverse-v1", {"neon": True, "sve": True}))
    monkeypatch.setattr(features, "_auxiliary", {16: 1 << 1 | 1 << 20 | 1 << 22, 26: 1 << 14}.get)
    host = Target.named(None, 1)
    assert (host.cpu, host.features) == ("neoverse-v1", "+bf16,+dotprod,-i8mm,+neon")
    assert Target.named("neoverse-n1", 1).why_not_on_host() is None
    assert "lacks i8mm" in Target.named("neoverse-v2", 1).why_not_on_host()
    assert "x86_64" in Target.named("x86-64", 1).why_not_on_host()


def test_another_architecture_is_refused():
    foreign = "neoverse-n1" if platform.machine() == "x86_64" else "x86-64"
    with raises(foreign, "aarch64", "x86_64"):
        linfuse.compile(SOURCE, target=foreign)


def test_a_gemm_nears_the_peak_of_neoverse_cores():
    """By `llvm-mca`'s model, which times nothing."""
    script = Path(__file__).parents[2] / "benchmarks/inner_loops.py"
    report = subprocess.run([sys.executable, script], check=True, capture_output=True, text=True)
    shares = re.findall(r"neoverse-(n1|v2) +(f32|i8) +([\d.]+)%", report.stdout)
    assert len(shares) == 4 and all(float(share) >= 90 for *_, share in shares), report.stdout


@pytest.mark.parametrize("name", ["zen4", "", "pentium4", "x86-64\0", "\ud800", 3])
def test_a_wrong_name_is_refused(name, capfd):
    with raises("target"):
        linfuse.compile(SOURCE, target=name)
    assert not capfd.readouterr().err
