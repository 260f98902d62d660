"""Times the peers: PyTorch on a GPU, and ONNX Runtime on the CPU. Times are in milliseconds."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import engines
import numpy as np
from cases import Case
from graphs import Definition
from runner import Figures, Item, Skipped, Stage
from turns import GpuLock

TURN_SECONDS = 45  # to tune and time one case


class OnnxRuntime:
    """On the model and the inputs of a folder."""

    def __init__(self, folder: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        providers = ["CPUExecutionProvider"]
        self.session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers)
        self.feed = {name: np.load(path) for name, path in engines.input_files(folder).items()}

    def run(self) -> None:
        self.session.run(None, self.feed)

    def spans(self, seconds: float, least_runs: int) -> list[float]:
        spans: list[float] = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end or len(spans) < least_runs:
            start = time.perf_counter()
            self.run()
            spans.append(time.perf_counter() - start)
        return spans

    def time(self, seconds: float, least_runs: int = 10) -> float:
        """The median, after a warm-up like that of `netbuild bench`."""
        self.spans(0.2, 1)
        return 1e3 * statistics.median(self.spans(seconds, least_runs))


@dataclass(frozen=True)
class Subject:
    """`measure` takes the seconds to time it for, and a call that gives it the GPU."""

    name: str
    measure: Callable[[float, Callable[[], None]], Iterator[Figures]]
    needs: Sequence[Item] = ()


def of_case(case: Case) -> Subject:
    def measure(seconds: float, own_gpu: Callable[[], None]) -> Iterator[Figures]:
        import torch_peer

        return torch_peer.measure_case(case, seconds, own_gpu)

    return Subject(case.name, measure)


def of_graph(define: Definition, folder: Path, export: Item) -> Subject:
    def measure(seconds: float, own_gpu: Callable[[], None]) -> Iterator[Figures]:
        import torch_peer

        return torch_peer.measure_graph(define, folder, seconds, own_gpu)

    return Subject(folder.name, measure, [export])


def time_pytorch(
    subject: Subject, lock_file: Path, seconds: float, deadline: float
) -> Iterator[Figures]:
    lock = GpuLock(lock_file)
    lock.share(deadline)
    if not importlib.util.find_spec("torch"):
        raise Skipped("PyTorch is not installed")
    yield from subject.measure(seconds, partial(lock.own, TURN_SECONDS))


def pytorch_stage(subjects: list[Subject], folder: Path, seconds: float, deadline: float) -> Stage:
    """They compile side by side, for `deadline` seconds at most. Each then has the GPU to itself,
    under a lock, for the first runs that tune it and for the runs that are timed."""
    limit = deadline + TURN_SECONDS * len(subjects)
    work = partial(time_pytorch, lock_file=folder / "gpu.lock", seconds=seconds, deadline=deadline)
    return Stage([Item(f"peer {s.name}", partial(work, s), limit, s.needs) for s in subjects])
