"""Whole jobs, as PyTorch's users write them.

A job takes `compile`, which is `torch.compile` with a backend, or leaves its argument as it is. It
gives a function that does one round of the work, and returns a tensor to compare. PyTorch is seeded
before the job is set up, and before each round.
"""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

Compile = Callable[..., Any]
Round = Callable[[], Tensor]


def _tokens(*shape: int) -> Tensor:
    return torch.randint(1000, 30_000, shape)


def embed(compile: Compile) -> Round:
    """An embedding service, whose requests each have their own batch size and length."""
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model = compile(model, dynamic=True)

    def answer(batch: int, length: int) -> Tensor:
        mask = torch.arange(length) < torch.randint(4, length + 1, (batch, 1))
        return model(input_ids=_tokens(batch, length), attention_mask=mask.long())[0][:, 0]

    @torch.no_grad()
    def run() -> Tensor:
        lengths = (torch.tensor([8, 24, 56, 120]) + torch.randint(8, (4,))).tolist()
        return torch.cat([answer(batch, length) for batch in (1, 2, 5) for length in lengths])

    return run


def _logits(model: Any, count: int, **inputs: Any) -> Tensor:
    """Those of `count` greedy steps."""
    output = model.generate(
        **inputs,
        do_sample=False,
        min_new_tokens=count,
        max_new_tokens=count,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(output.logits)


def generate(compile: Compile, **options: Any) -> Round:
    """16 tokens from SmolLM2-135M, with the default cache, which grows."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.forward = compile(model.forward, dynamic=True)

    def run() -> Tensor:
        prompt = _tokens(1, int(torch.randint(24, 32, ())))
        mask = torch.ones_like(prompt)
        return _logits(model, 16, input_ids=prompt, attention_mask=mask, **options)

    return run


def _training(
    compile: Compile,
    model: nn.Module,
    batch: Callable[[], tuple[Tensor, Tensor]],
    criterion: Callable[[Tensor, Tensor], Tensor] = functional.cross_entropy,
) -> Round:
    """Three steps of SGD. The losses say little of the gradients, so one of those is returned."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    loss_of = compile(lambda x, wanted: criterion(model(x), wanted))

    def run() -> Tensor:
        losses = torch.empty(3)
        for step in range(len(losses)):
            optimizer.zero_grad()
            loss = loss_of(*batch())
            loss.backward()
            optimizer.step()
            losses[step] = loss.detach()
        gradient = next(model.parameters()).grad.flatten()
        return torch.cat([losses / losses.max(), gradient / gradient.norm()])

    return run


def train_transformer(compile: Compile) -> Round:
    words, width = 4000, 256
    options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
    layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, **options) for _ in range(3)]
    model = nn.Sequential(
        nn.Embedding(words, width), *layers, nn.Linear(width, words), nn.Flatten(0, 1)
    )
    return _training(
        compile, model, lambda: (torch.randint(words, (8, 96)), torch.randint(words, (8 * 96,)))
    )


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def train_convnet(compile: Compile) -> Round:
    model = nn.Sequential(
        *(_convolution(3, 32), _convolution(32, 64, 2), _convolution(64, 64)),
        *(nn.AvgPool2d(2), _convolution(64, 128)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
    )
    return _training(compile, model, lambda: (torch.randn(32, 3, 32, 32), torch.randint(10, (32,))))


def _classifying(model: Any, batch: int) -> Round:
    return torch.no_grad()(lambda: model(torch.randn(batch, 3, 224, 224)).logits)


def vit(compile: Compile) -> Round:
    name = "google/vit-base-patch16-224"
    return _classifying(compile(transformers.ViTForImageClassification.from_pretrained(name)), 2)


def convnext(compile: Compile) -> Round:
    """ConvNeXt-T, with random weights."""
    configuration = transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.1)
    model = transformers.ConvNextForImageClassification(configuration).eval()
    return _classifying(compile(model), 2)


def t5(compile: Compile) -> Round:
    """T5-small scores pairs of texts of two lengths."""
    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    model = compile(model, dynamic=True)

    def score(length: int) -> Tensor:
        texts = {"input_ids": _tokens(3, length), "decoder_input_ids": _tokens(3, length // 2)}
        return model(**texts, use_cache=False).logits[:, -1]

    return torch.no_grad()(lambda: torch.cat([score(40), score(72)]))


def whisper(compile: Compile) -> Round:
    """Whisper-tiny scores a transcript of 30 seconds of sound."""
    name = "openai/whisper-tiny"
    model = compile(transformers.WhisperForConditionalGeneration.from_pretrained(name))

    @torch.no_grad()
    def run() -> Tensor:
        sound, text = torch.randn(1, 80, 3000), _tokens(1, 24)
        return model(input_features=sound, decoder_input_ids=text, use_cache=False).logits

    return run


class _UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(convolution, nn.GroupNorm(8, outputs), nn.SiLU())

        self.down = nn.ModuleList([block(3, 32), block(32, 64), block(64, 128)])
        self.widen = nn.ConvTranspose2d(128, 64, 2, stride=2)
        self.up = nn.ModuleList([block(128, 32), block(64, 32)])
        self.last = nn.Conv2d(32, 3, 1)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.down[0](image)
        middle = self.down[1](functional.max_pool2d(fine, 2))
        coarse = self.down[2](functional.avg_pool2d(middle, 2))
        middle = self.up[0](torch.cat([middle, self.widen(coarse)], 1))
        middle = functional.interpolate(middle, scale_factor=2, mode="bilinear")
        return self.last(self.up[1](torch.cat([fine, middle], 1)))


def train_unet(compile: Compile) -> Round:
    return _training(
        compile, _UNet(), lambda: tuple(torch.randn(2, 4, 3, 64, 64)), functional.mse_loss
    )


def generate_static(compile: Compile) -> Round:
    """As `generate`, with a cache of one size that is updated in place."""
    return generate(compile, cache_implementation="static")


def embed_autocast(compile: Compile) -> Round:
    """As `embed`, with matrix products in bf16."""
    return torch.autocast("cpu", torch.bfloat16)(embed(compile))


MAIN = [embed, generate, train_transformer, train_convnet]
OTHERS = [vit, convnext, t5, whisper, train_unet, generate_static, embed_autocast]
# How far a result may be from eager's, as a share of its largest element.
TOLERANCES = dict.fromkeys(MAIN + OTHERS, 1e-3) | {embed_autocast: 5e-2}
