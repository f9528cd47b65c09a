"""A target is a value, and decides which instructions the code has."""

import re
import subprocess
from importlib.resources import files

import linfuse
import pytest
from linfuse._target.cpus import MICROARCHITECTURES, Microarchitecture
from linfuse._target.target import Target
from support.checks import file, raises
from support.targets import of_width

SOURCE = """!t = tensor<64x64xf32>
func.func @main(%a: !t) -> !t {
  %p = linalg.matmul ins(%a, %a : !t, !t) outs(%a : !t) -> !t
  %e = math.exp %p : !t
  return %e : !t
}"""


def assembly(**options) -> str:
    code = linfuse.compile(SOURCE, cache=False, **options)._program.image.object_code()
    command = [str(files("llvm") / "bin" / "llvm-objdump"), "-d", "--no-show-raw-insn", file(code)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def widest_register(text: str) -> int:
    return max(bits for name, bits in {"xmm": 128, "ymm": 256, "zmm": 512}.items() if name in text)


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
def test_the_target_sets_the_width(vector_bits):
    assert widest_register(assembly(target=of_width(vector_bits))) == vector_bits


@pytest.mark.parametrize("vector_bits", [128, 256])
def test_the_variable_narrows_the_host(monkeypatch, vector_bits):
    of_width(vector_bits)
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", str(vector_bits))
    text = assembly()
    assert widest_register(text) == vector_bits
    assert bool(re.search(r":\s+v[a-z]+", text)) == (vector_bits > 128), "AVX's names start with v"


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


@pytest.mark.parametrize("name", ["zen4", "", "pentium4", "x86-64\0", "\ud800", 3])
def test_a_wrong_name_is_refused(name, capfd):
    with raises("target"):
        linfuse.compile(SOURCE, target=name)
    assert not capfd.readouterr().err
