"""Writes decoders of Llama's kind with seeded weights, as Optimum and onnxruntime-genai export
them, and works out their logits with numpy alone."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from graphs import Net
from onnx import TensorProto, helper

BLOCK = 32  # weights that share a scale
EPSILON = 1e-5
PERIOD = BLOCK * 131_071  # of the noise that all weights are cut from


@dataclass(frozen=True)
class Sizes:
    layers: int
    hidden: int
    inner: int
    heads: int
    groups: int  # heads of keys and values
    vocabulary: int
    positions: int  # the most that the tables of rotations hold

    @property
    def depth(self) -> int:
        return self.hidden // self.heads

    @property
    def frequencies(self) -> np.ndarray:
        return (1e5 ** (-np.arange(0, self.depth, 2) / self.depth)).astype(np.float32)


LLAMA_1B = Sizes(16, 2048, 8192, 32, 8, 128_256, 4096)
SMOLLM2 = Sizes(30, 576, 1536, 9, 3, 49_152, 8192)


@dataclass(frozen=True)
class Matrix:
    depth: int
    columns: int
    start: int  # in the noise, at a block's first weight


def cut(noise: np.ndarray, start: int, count: int) -> np.ndarray:
    return np.resize(np.roll(noise, -start)[:count], count)


class Weights:
    """A model's matrices, as pieces of one period of noise, since drawing a billion numbers would
    take longer than the benchmark. Four-bit ones have their depth last, as in MatMulNBits."""

    def __init__(self, sizes: Sizes, is_int4: bool) -> None:
        self.random, self.is_int4 = np.random.default_rng(0), is_int4
        spread = 1 / math.sqrt(sizes.hidden)
        codes = self.random.integers(1, 16, PERIOD, np.uint8)
        scales = self.random.uniform(0.15, 0.3, PERIOD // BLOCK) * spread
        self.codes, self.scales = codes[::2] | codes[1::2] << 4, scales.astype(np.float16)
        if is_int4:
            self.noise = (codes - np.float32(8)) * self.scales.repeat(BLOCK)
        else:
            noise = self.random.standard_normal(PERIOD, np.float32) * spread
            self.noise = noise.astype(np.float16).astype(np.float32)
        hidden, inner, shared = sizes.hidden, sizes.inner, sizes.groups * sizes.depth
        shapes = {"o": (hidden, hidden), "gate": (hidden, inner), "up": (hidden, inner)}
        shapes |= {"down": (inner, hidden), "qkv": (hidden, hidden + 2 * shared)}
        self.layers = [
            {name: self.matrix(*shape) for name, shape in shapes.items()}
            for _ in range(sizes.layers)
        ]
        self.head = self.matrix(hidden, sizes.vocabulary)
        self.table = self.matrix(sizes.vocabulary, hidden)
        gains = self.random.uniform(0.5, 1.5, (2 * sizes.layers + 1, hidden))
        self.gains = gains.astype(np.float16).astype(np.float32)
        self.half_noise = self.noise.astype(np.float16)

    def matrix(self, depth: int, columns: int) -> Matrix:
        return Matrix(depth, columns, BLOCK * int(self.random.integers(PERIOD // BLOCK)))

    def rows(self, m: Matrix, dtype: type = np.float32) -> np.ndarray:
        """Its piece of the noise as [depth, columns], whatever the model's matrices are."""
        noise = self.half_noise if dtype == np.float16 else self.noise
        return cut(noise, m.start, m.depth * m.columns).reshape(m.depth, m.columns)

    def values(self, m: Matrix) -> np.ndarray:
        return self.rows(m).reshape(m.columns, m.depth).T if self.is_int4 else self.rows(m)

    def multiplied_bytes(self, dtype: type) -> float:
        """Those that a token has to read."""
        matrices = [self.head, *(m for layer in self.layers for m in layer.values())]
        size = np.dtype(dtype).itemsize
        return sum(m.depth * m.columns for m in matrices) * (
            0.5 + size / BLOCK if self.is_int4 else size
        )


def past_names(sizes: Sizes, stem: str = "past_key_values") -> list[str]:
    return [f"{stem}.{i}.{kind}" for i in range(sizes.layers) for kind in ("key", "value")]


