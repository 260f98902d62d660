"""The decoders: one token on a past that the context keeps as state."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import engines
import graphs
import llama
import numpy as np
import onnx
from engines import Model, Settings, ask, call
from llama import LLAMA_1B, SMOLLM2, Sizes
from runner import Figures

TOKEN = 7  # that is timed and checked


@dataclass(frozen=True)
class Decoder:
    sizes: Sizes
    is_int4: bool
    dtype: type  # of its file, and its engine's precision
    past: int
    generated: int = 256  # tokens after that past

    def shapes(self, past: int) -> str:
        cache = f"1x{self.sizes.groups}x{past}x{self.sizes.depth}"
        return f"*_ids:1x1,attention_mask:1x{past + 1},past_key_values.*:{cache}"

    @property
    def flags(self) -> list[str]:
        flags = ["--state", "present.*:past_key_values.*", "--min-shapes", self.shapes(0)]
        flags += ["--opt-shapes", self.shapes(self.past)]
        flags += ["--max-shapes", self.shapes(self.past + self.generated)]
        return [*flags, "--fp16"] if self.dtype == np.float16 else flags

    def write_model(self, path: Path, chooses: bool = False) -> llama.Weights:
        weights = llama.Weights(self.sizes, self.is_int4)
        with path.with_suffix(".data").open("wb") as data:
            onnx.save(llama.model_of(self.sizes, weights, self.dtype, data, chooses), path)
        return weights

    def write(self, folder: Path, chooses: bool = True) -> None:
        """A model's folder, as engines.py reads it. Only the logits are expected."""
        folder.mkdir(parents=True, exist_ok=True)
        sizes, weights = self.sizes, self.write_model(folder / "model.onnx", chooses)
        shape = (1, sizes.groups, self.past, sizes.depth)
        pasts = {
            name: weights.random.standard_normal(shape, np.float32).astype(self.dtype)
            for name in llama.past_names(sizes)
        }
        feed = {"input_ids": [[TOKEN]], "attention_mask": [[1] * (self.past + 1)]}
        feed |= {} if self.is_int4 else {"position_ids": [[self.past]]}
        for name, values in (*feed.items(), *pasts.items()):
            np.save(folder / f"in_{name}.npy", np.asarray(values))
        read = weights.multiplied_bytes(self.dtype) + sum(past.nbytes for past in pasts.values())
        (folder / "bytes.json").write_text(json.dumps(read))
        (folder / "flags.json").write_text(json.dumps(self.flags))
        engines.save_expected(folder, [llama.logits_of(sizes, weights, TOKEN, [*pasts.values()])])


FULL = {
    "llama_1b_fp16": Decoder(LLAMA_1B, False, np.float16, 1024),
    "llama_1b_int4": Decoder(LLAMA_1B, True, np.float16, 1024),
    "smollm2_fp16": Decoder(SMOLLM2, False, np.float16, 2000),
    "smollm2_int4": Decoder(SMOLLM2, True, np.float16, 2000),
}

REDUCED = {
    name: replace(FULL[name], sizes=Sizes(1, 128, 256, 2, 1, 96, 16), past=5, generated=4)
    for name in ("llama_1b_fp16", "llama_1b_int4")
}

ON_CPU = {
    f"smollm2_{'int4' if is_int4 else 'fp32'}_{past}": Decoder(SMOLLM2, is_int4, np.float32, past)
    for is_int4 in (False, True)
    for past in (16, 2000)
}


def read(folder: Path) -> Model:
    return replace(graphs.read(folder), has_state=True)


def measure_copy_rate(settings: Settings, size: int, record: Path) -> Iterator[Figures]:
    figures = ask(settings.program("copy_rate"), size)
    record.write_text(json.dumps(figures))
    yield figures


def generation_rate(recipe: Path, engine: Path, decoder: Decoder) -> float:
    """Tokens a second, with a past that grows from the decoder's own."""
    prompt = [i % decoder.sizes.vocabulary for i in range(decoder.past)]
    printed = call(recipe, "--tokens", decoder.generated, engine, *prompt).stdout
    if not (found := re.search(r"([\d.]+) tokens a second on the GPU", printed)):
        raise RuntimeError(f"{recipe.name} gave no rate: {printed[-200:]}")
    return float(found[1])


def measure(
    decoder: Decoder, folder: Path, settings: Settings, recipe: Path, copy_record: Path
) -> Iterator[Figures]:
    """`ms` is one token at a fixed length. Its bandwidth counts the weights and the cache once."""
    model = read(folder)
    built = engines.build_afresh(model, settings)
    engine = model.engine(settings)
    described = ask(settings.netbuild, "inspect", engine, "--json", "--map-files")
    yield {"plan": described["profiles"][0], "weight_bytes": described["weight_bytes"]}
    for figures in engines.measure(model, settings, built, "--profile", "--map-files"):
        yield figures
        if "ms" in figures:
            rate = 1e3 * json.loads((folder / "bytes.json").read_text()) / figures["ms"]
            yield {"bytes_per_second": rate}
            if copy_record.exists():
                yield {"share": rate / json.loads(copy_record.read_text())["bytes_per_second"]}
    yield {"tokens_per_second": generation_rate(recipe, engine, decoder)}
