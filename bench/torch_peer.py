"""Times one case or graph in PyTorch on a GPU. Times are in milliseconds."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from cases import TOLERANCES, Case
from engines import error_of, load_expected
from graphs import Definition
from runner import Figures, Skipped
from torch._inductor.compile_fx import compile_fx
from torch_graphs import Graph
from workloads import WORKLOADS, create

DEVICE = "cuda"
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32}


def time_runs(run: Callable[[], object], seconds: float) -> float:
    """The median between CUDA events, with the host ahead of the GPU, as in `netbuild bench`."""
    for _ in range(10):
        run()
    spans = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for _ in range(10):
            start, stop = torch.cuda.Event(True), torch.cuda.Event(True)
            start.record()
            run()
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


def compile_then_wait(model: torch.nn.Module, own_gpu: Callable[[], None]) -> Callable[..., object]:
    """As torch.compile. cuDNN and Triton time their kernels when the compiled code first runs, so
    `own_gpu` is called just before that."""

    def backend(graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., object]:
        compiled = compile_fx(graph, examples)

        def run(*inputs: object) -> object:
            own_gpu()
            return compiled(*inputs)

        return run

    return torch.compile(model, backend=backend, dynamic=False)


def set_up() -> Figures:
    if not torch.cuda.is_available():
        raise Skipped("PyTorch finds no GPU")
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    torch._inductor.config.freezing = True
    return {"torch": torch.__version__, "cudnn": torch.backends.cudnn.version()}


def time_model(
    model: torch.nn.Module, inputs: list[Any], seconds: float, own_gpu: Callable[[], None]
) -> Iterator[Figures]:
    """`ms` is the better of torch.compile with frozen weights and eager, each in a CUDA graph."""
    with torch.no_grad():
        # A graph replays addresses, so the compiled form has to outlive it with its weights.
        compiled = compile_then_wait(model, own_gpu)
        graph = capture(compiled, inputs)
        own_gpu()  # even if nothing was compiled
        compiled_ms = time_runs(graph.replay, seconds)
        yield {"ms": compiled_ms, "compiled_ms": compiled_ms}
        try:
            eager_ms = time_runs(capture(model, inputs).replay, seconds)
        except RuntimeError as error:  # eager code may read a tensor on the host
            yield {"eager_left_out": f"{error!s:.200}"}
        else:
            yield {"ms": min(compiled_ms, eager_ms), "eager_ms": eager_ms}


def measure_case(case: Case, seconds: float, own_gpu: Callable[[], None]) -> Iterator[Figures]:
    yield set_up()
    dtype = TYPES[case.precision]
    layout = torch.contiguous_format if case.keeps_planar_images else torch.channels_last
    model = create(case.network).to(DEVICE, dtype).to(memory_format=layout)
    inputs = []
    for x in WORKLOADS[case.network].inputs(case.batch).values():
        x = x.to(DEVICE, dtype if x.is_floating_point() else x.dtype)
        inputs.append(x.to(memory_format=layout) if x.dim() == 4 else x)
    yield from time_model(model, inputs, seconds, own_gpu)


def error_of_graph(model: Graph, folder: Path) -> float:
    """PyTorch breaks ties in its own way, so of integers only the shapes count."""
    with torch.no_grad():
        outputs = [output.cpu().numpy() for output in model(*model.feed.values())]
    return max(
        0 if want.dtype.kind != "f" and got.shape == want.shape else error_of(got, want)
        for got, want in zip(outputs, load_expected(folder), strict=True)
    )


def measure_graph(
    define: Definition, folder: Path, seconds: float, own_gpu: Callable[[], None]
) -> Iterator[Figures]:
    """Then checks its eager output against the folder's, to show that both did the same work."""
    yield set_up()
    model = Graph(define, DEVICE)
    inputs = list(model.feed.values())
    if model.is_strict:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    if model.waits:  # no CUDA graph can hold a size that data decides
        own_gpu()
        yield {"ms": time_runs(partial(model.forward, *inputs), seconds)}
    else:
        yield from time_model(model, inputs, seconds, own_gpu)
    error = error_of_graph(model, folder)
    if error > TOLERANCES["fp16"]:
        raise RuntimeError(f"PyTorch's output is wrong: its error is {error:.2g}")
    yield {"error": error, "is_right": True}