def logits_of(sizes: Sizes, weights: Weights, token: int, pasts: list[np.ndarray]) -> np.ndarray:
    """[1, 1, vocabulary], for one token after those pasts."""
    angles = np.tile(pasts[0].shape[2] * sizes.frequencies, 2)
    gains, shared = iter(weights.gains), sizes.groups * sizes.depth

    def norm(x: np.ndarray) -> np.ndarray:
        return x / np.sqrt(np.mean(x * x) + EPSILON) * next(gains)

    def rotated(x: np.ndarray) -> np.ndarray:
        low, high = np.split(x, 2, axis=-1)
        return x * np.cos(angles) + np.concatenate([-high, low], -1) * np.sin(angles)

    start = weights.table.start + token * sizes.hidden
    x = cut(weights.half_noise, start % PERIOD, sizes.hidden).astype(np.float32)
    for layer, keys, values in zip(weights.layers, pasts[::2], pasts[1::2], strict=True):
        parts = np.split(norm(x) @ weights.values(layer["qkv"]), [-2 * shared, -shared])
        q, k, v = (part.reshape(sizes.groups, -1, sizes.depth) for part in parts)
        scores = rotated(q) @ np.concatenate([keys[0], rotated(k)], 1).swapaxes(1, 2)
        shares = np.exp((scores - scores.max(-1, keepdims=True)) / math.sqrt(sizes.depth))
        mixed = shares / shares.sum(-1, keepdims=True) @ np.concatenate([values[0], v], 1)
        x = x + mixed.ravel() @ weights.values(layer["o"])
        y = norm(x)
        gate, up = (y @ weights.values(layer[name]) for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights.values(layer["down"])
    return (norm(x) @ weights.values(weights.head)).reshape(1, 1, -1)


class Export(Net):
    """What both exporters write. Large constants go to `data`, if there is such a file."""

    def __init__(self, sizes: Sizes, weights: Weights, dtype: type, data: BinaryIO | None) -> None:
        super().__init__()
        self.sizes, self.source, self.dtype, self.data = sizes, weights, dtype, data
        self.kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.gains = iter(weights.gains)
        self.declare("input_ids", TensorProto.INT64, "sequence_length")
        self.declare("attention_mask", TensorProto.INT64, "total_sequence_length")

    def declare(self, name: str, kind: int, *shape: int | str) -> None:
        self.graph.input.append(helper.make_tensor_value_info(name, kind, ["batch_size", *shape]))

    def stored(self, values: np.ndarray) -> str:
        if not self.data:
            return self.constant(values, values.dtype.type)
        name, kind = (
            f"c{len(self.graph.initializer)}",
            helper.np_dtype_to_tensor_dtype(values.dtype),
        )
        tensor = self.graph.initializer.add(name=name, data_type=kind, dims=values.shape)
        tensor.data_location = TensorProto.EXTERNAL
        offset = self.data.seek(-self.data.tell() % 4096, 1)
        place = {"location": Path(self.data.name).name, "offset": offset, "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(np.ascontiguousarray(values).data)
        return name

    def next_gain(self) -> str:
        return self.constant(next(self.gains), self.dtype)

    def give(self, x: str, name: str) -> str:
        """Makes an output of the latest node one of the graph's."""
        outputs = self.graph.node[-1].output
        outputs[list(outputs).index(x)] = name
        self.graph.output.add(name=name)
        return name

    def embedded(self) -> str:
        for name in past_names(self.sizes):
            self.declare(
                name, self.kind, self.sizes.groups, "past_sequence_length", self.sizes.depth
            )
        table = self.source.rows(self.source.table, np.float16).astype(self.dtype, copy=False)
        return self.op("Gather", self.stored(table), "input_ids")

    def times(self, x: str, m: Matrix) -> str:
        return self.op("MatMul", x, self.stored(self.source.rows(m, self.dtype)))

    def gated(self, x: str, layer: dict[str, Matrix]) -> str:
        gate = self.silu(self.times(x, layer["gate"]))
        return self.times(self.op("Mul", gate, self.times(x, layer["up"])), layer["down"])

    def last_layers(self, x: str, chooses: bool) -> None:
        logits = self.give(self.times(x, self.source.head), "logits")
        outputs = [value.name for value in self.graph.output]
        del self.graph.output[:]
        for name in (logits, *outputs[:-1]):
            self.graph.output.add(name=name).type.tensor_type.elem_type = self.kind
        if chooses:
            last = self.op("Gather", logits, self.constant(-1), axis=1)
            self.give(self.op("ArgMax", last, axis=1, keepdims=0), "token")
            self.graph.output[-1].type.tensor_type.elem_type = TensorProto.INT64


class Optimum(Export):
    def cast(self, x: str, kind: int) -> str:
        return self.op("Cast", x, to=kind)

    def unsqueezed(self, x: str, *axes: int) -> str:
        return self.op("Unsqueeze", x, self.constant(axes))

    def lengths(self, x: str, *axes: int) -> str:
        return self.op("Gather", self.op("Shape", x), self.constant(axes))

    def counting(self, start: str, end: str) -> str:
        return self.op(
            "Range", self.op("Squeeze", start), self.op("Squeeze", end), self.constant(1)
        )

    def mask(self) -> str:
        """Causal, and gathered from attention_mask."""
        past, zero = self.lengths("past_key_values.0.key", 2), self.constant([0])
        total = self.op("Add", past, self.lengths("input_ids", 1))
        keys = self.unsqueezed(self.counting(zero, total), 0, 1, 2)
        causal = self.op("LessOrEqual", keys, self.unsqueezed(self.counting(past, total), 0, 1, 3))
        items = self.unsqueezed(self.counting(zero, self.lengths("input_ids", 0)), 1, 2, 3)
        places = self.op("Add", keys, self.op("Mul", items, self.lengths("attention_mask", 1)))
        given = self.op("Flatten", self.cast("attention_mask", TensorProto.BOOL), axis=2)
        found = self.op("Reshape", self.op("Gather", given, places), self.op("Shape", places))
        return self.op("And", causal, found)

    def rotations(self) -> list[str]:
        positions = self.cast(self.unsqueezed("position_ids", 1), TensorProto.FLOAT)
        angles = self.op("MatMul", self.real(self.sizes.frequencies[None, :, None]), positions)
        angles = self.op("Transpose", angles, perm=[0, 2, 1])
        angles = self.op("Concat", angles, angles, axis=-1)
        return [
            self.unsqueezed(self.cast(self.op(f, angles), self.kind), 1) for f in ("Cos", "Sin")
        ]

    def rotated(self, x: str, cosines: str, sines: str) -> str:
        ends = [self.constant([i * self.sizes.depth // 2]) for i in range(3)]
        low, high = (self.op("Slice", x, *ends[i : i + 2], self.constant([3])) for i in range(2))
        turned = self.op("Concat", self.op("Neg", high), low, axis=-1)
        return self.op("Add", self.op("Mul", x, cosines), self.op("Mul", turned, sines))

    def norm(self, x: str) -> str:
        wide = self.cast(x, TensorProto.FLOAT)
        mean = self.op("ReduceMean", self.op("Pow", wide, self.real(2)), self.constant([-1]))
        root = self.op("Sqrt", self.op("Add", mean, self.real(EPSILON)))
        y = self.op("Mul", wide, self.op("Div", self.real(1), root))
        return self.op("Mul", self.next_gain(), self.cast(y, self.kind))

    def heads_of(self, x: str, matrix: np.ndarray) -> str:
        y = self.reshape(self.op("MatMul", x, self.stored(matrix)), 0, 0, -1, self.sizes.depth)
        return self.op("Transpose", y, perm=[0, 2, 1, 3])

    def cached(self, new: str, name: str) -> str:
        """The past and the new rows, repeated for each head of their group."""
        x = self.give(self.op("Concat", f"past_key_values.{name}", new, axis=-2), f"present.{name}")
        sizes, rows = self.sizes, self.lengths(x, 2, 3)
        repeats = self.constant([sizes.heads // sizes.groups])
        shape = self.op("Concat", self.lengths(x, 0, 1), repeats, rows, axis=0)
        merged = self.op("Concat", self.lengths(x, 0), self.constant([sizes.heads]), rows, axis=0)
        return self.op("Reshape", self.op("Expand", self.unsqueezed(x, 2), shape), merged)

    def attended(self, x: str, number: int, mask: str, rotations: list[str]) -> str:
        shared = self.sizes.groups * self.sizes.depth
        qkv = self.source.rows(self.source.layers[number]["qkv"], self.dtype)
        q, k, v = (self.heads_of(x, part) for part in np.split(qkv, [-2 * shared, -shared], 1))
        k = self.cached(self.rotated(k, *rotations), f"{number}.key")
        v = self.cached(v, f"{number}.value")
        root, zero, least = (
            self.constant(value, self.dtype) for value in (self.sizes.depth**-0.25, [0], [-np.inf])
        )
        q = self.op("Mul", self.rotated(q, *rotations), root)
        k = self.op("Mul", self.op("Transpose", k, perm=[0, 1, 3, 2]), root)
        scores = self.op("Add", self.op("MatMul", q, k), self.op("Where", mask, zero, least))
        shares = self.op("Softmax", scores, axis=-1)
        y = self.op("MatMul", self.op("Where", self.op("IsNaN", shares), zero, shares), v)
        return self.reshape(self.op("Transpose", y, perm=[0, 2, 1, 3]), 0, 0, -1)

    def body(self) -> str:
        self.declare("position_ids", TensorProto.INT64, "sequence_length")
        x, mask, rotations = self.embedded(), self.mask(), self.rotations()
        for number, layer in enumerate(self.source.layers):
            y = self.attended(self.norm(x), number, mask, rotations)
            x = self.op("Add", x, self.times(y, layer["o"]))
            x = self.op("Add", x, self.gated(self.norm(x), layer))
        return self.norm(x)


class Genai(Export):
    """In float32 it is the form for the CPU, which lets a runtime round activations to int8."""

    def times(self, x: str, m: Matrix) -> str:
        count = m.depth * m.columns
        codes = cut(self.source.codes, m.start // 2, count // 2).reshape(m.columns, -1, BLOCK // 2)
        scales = cut(self.source.scales, m.start // BLOCK, count // BLOCK).reshape(m.columns, -1)
        form = {"K": m.depth, "N": m.columns, "bits": 4, "block_size": BLOCK}
        form |= {"accuracy_level": 4} if self.dtype == np.float32 else {}
        stored = self.stored(codes), self.stored(scales.astype(self.dtype))
        return self.op("MatMulNBits", x, *stored, domain="com.microsoft", **form)

    def added_norm(self, x: str, y: str) -> tuple[str, str]:
        """Their sum, and its norm."""
        kind = "SkipSimplifiedLayerNormalization"
        outputs = self.many(
            4, kind, x, y, self.next_gain(), domain="com.microsoft", epsilon=EPSILON
        )
        self.graph.node[-1].output[1:3] = ["", ""]
        return outputs[3], outputs[0]

    def attended(self, qkv: str, number: int, shared_inputs: list[str]) -> str:
        sizes, names = self.sizes, [f"{number}.key", f"{number}.value"]
        inputs = [qkv, "", "", *(f"past_key_values.{name}" for name in names), *shared_inputs]
        form = {"num_heads": sizes.heads, "kv_num_heads": sizes.groups, "do_rotary": 1}
        y, *caches = self.many(3, "GroupQueryAttention", *inputs, domain="com.microsoft", **form)
        for cache, name in zip(caches, names, strict=True):
            self.give(cache, f"present.{name}")
        return y

    def body(self) -> str:
        x, one = self.embedded(), self.constant([1])
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self.op("Gather", self.op("Shape", "attention_mask"), self.constant(1))
        angles = np.outer(np.arange(self.sizes.positions), self.sizes.frequencies)
        shared_inputs = [self.op("Cast", length, to=TensorProto.INT32) for length in (last, total)]
        shared_inputs += [self.stored(f(angles).astype(self.dtype)) for f in (np.cos, np.sin)]
        y = self.op("SimplifiedLayerNormalization", x, self.next_gain(), epsilon=EPSILON, axis=-1)
        for number, layer in enumerate(self.source.layers):
            y = self.attended(self.times(y, layer["qkv"]), number, shared_inputs)
            x, y = self.added_norm(x, self.times(y, layer["o"]))
            x, y = self.added_norm(x, self.gated(y, layer))
        return y


def model_of(
    sizes: Sizes, weights: Weights, dtype: type, data: BinaryIO | None, chooses: bool = False
) -> onnx.ModelProto:
    """Four-bit weights are spelled as onnxruntime-genai does, and others as Optimum does. If it
    `chooses`, a last output "token" has the best one."""
    export = (Genai if weights.is_int4 else Optimum)(sizes, weights, dtype, data)
    export.last_layers(export.body(), chooses)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(export.graph, opset_imports=opsets, ir_version=10)
