"""test_random_control.py NETBUILD TARGET FIRST COUNT: random models whose shapes come from data, in
loops and branches that nest. Each is built once, and run on several inputs.

A model is a chain of stages, each of which turns a matrix [rows, 4] into another. A stage adds its
nodes and returns its own definition in NumPy. All values are small whole numbers, so results are
exact, and no comparison can go either way."""

import itertools
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

COMMAND, TARGET = sys.argv[1:3]
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
WIDTH, MODULUS, MOST_ROWS, ENDLESS = 4, 11, 40, 2**63 - 1
NAMES = (f"t{i}" for i in itertools.count())


class Graph:
    def __init__(self, *inputs):
        self.nodes = []
        self.inputs = [helper.make_tensor_value_info(next(NAMES), kind, None) for kind in inputs]

    def add(self, operator, *operands, results=1, **attributes):
        names = [next(NAMES) for _ in range(results)]
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0] if results == 1 else names

    def __getattr__(self, operator):
        return lambda *operands, **more: self.add(operator, *operands, **more)

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        return self.Constant(value=numpy_helper.from_array(array))

    def names(self):
        return [value.name for value in self.inputs]

    def finish(self, *outputs):
        results = [helper.make_empty_tensor_value_info(self.Identity(x)) for x in outputs]
        return helper.make_graph(self.nodes, next(NAMES), self.inputs, results)

    def wrap(self, x):
        return self.Mod(x, float(MODULUS), fmod=1)

    def digest(self, x, modulus):
        """An int64 scalar below `modulus`, which only the data can tell."""
        return self.Mod(self.Cast(self.ReduceSum(x, keepdims=0), to=INT64), modulus)

    def rows(self, x):
        return self.Gather(self.Shape(x), 0)

    def vector(self, scalar):
        return self.Unsqueeze(scalar, [0])

    def trimmed(self, x):
        """Keeps sizes from growing without end."""
        return self.Slice(x, [-MOST_ROWS], [ENDLESS], [0])


def digest(x, modulus):
    return int(x.sum()) % modulus


# ---- Stages that keep the shape ----


def product(g, x, dice, _):
    weights = np.array([[dice.randrange(3) for _ in range(WIDTH)] for _ in range(WIDTH)], float)
    y = g.wrap(g.Add(g.MatMul(x, weights), 1.0))
    return y, lambda v: (v @ weights + 1) % MODULUS


def running_sums(g, x, *_):
    return g.wrap(g.CumSum(x, 0)), lambda v: v.cumsum(0) % MODULUS


def all_pairs(g, x, *_):
    pairs = g.wrap(g.MatMul(x, g.Transpose(x)))
    return g.wrap(g.MatMul(pairs, x)), lambda v: (v @ v.T % MODULUS) @ v % MODULUS


def convolution(g, x, dice, _):
    kernel = np.array([dice.randrange(2) for _ in range(WIDTH * WIDTH * 3)], float)
    kernel = kernel.reshape(WIDTH, WIDTH, 3)
    padded = g.Pad(g.Unsqueeze(g.Transpose(x), [0]), [0, 0, 1, 0, 0, 2])
    y = g.Slice(g.Transpose(g.Squeeze(g.Conv(padded, kernel), [0])), [0], [-1], [0])

    def definition(v):
        wide = np.pad(v, ((1, 1), (0, 0)))
        return sum(wide[tap : tap + len(v)] @ kernel[:, :, tap].T for tap in range(3)) % MODULUS

    return g.wrap(y), definition


def sort(g, x, *_):
    values, _ = g.TopK(x, g.vector(g.rows(x)), axis=0, results=2)
    return values, lambda v: -np.sort(-v, axis=0)


# ---- Stages whose data decides their rows ----


def select(g, x, *_):
    keeps = g.Greater(g.Gather(x, 1, axis=1), 2.0)
    return g.Gather(x, g.Squeeze(g.NonZero(keeps), [0])), lambda v: v[v[:, 1] > 2]


