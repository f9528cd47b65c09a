"""Time attention beside PyTorch's fused kernel, by turns in one process."""

import argparse
import re
import sys
from pathlib import Path

import linfuse
import torch
from timing import by_turns
from torch.nn.functional import scaled_dot_product_attention


class Attention(torch.nn.Module):
    def __init__(self, is_causal: bool) -> None:
        super().__init__()
        self.is_causal = is_causal

    def forward(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=self.is_causal, enable_gqa=True)


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def race(tokens: int, is_causal: bool, options: argparse.Namespace) -> str:
    heads = options.heads, *[options.key_heads or options.heads] * 2
    tensors = tuple(torch.randn(1, count, tokens, options.width) for count in heads)
    module, length = Attention(is_causal), torch.export.Dim("length")
    shapes = [{2: length}] * 3 if options.dynamic else None
    exported = torch.export.export(module, tensors, dynamic_shapes=shapes)
    compiled = linfuse.compile(exported, threads=options.threads)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, result = resident_mib("VmRSS"), compiled(*tensors)
    grown = resident_mib("VmHWM") - before
    if not torch.allclose(torch.as_tensor(result), module(*tensors), atol=1e-5):
        sys.exit("the results differ")
    calls = [lambda: compiled(*tensors), lambda: module(*tensors)]
    ours, theirs = by_turns(calls, options.rounds, seconds=0.2, pause=0.05)
    return f"{ours * 1e3:10.1f}  {theirs * 1e3:10.1f}  {ours / theirs:5.2f}  {grown:16.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tokens", type=int, nargs="*", default=[4096, 16384])
    add("--heads", type=int, default=8)
    add("--key-heads", type=int, help="fewer, for grouped heads")
    add("--width", type=int, default=64, help="of a head")
    add("--dynamic", action="store_true", help="compile for any length")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--rounds", type=int, default=3, help="one takes 25 s on two cores, at the default sizes")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    print("tokens  causal  linfuse ms  PyTorch ms  ratio  peak growth, MiB")
    for tokens in options.tokens:
        for is_causal in (False, True):
            print(f"{tokens:6}  {is_causal!s:6}  {race(tokens, is_causal, options)}", flush=True)


if __name__ == "__main__":
    main()
