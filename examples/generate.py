"""Generates text with a small language model, whose weights stay in 4 bits and cache in place.

    pip install torch huggingface_hub safetensors 'tokenizers<1'
    python examples/generate.py "The best thing about compilers is"

linfuse knows nothing of the format. It fuses whatever `FourBits.decode` does into each matmul.
"""

import argparse
import json
import time
from pathlib import Path

import linfuse
import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class FourBits(nn.Module):
    """A matrix with two weights in a byte, and a scale for every 32."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        for number, part in enumerate(self.encode(matrix.float().unflatten(1, (-1, 32)))):
            self.register_buffer(f"part{number}", part)

    def encode(self, groups: Tensor) -> list[Tensor]:
        scales = groups.gather(2, groups.abs().argmax(2, keepdim=True)) / -8
        low, high = (groups / scales + 8).nan_to_num(8).round().clamp(0, 15).byte().chunk(2, 2)
        return [low | high << 4, scales.half()]

    def decode(self, pairs: Tensor, scales: Tensor) -> Tensor:
        return (torch.cat((pairs & 15, pairs >> 4), 2).float() - 8) * scales.float()

    def forward(self, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.decode(*(part[rows] for part in self.buffers())).flatten(1)


class Llama(nn.Module):
    """Takes tokens, their positions and the caches. Gives the next logits and the new caches."""

    def __init__(self, folder: Path, matrix: type[nn.Module] = FourBits) -> None:
        super().__init__()
        self.config = json.loads((folder / "config.json").read_text())
        self.head = self.config["hidden_size"] // self.config["num_attention_heads"]
        for key, weight in load_file(folder / "model.safetensors").items():
            name = "_".join(
                part for part in key.split(".")[1:-1] if part not in ("self_attn", "mlp")
            )
            setattr(self, name, matrix(weight) if weight.ndim == 2 else nn.Buffer(weight.float()))

    def caches(self, length: int) -> list[Tensor]:
        shape = (1, self.config["num_key_value_heads"], length, self.head)
        return [torch.zeros(shape) for _ in range(2 * self.config["num_hidden_layers"])]

    def forward(self, tokens: Tensor, positions: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        speeds = self.config["rope_theta"] ** (-torch.arange(0, self.head, 2) / self.head)
        cos, sin = (f(positions[:, None] * speeds) for f in (torch.cos, torch.sin))
        seen = torch.arange(caches[0].shape[2]) <= positions[:, None]

        def normalize(x: Tensor, name: str) -> Tensor:
            return F.rms_norm(x, x.shape[1:], getattr(self, name), self.config["rms_norm_eps"])

        def project(x: Tensor, name: str) -> Tensor:
            return F.linear(x, getattr(self, f"{name}_proj")())

        def heads(x: Tensor) -> Tensor:
            return x.unflatten(1, (-1, self.head)).transpose(0, 1)[None]

        def rotate(x: Tensor) -> Tensor:
            a, b = x.chunk(2, -1)
            return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)

        x, updated = self.embed_tokens(tokens), []
        for n in range(len(caches) // 2):
            h = normalize(x, f"layers_{n}_input_layernorm")
            q, k, v = (heads(project(h, f"layers_{n}_{name}")) for name in "qkv")
            keys = caches[2 * n].index_copy(2, positions, rotate(k))
            values = caches[2 * n + 1].index_copy(2, positions, v)
            mixed = F.scaled_dot_product_attention(rotate(q), keys, values, seen, enable_gqa=True)
            x = x + project(mixed[0].transpose(0, 1).flatten(1), f"layers_{n}_o")
            h = normalize(x, f"layers_{n}_post_attention_layernorm")
            gated = F.silu(project(h, f"layers_{n}_gate")) * project(h, f"layers_{n}_up")
            x = x + project(gated, f"layers_{n}_down")
            updated += [keys, values]
        return F.linear(normalize(x[-1:], "norm"), self.embed_tokens()), *updated


def compile_model(model: Llama, count: int, caches: list[Tensor]) -> linfuse.Executable:
    """For `count` tokens at a time. Each cache is donated to the result that replaces it."""
    program = torch.export.export(model, (torch.arange(count), torch.arange(count), *caches))
    return linfuse.compile(program, donate={2 + n: 1 + n for n in range(len(caches))})


def download(name: str) -> Path:
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best thing about compilers is")
    parser.add_argument("--tokens", type=int, default=100, help="the most to add")
    parser.add_argument(
        "--model", default=MODEL, help="a Llama with tied embeddings, or its folder"
    )
    options = parser.parse_args()

    folder = download(options.model)
    tokenizer, model = Tokenizer.from_file(str(folder / "tokenizer.json")), Llama(folder)
    tokens = tokenizer.encode(options.prompt).ids or [model.config["bos_token_id"]]
    caches = model.caches(len(tokens) + options.tokens)
    step, state = compile_model(model, 1, caches), [cache.numpy() for cache in caches]

    start = time.perf_counter()
    for position in range(len(tokens) + options.tokens - 1):
        logits, *_ = step(np.array([tokens[position]]), np.array([position]), *state)
        if position == len(tokens) - 1:
            tokens.append(int(logits.argmax()))
            if tokens[-1] == model.config["eos_token_id"]:
                break
    print(tokenizer.decode(tokens))
    print(f"{(len(tokens) - 1) / (time.perf_counter() - start):.0f} tokens a second")


if __name__ == "__main__":
    main()