def window(g, x, *_):
    start = g.vector(g.digest(x, 3))
    return g.Slice(x, start, g.Add(start, 7), [0]), lambda v: v[digest(v, 3) :][:7]


def counting(g, x, *_):
    numbers = g.Cast(g.Range(0, g.digest(x, 6), 1), to=FLOAT)
    rows = g.Mul(g.Unsqueeze(numbers, [1]), np.ones((1, WIDTH)))
    return g.Concat(x, rows, axis=0), lambda v: np.vstack(
        [v, np.arange(digest(v, 6))[:, None] * np.ones(WIDTH)]
    )


def tiles(g, x, *_):
    repeats = g.Concat(g.vector(g.Add(g.digest(x, 2), 1)), [1], axis=0)
    return g.trimmed(g.Tile(x, repeats)), lambda v: np.tile(v, (digest(v, 2) + 1, 1))[-MOST_ROWS:]


def padding(g, x, *_):
    pads = g.Concat(g.vector(g.digest(x, 4)), [0, 1, 0], axis=0)
    return g.Pad(x, pads, 3.0), lambda v: np.pad(v, ((digest(v, 4), 1), (0, 0)), constant_values=3)


# ---- Bodies ----


def branch(g, x, dice, depth):
    by_data, bodies, definitions = dice.random() < 0.6, [], []
    for _ in range(2):
        body = Graph()
        y, definition = chain(body, x, dice, depth - 1)
        bodies.append(body.finish(y))
        definitions.append(definition)
    number = g.digest(x, 2) if by_data else g.Mod(g.rows(x), 2)
    y = g.If(g.Equal(number, 0), then_branch=bodies[0], else_branch=bodies[1])
    return y, lambda v: definitions[digest(v, 2) if by_data else len(v) % 2](v)


class Loop:
    """One that a count from shapes or from data ends, or a condition, or whichever comes first."""

    def __init__(self, g, x, dice, *carried):
        self.g, self.x, self.body = g, x, Graph(INT64, BOOL, *carried)
        self.iteration, _, *self.carried = self.body.names()
        self.count = dice.choice(["shapes", "data", "none"])
        self.stops = self.count == "none" or dice.random() < 0.3

    def trips(self, v):
        most = {"shapes": len(v) % 4, "data": digest(v, 4), "none": ENDLESS}[self.count]
        return min(most, digest(v, 3) + 1) if self.stops else most

    def end(self, initial, outputs):
        g, body = self.g, self.body
        count = {"shapes": lambda: g.Mod(g.rows(self.x), 4), "data": lambda: g.digest(self.x, 4)}
        goes_on = body.Less(self.iteration, g.digest(self.x, 3)) if self.stops else body.names()[1]
        return g.Loop(
            count.get(self.count, lambda: "")(),
            True,
            *initial,
            body=body.finish(goes_on, *outputs),
            results=len(outputs),
        )

    def step(self, x):
        return self.body.wrap(self.body.Add(x, self.body.Cast(self.iteration, to=FLOAT)))


def carrying(g, x, dice, depth):
    loop = Loop(g, x, dice, FLOAT)
    y, each = chain(loop.body, loop.step(loop.carried[0]), dice, depth - 1)

    def definition(v):
        for i in range(loop.trips(v)):
            v = each((v + i) % MODULUS)
        return v

    return loop.end([x], [y]), definition


def stacking(g, x, dice, depth):
    loop = Loop(g, x, dice)
    rest = loop.body.Slice(x, loop.body.vector(loop.iteration), [ENDLESS], [0])
    y, each = chain(loop.body, rest, dice, depth - 1)
    sums = loop.end([], [loop.body.wrap(loop.body.ReduceSum(y, [0], keepdims=0))])
    return g.Concat(x, sums, axis=0), lambda v: np.vstack(
        [v, *(each(v[i:]).sum(0) % MODULUS for i in range(loop.trips(v)))]
    )


