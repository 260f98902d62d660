"""Writes to variants/: models with conditionals, loops, sequences and recurrent operators.

    python make_control.py

Needs onnx and onnxruntime, which gives the expected values.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

RANDOM = np.random.default_rng(0)
CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64 fifty = {50},
  int64 endless = {9223372036854775807}, int64[1] first = {0}, bool yes = {1},
  float nought = {0}, float ten = {10}>"""

# What PyTorch writes for `for row in x: ...; states.append(state)`, and a loop that is unrolled.
LISTS = """(float[T,4] x) => (float[?,?] y, float[?] flat, float[?,4] grown) %s {
  rows = SplitToSequence<keepdims=0>(x)  count = SequenceLength(rows)  head = SequenceAt(rows, zero)
  start = SequenceConstruct(head)
  last, states = Loop(count, yes, head, start) <body = body(int64 i, bool on, float[4] a,
      seq(float[4]) list) => (bool again, float[4] b, seq(float[4]) longer) {
    row = SequenceAt(rows, i)  sum = Add(a, row)  b = Tanh(sum)
    longer = SequenceInsert(list, b)  again = Identity(on) }>
  y = ConcatFromSequence<axis=1, new_axis=1>(states)  flat = ConcatFromSequence<axis=0>(states)
  grown = Loop(three, yes, x) <body = body(int64 i, bool on, float[?,4] a)
      => (bool again, float[?,4] b) {
    end = Unsqueeze(i, first)  part = Slice(x, first, end)  b = Concat<axis=0>(a, part)
    again = Identity(on) }>
}"""

WHILE = """(float[T,4] x) => (float[?,4] y, float[?,?,4] sines, float[?,4] product) %s {
  size = Abs(x)
  y, sines = Loop(fifty, yes, size) <body = body(int64 i, bool on, float[T,4] a)
      => (bool again, float[T,4] b, float[T,4] sine) {
    b = Add(a, a)  sum = ReduceSum<keepdims=0>(b)  again = Less(sum, ten)  sine = Sin(b) }>
  shape = Shape(x)  count = Gather(shape, zero)
  product, done = Loop(endless, yes, x, zero) <body = body(int64 i, bool on, float[T,4] a, int64 k)
      => (bool again, float[T,4] b, int64 next) {
    next = Add(k, one)  row = Gather(x, k)  b = Mul(a, row)  again = Less(next, count) }>
}"""

BRANCHES = """(float[T,4] x) => (float[?,?] by_data, float[?,?] by_shape) %s {
  sum = ReduceSum<keepdims=0>(x)  negative = Less(sum, nought)  turned = Transpose(x)
  by_data = If(negative) <then_branch = a() => (float[?,?] p) { p = Concat<axis=0>(x, x) },
                          else_branch = b() => (float[?,?] q) { q = Exp(turned) }>
  shape = Shape(x)  count = Gather(shape, zero)  short = Less(count, three)
  by_shape = If(short) <then_branch = a() => (float[?,?] p) {
      p = If(negative) <then_branch = c() => (float[?,?] r) { r = MatMul(turned, x) },
        else_branch = d() => (float[?,?] s) { e = Exp(x)  s = MatMul(turned, e) }> },
    else_branch = b() => (float[?,?] q) { q = Identity(turned) }>
}"""

SCAN = """(float[T,4] x) => (float[?,?] y, int64[?,?] z) %s {
  y, z = Scan<num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1,0],
      scan_output_directions=[0,1], body = body(float[4] row) => (float[1] top, int64[1] at) {
    sums = CumSum(row, zero)  k = Unsqueeze(one, first)  top, at = TopK(sums, k) }>(x)
}"""

BATCHED_SCAN = """(int64[B] n, float[B,2] start, float[B,T,2] x) => (float[B,2] e, float[B,T,2] y) {
  e, y = Scan<num_scan_inputs=1, directions=[1], body = body(float[2] a, float[2] row)
      => (float[2] b, float[2] out) { b = Add(a, row)  out = Identity(b) }>(n, start, x)
}"""

# ONNX Runtime's RNN gives arbitrary values for a sequence of length 0, so that one has no lengths.
RECURRENT = """(float[T,B,3] x, int32[B] n, float[2,B,4] start)
    => (float[T,2,B,4] y, float[2,B,4] h, float[2,B,4] g, float[2,B,4] s) {
  y, h = LSTM<hidden_size=4, direction="bidirectional", input_forget=1,
    activations=["HardSigmoid", "Elu", "Softsign", "Sigmoid", "ScaledTanh", "Affine"],
    activation_alpha=[0.3, 0.7, 0.9, 0.5], activation_beta=[0.4, 1.2, 0.1]>(x, w4, r4, b4, n, start)
  gs, g = GRU<hidden_size=4, direction="bidirectional", clip=0.5>(x, w3, r3, b3, n, start)
  ss, s = RNN<hidden_size=4, direction="bidirectional", activations=["Relu", "Tanh"]>(
    x, w1, r1, b1, "", start)
}"""


def reals(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def write(name, text, feeds, opset=17, weights=None):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {name} {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(array, key) for key, array in (weights or {}).items()
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    folder = Path(__file__).parent / "variants" / name
    shutil.rmtree(folder, ignore_errors=True)
    for index, feed in enumerate(feeds):
        data = folder / f"test_data_set_{index}"
        data.mkdir(parents=True)
        results = session.run(
            None, {port.name: feed[k] for k, port in enumerate(model.graph.input)}
        )
        for kind, arrays in [("input", feed), ("output", results)]:
            for k, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{k}.pb")
    onnx.save(model, folder / "model.onnx")


def main():
    rows = [[abs(reals(2, 4))], [-abs(reals(1, 4))], [reals(6, 4)]]
    for name, text in [("lists", LISTS), ("whiles", WHILE), ("branches", BRANCHES), ("scan", SCAN)]:
        write(name, text % CONSTANTS, rows)
    lengths = [np.array([3, 1]), np.array([2])]
    feeds = [[n, reals(len(n), 2), reals(len(n), 5 - len(n), 2)] for n in lengths]
    write("batched_scan", BATCHED_SCAN, feeds, opset=8)
    weights = {}
    for gates in (1, 3, 4):
        weights[f"w{gates}"], weights[f"r{gates}"] = reals(2, 4 * gates, 3), reals(2, 4 * gates, 4)
        weights[f"b{gates}"] = reals(2, 8 * gates)
    lengths = [np.array([3, 0, 1], np.int32), np.array([5], np.int32)]
    feeds = [[reals(n.max(), len(n), 3), n, reals(2, len(n), 4)] for n in lengths]
    write("recurrent", RECURRENT, feeds, weights=weights)


if __name__ == "__main__":
    main()
