"""The share of a core's peak that `llvm-mca` expects of the inner loop of a GEMM.

Nothing runs, so this works for any CPU on any host. The peak is the rate at which the core's pipes
take the loop's products alone. `llvm-mca` assumes that each load finds its data in L1.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from importlib.resources import files
from tempfile import NamedTemporaryFile

from linfuse._driver.compile import code_of
from linfuse._driver.options import Options
from linfuse._driver.recipe import SourceHandle
from linfuse._target.target import Target

TOTALS = {"f32": "f32", "f64": "f64", "i8": "i32"}
PRODUCT = re.compile(r"fmla|vfmadd|[usbf]+dot|vpdp|vdpbf|v?pmaddwd")
INSTRUCTION = re.compile(r"^ *(\w+): +\t(.*?)(?: <.*| *(?:# |//).*)?$", re.MULTILINE)
BRANCH = re.compile(r"((?:b|b\.\w+|[ct]bn?z|j\w+)\s.*)0x(\w+)")


def gemm(element: str, size: int) -> str:
    narrow, wide = (f"tensor<{size}x{size}x{of}>" for of in (element, TOTALS[element]))
    return f"""func.func @main(%a: {narrow}, %b: {narrow}, %c: {wide}) -> {wide} {{
      %r = linalg.matmul ins(%a, %b : {narrow}, {narrow}) outs(%c : {wide}) -> {wide}
      return %r : {wide}
    }}"""


def disassemble(source: str, target: Target) -> Iterator[str]:
    """The listing of each object file."""
    code, _ = code_of(SourceHandle(source), Options.checked(), target, cache=False)
    for content in code.objects.files:
        with NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            yield _tool("llvm-objdump", "-d", "--no-show-raw-insn", file.name)


def inner_loop(source: str, target: Target) -> list[str]:
    """Of the loops that hold no other branch, the one with the most products."""
    loops = []
    for listing in disassemble(source, target):
        run: dict[str, str] = {}
        for address, text in INSTRUCTION.findall(listing):
            run[address] = text
            if branch := BRANCH.fullmatch(text):
                if branch[2] in run:
                    lines = list(run.values())[list(run).index(branch[2]) : -1]
                    loops.append([*lines, f"{branch[1]}."])
                run = {}
    return max(loops, key=lambda loop: len(products(loop)))


def products(loop: list[str]) -> list[str]:
    return list(filter(PRODUCT.search, loop))


def share_of_peak(loop: list[str], target: Target) -> float:
    def figure(name: str, lines: list[str]) -> float:
        flags = f"-mtriple={target.triple}", f"-mcpu={target.tuned_cpu}", "-iterations=100"
        report = _tool("llvm-mca", *flags, given="\n".join(lines))
        return float(re.findall(rf"{name}: +(\S+)", report)[0])

    return 100 * figure("Block RThroughput", products(loop)) / figure("Total Cycles", loop)


def _tool(name: str, *arguments: str, given: str | None = None) -> str:
    command = [str(files("llvm") / "bin" / name), *arguments]
    return subprocess.run(command, input=given, check=True, capture_output=True, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cpus", nargs="*", default=["neoverse-n1", "neoverse-v2"])
    parser.add_argument("--elements", nargs="+", choices=TOTALS, default=["f32", "i8"])
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--show", action="store_true", help="print each loop")
    options = parser.parse_args()
    for cpu in options.cpus:
        for element in options.elements:
            target = Target.named(cpu, threads=2)
            loop = inner_loop(gemm(element, options.size), target)
            if not products(loop):
                print(f"{cpu:16}{element:4} has no fused or dot product")
                continue
            counts = f"{len(products(loop))} products in {len(loop)} instructions"
            print(f"{cpu:16}{element:4}{share_of_peak(loop, target):7.1%} of the peak, {counts}")
            print(*(f"    {line}\n" for line in loop if options.show), sep="", end="")


if __name__ == "__main__":
    main()
