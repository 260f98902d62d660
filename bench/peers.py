"""Times the peers: PyTorch on a GPU, and ONNX Runtime on the CPU. Times are in milliseconds."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from cases import Case
from workloads import WORKLOADS, create

TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32}


def time_onnxruntime(model: Path, feed: dict[str, Any], threads: int, seconds: float) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    spans: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(spans) < 8:
        start = time.perf_counter()
        session.run(None, feed)
        spans.append(time.perf_counter() - start)
    return 1e3 * statistics.median(spans[3:])


def time_graph(graph: torch.cuda.CUDAGraph, seconds: float) -> float:
    """The median between CUDA events, with the host ahead of the GPU, as in `netbuild bench`."""
    for _ in range(10):
        graph.replay()
    spans = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for _ in range(10):
            start, stop = torch.cuda.Event(True), torch.cuda.Event(True)
            start.record()
            graph.replay()
            stop.record()
            spans.append((start, stop))
        torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(stop) for start, stop in spans)


def capture(infer: Callable[..., object], inputs: list[Any]) -> torch.cuda.CUDAGraph:
    for _ in range(3):
        infer(*inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        infer(*inputs)
    return graph


def serve_pytorch(case: Case, parent: Connection) -> None:
    """Compiles one case, says so, and times it for as many seconds as it is then told."""
    import torch._inductor.config as inductor

    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    inductor.freezing = True
    dtype = TYPES[case.precision]
    layout = torch.contiguous_format if case.keeps_planar_images else torch.channels_last
    model = create(case.network).to("cuda", dtype).to(memory_format=layout)
    inputs = []
    for x in WORKLOADS[case.network].inputs(case.batch).values():
        x = x.to("cuda", dtype if x.is_floating_point() else x.dtype)
        inputs.append(x.to(memory_format=layout) if x.dim() == 4 else x)
    with torch.no_grad():
        # A graph replays addresses, so the compiled form has to outlive it with its weights.
        compiled = torch.compile(model, dynamic=False)
        graphs = [capture(compiled, inputs)]
        try:
            graphs.append(capture(model, inputs))
        except RuntimeError as error:  # eager code may read a tensor on the host
            print(f"{case.name}: eager PyTorch is left out: {error!s:.200}", file=sys.stderr)
        parent.send("ready")
        seconds = parent.recv()
        parent.send(min(time_graph(graph, seconds) for graph in graphs))


def time_pytorch(cases: list[Case], seconds: float, deadline: float) -> dict[Case, float]:
    """The better of eager and torch.compile with frozen weights, each in a CUDA graph.

    Cases compile side by side, and then have the GPU in turn. One that fails, or is not compiled
    within `deadline` seconds, is left out.
    """
    spawn = multiprocessing.get_context("spawn")
    workers = []
    for case in cases:
        ours, theirs = spawn.Pipe()
        process = spawn.Process(target=serve_pytorch, args=(case, theirs))
        process.start()
        theirs.close()
        workers.append((case, process, ours))
    end = time.monotonic() + deadline
    ready = []
    for case, process, pipe in workers:
        try:
            if pipe.poll(max(0, end - time.monotonic())) and pipe.recv():
                ready.append((case, pipe))
                continue
        except EOFError:
            pass
        print(f"{case.name}: PyTorch failed, or was not ready in time", file=sys.stderr)
        process.kill()
    times = {}
    for case, pipe in ready:
        try:
            pipe.send(seconds)
            times[case] = pipe.recv()
        except (EOFError, OSError):
            print(f"{case.name}: PyTorch failed while it was timed", file=sys.stderr)
    for _, process, _ in workers:
        process.kill()
        process.join()  # so that its memory on the GPU is free
    return times