def appending(g, x, dice, depth):
    """In every iteration or in some, and perhaps once more after the loop."""
    loop = Loop(g, x, dice, FLOAT)
    body, carried = loop.body, loop.carried[0]
    body.inputs[2].type.CopyFrom(helper.make_sequence_type_proto(body.inputs[2].type))
    axis, skipped, after = dice.randrange(2), dice.choice([None, 0, 1]), dice.randrange(2)
    turn = (lambda graph, v: graph.Transpose(v)) if axis else (lambda _, v: v)
    place, step = body if skipped is None else Graph(), loop.step(x)
    y, each = chain(place, step, dice, depth - 1)
    longer = place.SequenceInsert(carried, turn(place, y))
    if skipped is not None:
        yes, no = [Graph().finish(carried), place.finish(longer)][:: 1 - 2 * skipped]
        longer = body.If(body.Equal(body.digest(step, 2), 0), then_branch=yes, else_branch=no)
    parts = loop.end([g.SequenceConstruct(turn(g, x))], [longer])
    parts = g.SequenceInsert(parts, turn(g, x)) if after else parts
    last = turn(g, g.SequenceAt(parts, -1))

    def definition(v):
        steps = [(v + i) % MODULUS for i in range(loop.trips(v))]
        rows = [v, *(each(own) for own in steps if digest(own, 2) != skipped), *[v] * after]
        return np.vstack([*rows, rows[-1]])[-MOST_ROWS:]

    joined = turn(g, g.ConcatFromSequence(parts, axis=axis))
    return g.trimmed(g.Concat(joined, last, axis=0)), definition


PLAIN = [product, running_sums, all_pairs, convolution, sort]
PLAIN += [select, window, counting, tiles, padding]
NESTING = [branch, carrying, stacking, appending]


def chain(g, x, dice, depth):
    definitions = []
    for _ in range(dice.randint(1, 3)):
        stage = dice.choice(NESTING if depth and dice.random() < 0.6 else PLAIN)
        x, definition = stage(g, x, dice, depth)
        definitions.append(definition)

    def all_in_turn(v):
        for definition in definitions:
            v = definition(v)
        return v

    return x, all_in_turn


def call(folder, *words):
    done = subprocess.run([COMMAND, *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{words[0]} ended with {done.returncode}: {done.stderr}"


def check(seed, folder):
    dice, g = random.Random(seed), Graph()
    g.inputs = [helper.make_tensor_value_info("x", FLOAT, ["rows", WIDTH])]
    y, definition = chain(g, "x", dice, 1 + seed % 2)
    model = helper.make_model(g.finish(y), opset_imports=[helper.make_opsetid("", 19)])
    onnx.save(model, folder / "model.onnx")
    ranges = ["--min-shapes", "x:0x4", "--opt-shapes", "x:6x4", "--max-shapes", "x:13x4"]
    flags = ["--data-bound", "300"] if seed % 4 == 0 else []
    call(folder, "build", "model.onnx", "-o", "e.engine", "--target", TARGET, *ranges, *flags,
         "--optimization-level", "0")  # fmt: skip
    for rows in (0, 1, 6, 7, 11, 13):
        x = np.random.default_rng([seed, rows]).integers(0, MODULUS, (rows, WIDTH)).astype("f")
        np.save(folder / "x.npy", x)
        call(folder, "run", "e.engine", "--input", "x.npy", "--output-dir", ".")
        got = np.load(folder / "output_0.npy")
        np.testing.assert_array_equal(got, definition(x).astype("f"), f"{rows} rows", strict=True)


def main():
    first, count = map(int, sys.argv[3:])
    failures = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(seed, Path(folder))
            except AssertionError as error:
                failures += 1
                print(f"seed {seed}: {error}")
    print(f"{count - failures} of {count} models are right")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
