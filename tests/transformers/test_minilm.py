"""A trained sentence encoder gives ONNX Runtime's embeddings, from one engine for all shapes.

    test_minilm.py NETBUILD [TARGET]

Exits with 77, which counts as skipped, if the model cannot be downloaded.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LEAST_COSINES = {"--no-tf32": 0.9999, "--fp16": 0.999}
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
BATCHES = [
    ["Hello."],
    [
        "The ferry leaves at seven, weather permitting.",
        "A compiler turns a graph into steps.",
        "Rain.",
        "She tuned the old piano for an hour, then played nothing but scales until dark. " * 5,
    ],
]


def download():
    try:
        return [hf_hub_download(REPOSITORY, name) for name in ("onnx/model.onnx", "tokenizer.json")]
    except OSError as error:
        print(f"skipped: cannot download {REPOSITORY}: {error}")
        sys.exit(77)


def encode(tokenizer, sentences):
    rows = tokenizer.encode_batch(sentences)
    columns = zip(*((row.ids, row.attention_mask, row.type_ids) for row in rows), strict=True)
    return {name: np.array(column, np.int64) for name, column in zip(INPUTS, columns, strict=True)}


def embeddings(states, feed):
    """The mean of each sentence's tokens, at unit length."""
    sums = (states.astype(np.float64) * feed["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def build(netbuild, model, flags, engine):
    for bound, shape in (("min", "1x1"), ("opt", "4x64"), ("max", "8x128")):
        flags = [*flags, f"--{bound}-shapes", ",".join(f"{name}:{shape}" for name in INPUTS)]
    subprocess.run([netbuild, "build", model, "-o", engine, *flags], check=True)


def run(netbuild, engine, feed):
    command = [netbuild, "run", engine, "--output-dir", engine.parent]
    for name, array in feed.items():
        np.save(engine.parent / f"{name}.npy", array)
        command += ["--input", f"{name}={engine.parent / name}.npy"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return np.load(engine.parent / "output_0.npy")


def main(netbuild, target="cpu"):
    model, vocabulary = download()
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()
    feeds = [encode(tokenizer, sentences) for sentences in BATCHES]
    session = onnxruntime.InferenceSession(model)
    wanted = np.concatenate([embeddings(session.run(None, feed)[0], feed) for feed in feeds])
    passed = True
    for flag, least in LEAST_COSINES.items():
        with tempfile.TemporaryDirectory() as folder:
            engine = Path(folder) / "minilm.engine"
            build(netbuild, model, ["--target", target, flag], engine)
            got = np.concatenate([embeddings(run(netbuild, engine, feed), feed) for feed in feeds])
        cosine = (got * wanted).sum(axis=1).min()
        print(f"{flag}: the least cosine is {cosine:.9f}, and has to reach {least}")
        passed &= bool(cosine >= least)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
