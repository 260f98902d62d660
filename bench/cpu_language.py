"""The language models of cpu.py, and ONNX Runtime at its best on them."""

import shutil
from dataclasses import replace
from pathlib import Path

import decoders
import graphs
import numpy as np
import peers
from engines import Model

MINILM = "minilm_int8"
MINILM_LENGTH = 128
ROUNDED_TOLERANCE = 0.1  # on MiniLM, ONNX Runtime with and without its optimizer differs by 0.06


def export(name: str, folder: Path) -> None:
    if name != MINILM:
        decoders.ON_CPU[name].write(folder, chooses=False)
        return
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    shutil.copyfile(path, folder / "model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30_000, (1, MINILM_LENGTH))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    feed["token_type_ids"] = np.zeros_like(ids)
    graphs.write_data(folder, feed, ["--shapes", f"1x{MINILM_LENGTH}"])


def read(folder: Path) -> Model:
    if folder.name == MINILM:
        return replace(graphs.read(folder), tolerance=ROUNDED_TOLERANCE)
    return decoders.read(folder)


class BoundRuntime(peers.OnnxRuntime):
    """All its tensors are bound ahead. Behind GroupQueryAttention, a past and its present share one
    buffer, so that only the new rows are written."""

    def __init__(self, folder: Path, threads: int) -> None:
        super().__init__(folder, threads)
        names = [output.name for output in self.session.get_outputs()]
        self.outputs = dict(zip(names, self.session.run(None, self.feed), strict=True))
        expected = self.outputs[names[0]].copy()
        if folder.name != MINILM and decoders.ON_CPU[folder.name].is_int4:
            for name in names[1:]:
                self.feed[name.replace("present", "past_key_values")] = self.outputs[name]
        self.binding = self.session.io_binding()
        sides = (self.binding.bind_input, self.feed), (self.binding.bind_output, self.outputs)
        for bind, tensors in sides:
            for name, array in tensors.items():
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        self.run()
        np.testing.assert_allclose(self.outputs[names[0]], expected, atol=1e-3)

    def run(self) -> None:
        self.session.run_with_iobinding(self.binding)
