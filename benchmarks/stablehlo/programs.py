"""Programs as a user of JAX writes them. Each maker returns a function and its two arguments."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Program = tuple[Callable[[Any, Any], Any], Any, np.ndarray]  # Function, parameters and input.
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def weights(*shape: int) -> np.ndarray:
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[:-1])))


def dense(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    return weights(inputs, outputs), normal(outputs) / 10


def linear(parameters: Any, x: Any) -> Any:
    return x @ parameters[0] + parameters[1]


def layer_norm(parameters: Any, x: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * parameters[0] + parameters[1]


def transformer(batch: int = 8, length: int = 128, width: int = 256, heads: int = 8) -> Program:
    def block(p: Any, x: Any) -> Any:
        qkv = jnp.split(linear(p["qkv"], layer_norm(p["norm1"], x)), 3, -1)
        q, k, v = (each.reshape(batch, length, heads, -1) for each in qkv)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(width // heads)
        scores = jnp.where(jnp.tri(length, dtype=bool), scores, -1e30)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)
        x = x + linear(p["out"], mixed.reshape(x.shape))
        return x + linear(p["down"], jax.nn.gelu(linear(p["up"], layer_norm(p["norm2"], x))))

    parameters = {
        "qkv": dense(width, 3 * width),
        "out": dense(width, width),
        "up": dense(width, 4 * width),
        "down": dense(4 * width, width),
        **{name: (1 + normal(width) / 10, normal(width) / 10) for name in ("norm1", "norm2")},
    }
    return block, parameters, normal(batch, length, width)


def convnet(batch: int = 32, size: int = 32, width: int = 32) -> Program:
    def convolve(parameters: Any, x: Any, stride: int = 1) -> Any:
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, parameters[0], (stride,) * 2, "SAME", None, None, layout)
        return jax.nn.relu(y + parameters[1])

    def network(p: Any, x: Any) -> Any:
        x = convolve(p[1], convolve(p[0], x))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = convolve(p[3], convolve(p[2], x), stride=2)
        return linear(p[4], x.mean((1, 2)))

    channels = [3, width, width, 2 * width, 4 * width]
    filters = [(weights(3, 3, a, b), normal(b) / 10) for a, b in pairwise(channels)]
    return network, [*filters, dense(channels[-1], 10)], normal(batch, size, size, 3)


def recurrence(steps: int = 128, batch: int = 16, width: int = 256) -> Program:
    def lstm(p: Any, xs: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            hidden, cell = state
            keep, admit, new, show = jnp.split(linear(p[0], x) + hidden @ p[1], 4, -1)
            cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell), hidden

        return lax.scan(step, (jnp.zeros((batch, width)),) * 2, xs)[1]

    return lstm, (dense(width, 4 * width), weights(width, 4 * width)), normal(steps, batch, width)


def gradient(make: Callable[[], Program]) -> Program:
    function, parameters, x = make()
    return jax.grad(lambda p, x: jnp.mean(function(p, x) ** 2)), parameters, x


def _with_gradients(**makers: Callable[[], Program]) -> dict[str, Callable[[], Program]]:
    return makers | {f"{name}_grad": partial(gradient, make) for name, make in makers.items()}


MAIN = _with_gradients(transformer=transformer, convnet=convnet, scan=recurrence)
OTHERS = _with_gradients(
    small_transformer=partial(transformer, 1, 64, 128, 4),
    small_convnet=partial(convnet, 4, 28, 16),
    small_scan=partial(recurrence, 500, 1, 64),
)
