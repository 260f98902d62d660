"""Overlaps uploads, inference and downloads on several of torch's streams, and shows the gain."""

import argparse
import itertools

import netbuild as nb
import numpy as np
import torch

parser = argparse.ArgumentParser(description=__doc__)
for name, default in {"side": 128, "channels": 64, "window": 9, "runs": 24, "level": 3}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()
if not torch.cuda.is_available():
    parser.exit(0, "This recipe needs a GPU.\n")

rng, channels, window = np.random.default_rng(0), options.channels, options.window
shape = (8, channels, options.side, options.side)
kernel = rng.normal(0, 1 / window / channels**0.5, (channels, channels, window, window))
network = nb.Network()
x = network.add_input("images", "float32", shape)
x = network.add_convolution_nd(x, kernel.astype(np.float32), padding_mode="same_upper")
network.mark_output(network.add_activation(x, "relu"), "maps")
engine = nb.build(network, target="cuda", optimization_level=options.level)

# Only a copy from or to pinned memory leaves the host free to enqueue further work.
batches = [torch.from_numpy(rng.standard_normal(shape, np.float32)).pin_memory() for _ in range(5)]
expected = [engine.run({"images": batch.numpy()})["maps"] for batch in batches]
results = [torch.empty(shape, pin_memory=True) for _ in range(options.runs)]

for count in (1, 1, 2, 3):  # the first round warms up
    # One context's runs follow one another, so each stream has its own, and its own buffers.
    lanes = [(torch.cuda.Stream(), engine.create_context()) for _ in range(count)]
    buffers = [[torch.empty(shape, device="cuda") for _ in range(2)] for _ in lanes]
    start, *ended = (torch.cuda.Event(enable_timing=True) for _ in range(4))
    start.record(lanes[0][0])
    for run, result in enumerate(results):
        (stream, context), (images, maps) = lanes[run % count], buffers[run % count]
        with torch.cuda.stream(stream):
            for stage, event in enumerate(ended):
                stream.wait_event(event)  # the batch before has left this stage
                if stage == 0:
                    images.copy_(batches[run % len(batches)], non_blocking=True)
                elif stage == 1:
                    context.execute_async({"images": images}, {"maps": maps}, stream=stream)
                else:
                    result.copy_(maps, non_blocking=True)
                event.record(stream)
    ended[-1].synchronize()
    print(f"streams: {count}, {start.elapsed_time(ended[-1]) / options.runs:.3f} ms a batch")
    for result, wanted in zip(results, itertools.cycle(expected)):
        np.testing.assert_allclose(result.numpy(), wanted, atol=1e-2)
        result.numpy()[:] = np.nan  # which the next round has to overwrite
print("Every batch's result was right.")
