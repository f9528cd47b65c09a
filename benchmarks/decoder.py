"""Race llama.cpp on the language model of `examples/generate.py`, with weights in three formats.

It needs that example's packages, `gguf`, and `llama-cpp-python` built for this CPU:

    pip install --no-binary=llama-cpp-python llama-cpp-python==0.3.38

A prompt reads 128 tokens, and a step gives the one after those. The engines take turns, and
llama.cpp's time is the better of its two ways to do attention. linfuse's logits are checked against
PyTorch's. llama.cpp's are not: it rounds activations to the weights' type, or to 8 bits.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import gguf
import llama_cpp as llama
import numpy as np
import torch
from safetensors.torch import load_file
from timing import by_turns
from torch import Tensor

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from generate import MODEL, FourBits, Llama, compile_model, download

CONTEXT, PROMPT = 256, 128
COMPILE_ALONE = """import pickle, sys, time, linfuse
start = time.perf_counter()
executable = pickle.load(sys.stdin.buffer)
print(time.perf_counter() - start, open("/proc/self/statm").read().split()[1])"""


class EightBits(FourBits):
    def encode(self, groups: Tensor) -> list[Tensor]:
        scales = groups.abs().amax(2, keepdim=True) / 127
        return [(groups / scales).nan_to_num().round().char(), scales.half()]

    def decode(self, *parts: Tensor) -> Tensor:
        return parts[0].float() * parts[1].float()


class SixteenBits(FourBits):
    def encode(self, groups: Tensor) -> list[Tensor]:
        return [groups.flatten(1).bfloat16()]

    def decode(self, *parts: Tensor) -> Tensor:
        return parts[0].float()


FORMATS = {"BF16": SixteenBits, "Q8_0": EightBits, "Q4_0": FourBits}


def write_gguf(path: Path, folder: Path, config: dict[str, int], name: str) -> None:
    """It is good for timing alone: it has no tokenizer, and pairs other rotary dimensions."""
    kind, writer = gguf.GGMLQuantizationType[name], gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in load_file(folder / "model.safetensors").items():
        own = kind if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        stored = gguf.quants.quantize(weight.float().numpy(), own)
        writer.add_tensor(names.get_name(key, (".weight",)), stored, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def peer(path: Path, threads: int, flash: int, start: int, count: int) -> Iterator[Callable]:
    """A function with which llama.cpp reads `count` tokens from position `start` on."""
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.flash_attn_type = CONTEXT, flash
    settings.n_threads = settings.n_threads_batch = threads
    context = llama.llama_init_from_model(model, settings)
    tokens = (llama.llama_token * PROMPT)(*range(PROMPT))

    def read(start: int, count: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, start, -1)
        if llama.llama_decode(context, llama.llama_batch_get_one(tokens, count)):
            raise RuntimeError(f"llama.cpp cannot run {path}")
        llama.llama_synchronize(context)

    read(0, PROMPT)
    yield partial(read, start, count)
    llama.llama_free(context)
    llama.llama_model_free(model)


def compile_alone(executable: object) -> tuple[float, int]:
    """The seconds that a new process takes to compile it, and the bytes that it then holds."""
    command, environment = (
        [sys.executable, "-c", COMPILE_ALONE],
        os.environ | {"LINFUSE_CACHE": "0"},
    )
    output = subprocess.check_output(command, input=pickle.dumps(executable), env=environment)
    seconds, pages = output.split()
    return float(seconds), int(pages) * os.sysconf("SC_PAGE_SIZE")


def race(name: str, folder: Path, scratch: Path) -> None:
    model, path = Llama(folder, FORMATS[name]), scratch / "model.gguf"
    write_gguf(path, folder, model.config, name)
    weights, caches = sum(part.nbytes for part in model.buffers()), model.caches(CONTEXT)
    for phase, start, count in (("prompt", 0, PROMPT), ("step", PROMPT, 1)):
        positions = torch.arange(start, start + count)
        executable = compile_model(model, count, caches)
        ours = partial(executable, *(t.numpy() for t in (positions + 1000, positions, *caches)))
        expected = model(positions + 1000, positions, *caches)[0].numpy()
        np.testing.assert_allclose(ours()[0], expected, rtol=0, atol=1e-4 * abs(expected).max())
        with ExitStack() as stack:
            peers = [peer(path, executable.threads, flash, start, count) for flash in (0, 1)]
            mine, *theirs = by_turns([ours, *map(stack.enter_context, peers)])
        seconds, held = compile_alone(executable)
        print(
            f"{name} {phase}: {1e3 * mine:.1f} ms, llama.cpp {1e3 * min(theirs):.1f} ms, ratio "
            f"{mine / min(theirs):.2f}; compiles in {seconds:.1f} s, and holds {held / 1e6:.0f} MB "
            f"for {weights / 1e6:.0f} MB of weights",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    llama._logger.set_verbose(False)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for name in options.formats:
            race(name, download(MODEL), Path(scratch))


if __name__ == "__main__":
    main()
