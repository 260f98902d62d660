"""Flax and JAX models, through jax2onnx. See converter_cases.py."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax2onnx
from converter_cases import RANDOM, Exported, Feeds, main, model, noise, noises, tokens
from flax import nnx
from jax import Array

Pair = tuple[Array, Array]

RNGS = nnx.Rngs(0)


def convert(function: Callable[..., Any], feeds: Feeds, *shapes: tuple[int | str, ...]) -> Exported:
    """A name in a shape stands for a dynamic extent."""
    inputs = [
        jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, feeds[0], strict=True)
    ]
    return jax2onnx.to_onnx(function, inputs), feeds


def sentences() -> Feeds:
    return [[tokens(2, 7)], [tokens(3, 12)]]


@model
def flax_gpt() -> Exported:
    embed, norm = nnx.Embed(50, 16, rngs=RNGS), nnx.RMSNorm(16, rngs=RNGS)
    attend = nnx.MultiHeadAttention(2, 16, decode=False, rngs=RNGS)
    up, down = nnx.Linear(16, 64, rngs=RNGS), nnx.Linear(32, 16, rngs=RNGS)

    def forward(ids: Array) -> Pair:
        places = jax.lax.iota(jnp.int32, ids.shape[1])
        angles = places[:, None] / 100 ** (jnp.arange(8) / 8)
        x = embed(ids) + jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
        x += attend(norm(x), mask=(places[:, None] >= places) & (ids > 0)[:, None, None])
        gate, value = jnp.split(up(x), 2, -1)
        logits = (x + down(nnx.silu(gate) * value)) @ embed.embedding[...].T
        return jnp.take_along_axis(nnx.log_softmax(logits), ids[..., None], -1), logits[:, -1]

    return convert(forward, sentences(), ("B", "T"))


@model
def flax_vit() -> Exported:
    patches, norm = nnx.Conv(3, 16, (4, 4), 4, rngs=RNGS), nnx.LayerNorm(16, rngs=RNGS)
    attend = nnx.MultiHeadAttention(4, 16, decode=False, rngs=RNGS)
    first, head = noise(1, 1, 16), nnx.Linear(16, 5, rngs=RNGS)

    def forward(images: Array) -> Array:
        x = patches(images).reshape(images.shape[0], -1, 16)
        x = jnp.concatenate([jnp.tile(first, (images.shape[0], 1, 1)), x], 1)
        return head(nnx.gelu(x + attend(norm(x)))[:, 0])

    return convert(forward, noises((2, 16, 12, 3), (3, 16, 12, 3)), ("B", 16, 12, 3))


@model
def flax_unet() -> Exported:
    down = nnx.Conv(3, 8, (3, 3), 2, rngs=RNGS)
    wrap = nnx.Conv(8, 8, (3, 3), padding="CIRCULAR", feature_group_count=2, rngs=RNGS)
    norm, up = nnx.GroupNorm(8, 2, rngs=RNGS), nnx.ConvTranspose(8, 4, (3, 3), (2, 2), rngs=RNGS)

    def forward(images: Array) -> Array:
        x = nnx.silu(norm(wrap(down(images))))
        low = nnx.avg_pool(x, window_shape=(2, 2), strides=(2, 2))
        return jnp.concatenate([up(x + jnp.repeat(jnp.repeat(low, 2, 1), 2, 2)), images], -1)

    return convert(forward, noises((2, 16, 12, 3), (3, 16, 12, 3)), ("B", 16, 12, 3))


@model
def jax_selective_scan() -> Exported:
    decay, into, out = -abs(noise(6, 4)), noise(6, 4), noise(6, 4)

    def step(state: Array, x: Array) -> Pair:
        rate = jax.nn.softplus(x)[..., None]
        state = jnp.exp(rate * decay) * state + rate * x[..., None] * (x @ into)[:, None]
        return state, jnp.einsum("bdn,bn->bd", state, x @ out)

    def forward(x: Array) -> Pair:
        return jax.lax.scan(step, jnp.zeros((x.shape[0], 6, 4)), x.swapaxes(0, 1))

    return convert(forward, noises((2, 7, 6), (3, 12, 6)), ("B", "T", 6))


@model
def jax_mixture_of_experts() -> Exported:
    router, up, down = noise(8, 4), noise(4, 8, 12), noise(4, 12, 8)

    def forward(x: Array) -> Pair:
        scores, chosen = jax.lax.top_k(x @ router, 2)
        hidden = jax.nn.gelu(jnp.einsum("td,tkdh->tkh", x, jnp.asarray(up)[chosen]))
        each = jnp.einsum("tkh,tkhd->tkd", hidden, jnp.asarray(down)[chosen])
        load = jnp.cumsum(jax.nn.one_hot(chosen[:, 0], 4), axis=0)
        return (each * jax.nn.softmax(scores)[..., None]).sum(1), load

    return convert(forward, noises((5, 8), (19, 8)), ("T", 8))


@model
def jax_graph_network() -> Exported:
    message, update = nnx.Linear(12, 6, rngs=RNGS), nnx.Linear(6, 6, rngs=RNGS)

    def forward(nodes: Array, edges: Array) -> Array:
        senders, receivers = edges[:, 0], edges[:, 1]
        sent = jnp.tanh(message(jnp.concatenate([nodes[senders], nodes[receivers]], -1)))
        total = jnp.zeros_like(nodes).at[receivers].add(sent)
        return update(total + nodes.at[receivers].max(sent))

    feeds = [[noise(n, 6), RANDOM.randint(0, n, (e, 2), "int32")] for n, e in [(5, 9), (11, 30)]]
    return convert(forward, feeds, ("N", 6), ("E", 2))


@model
def jax_equilibrium() -> Exported:
    weights = noise(6, 6) / 6

    def forward(x: Array) -> Array:
        def step(pair: Pair) -> Pair:
            return pair[1], jnp.tanh(pair[1] @ weights + x)

        start = (jnp.zeros_like(x), x)
        z = jax.lax.while_loop(lambda p: jnp.abs(p[0] - p[1]).max() > 1e-2, step, start)[1]
        return jax.lax.cond(z.sum() > 0, jnp.sin, jnp.cos, z)

    return convert(forward, noises((2, 6), (5, 6)), ("B", 6))


@model
def jax_cached_attention() -> Exported:
    def forward(query: Array, cache: Array, place: Array) -> Pair:
        cache = jax.lax.dynamic_update_slice(cache, query, (0, place[0], 0, 0))
        window = jax.lax.dynamic_slice_in_dim(cache, place[0] - 3, 4, 1)
        return jax.nn.dot_product_attention(query, window, window), cache

    feeds = [
        [noise(b, 1, 2, 4), noise(b, 12, 2, 4), RANDOM.randint(3, 12, 1, "int32")] for b in (2, 3)
    ]
    return convert(forward, feeds, ("B", 1, 2, 4), ("B", 12, 2, 4), (1,))


if __name__ == "__main__":
    main()
