"""time_run.py DIGITS_FOLDER

Measures what `Engine.run` adds to nb_context_execute_host on the digits model, and fails from 15
microseconds on. The two take turns; each figure is the median of 200 rounds of 50 calls.
"""

import functools
import statistics
import sys
import timeit
from pathlib import Path

import netbuild as nb
import numpy as np
from netbuild._library import ffi, lib

digits = Path(sys.argv[1])
shapes = {"image": ((1, 1, 8, 8), (1, 1, 8, 8), (8, 1, 8, 8))}
engine = nb.build(digits / "model.onnx", shapes=shapes, target="cpu", threads=1)
inputs = {"image": np.load(digits / "sample.npy")}
context = engine.create_context()
outputs = context.run(inputs)  # the context keeps the addresses of both

calls = {
    "run": functools.partial(engine.run, inputs),
    "C": functools.partial(lib.nb_context_execute_host, context._pointer),
    "cffi": functools.partial(lib.nb_engine_device, ffi.NULL),  # which is no part of the C call
}
assert calls["C"]() == lib.NB_OK
rounds = [[timeit.timeit(call, number=50) / 50e-6 for call in calls.values()] for _ in range(200)]
run, c_call, empty_call = map(statistics.median, zip(*rounds, strict=True))
added = run - (c_call - empty_call)
print(
    f"run takes {run:.1f} us, and adds {added:.1f} us to the C call, on {nb.devices('cpu')[0].name}"
)
sys.exit(added >= 15)
