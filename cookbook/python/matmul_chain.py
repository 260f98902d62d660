"""Measures a chain of products by one weight, each with ReLU, in TF32 and in BF16."""

import argparse
import time

import netbuild as nb
import numpy as np

CHECKED = 4  # the chain amplifies rounding errors, so only its start and its end are checked

try:
    gpus = nb.devices("cuda")
except nb.UnavailableError as error:
    gpus = []
    print("No GPU:", error)
for device in [*gpus, *nb.devices("cpu")]:
    print(f"{device.name}, {device.memory / 2**30:.1f} GiB")

parser = argparse.ArgumentParser(description=__doc__)
defaults = {"size": 2048, "rows": 2048 if gpus else 8, "products": 400, "runs": 20, "level": 3}
for name, default in defaults.items():
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()

rng = np.random.default_rng(0)
x = rng.standard_normal((options.rows, options.size), np.float32)
weight = rng.normal(0, (2 / options.size) ** 0.5, (options.size, options.size)).astype(np.float32)

network = nb.Network()
y = network.add_input("x", "float32", x.shape)
w = network.add_constant(weight)  # the engine holds it once, however many layers use it
for product in range(1, options.products + 1):
    y = network.add_activation(network.add_matrix_multiply(y, w), "relu")
    if product in (CHECKED, options.products - CHECKED):
        network.mark_output(network.add_gather(y, -1, axis=0), f"last row after {product}")
network.mark_output(y, "y")

for precision in ("tf32", "bf16"):
    engine = nb.build(network, precision=precision, optimization_level=options.level)
    early, late, final = engine.run({"x": x}).values()
    start = time.perf_counter()
    for _ in range(options.runs):
        engine.run({"x": x})
    seconds = (time.perf_counter() - start) / options.runs
    rate = 2 * x.size * options.size * options.products / seconds / 1e9
    print(f"{precision} on {engine.target}: {1e3 * seconds:.3f} ms with copies, {rate:.1f} GFLOP/s")

    for row, result in ((x[-1], early), (late, final[-1])):
        for _ in range(CHECKED):
            row = np.maximum(row.astype(np.float64) @ weight, 0)
        off = np.linalg.norm(result - row) / np.linalg.norm(row)
        assert off <= (2e-2 if precision == "bf16" else 5e-3), f"it is off by {off:.2%}"
