"""Trained models, once calibrated, keep ONNX Runtime's FP32 results on inputs that are new to them.

    PYTHONPATH=tests/transformers test_pretrained.py NETBUILD [FLAG ...]

The flags go to each build. Exits with 77, which counts as skipped, if a model cannot be downloaded.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import resnet50
import test_minilm as minilm
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

LEAST_COSINE = 0.99
# Logits share a large offset, so their raw cosine stays above that even where ranges are clipped so
# far that classes change. `--calibration percentile --calibration-percentile 99.8` fails just here.
LEAST_CENTRED_COSINE, LEAST_MEDIAN_CENTRED_COSINE, LEAST_AGREEING = 0.8, 0.95, 7
SEEN_PHOTOGRAPHS = (
    "astronaut.png",
    "brick.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
)
NEW_PHOTOGRAPHS = (
    "camera.png",
    "chelsea.png",
    "clock_motion.png",
    "gravel.png",
    "moon.png",
    "page.png",
    "retina.jpg",
    "rocket.jpg",
)
SEEN_SENTENCES = (
    ["Bread rises faster in a warm kitchen.", "Where is the nearest pharmacy?"],
    ["The committee postponed its vote until March.", "No.", "Two owls nest in that barn."],
    ["He repaired the bicycle with wire, tape and more patience than it deserved."],
    ["Prices fell by 3% in the last quarter.", "Please close the gate behind you!"],
    ["Glaciers carve valleys over thousands of years.", "My password has expired again."],
)
NEW_SENTENCES = [
    *minilm.BATCHES,
    ["Which train goes to the airport?", "The striker scored twice before half time."],
    ["Antibiotics do nothing against a virus.", "I can't find my glasses anywhere."],
]


def cosines(got, wanted):
    sizes = np.linalg.norm(got, axis=1) * np.linalg.norm(wanted, axis=1)
    return (got.astype(np.float64) * wanted).sum(axis=1) / sizes


def save_samples(folder, feeds):
    for number, feed in enumerate(feeds):
        (folder / str(number)).mkdir(parents=True)
        for name, array in feed.items():
            np.save(folder / str(number) / f"{name}.npy", array)
    return folder


def judge(netbuild, name, engine, found):
    described = subprocess.check_output([netbuild, "inspect", engine, "--json"])
    counts = json.loads(described)["accuracy"]["calibration"]
    narrow, eligible = counts["quantized_layers"], counts["eligible_layers"]
    print(f"{name}: the least of {len(found)} cosines is {found.min():.4f},", end=" ")
    print(f"and has to reach {LEAST_COSINE}; {narrow} of {eligible} layers are {counts['type']}")
    return bool(found.min() >= LEAST_COSINE) and narrow > eligible / 2


def check_resnet(netbuild, flags, folder):
    try:
        weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    except OSError as error:
        print(f"skipped: cannot download ResNet-50: {error}")
        sys.exit(77)
    model, engine = folder / "resnet50.onnx", folder / "resnet50.engine"
    onnx.save(resnet50.make_model(weights), model)
    seen = [{"input": resnet50.photograph(name)} for name in SEEN_PHOTOGRAPHS]
    flags = [*flags, "--int8", "--samples", save_samples(folder / "photographs", seen)]
    shapes = ["--min-shapes", "input:1x3x224x224", "--max-shapes", "input:8x3x224x224"]
    subprocess.run([netbuild, "build", model, "-o", engine, *flags, *shapes], check=True)

    feed = {"input": np.concatenate([resnet50.photograph(name) for name in NEW_PHOTOGRAPHS])}
    wanted = onnxruntime.InferenceSession(model).run(None, feed)[0]
    got = minilm.run(netbuild, engine, feed)
    centred = cosines(*(rows - rows.mean(axis=1, keepdims=True) for rows in (got, wanted)))
    agreeing = (got.argmax(axis=1) == wanted.argmax(axis=1)).sum()
    figures = {
        "the least centred cosine": (centred.min(), LEAST_CENTRED_COSINE),
        "the median centred cosine": (np.median(centred), LEAST_MEDIAN_CENTRED_COSINE),
        "the number of top classes that agree": (agreeing, LEAST_AGREEING),
    }
    for what, (found, least) in figures.items():
        print(f"ResNet-50: {what} is {found:.3g}, and has to reach {least}")
    is_close = judge(netbuild, "ResNet-50", engine, cosines(got, wanted))
    return is_close and all(found >= least for found, least in figures.values())


def check_minilm(netbuild, flags, folder):
    model, vocabulary = minilm.download()
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()
    seen = [minilm.encode(tokenizer, sentences) for sentences in SEEN_SENTENCES]
    engine = folder / "minilm.engine"
    flags = [*flags, "--fp8", "--samples", save_samples(folder / "sentences", seen)]
    minilm.build(netbuild, model, flags, engine)

    session = onnxruntime.InferenceSession(model)
    found = []
    for sentences in NEW_SENTENCES:
        feed = minilm.encode(tokenizer, sentences)
        results = minilm.run(netbuild, engine, feed), session.run(None, feed)[0]
        found.append(cosines(*(minilm.embeddings(states, feed) for states in results)))
    return judge(netbuild, "MiniLM", engine, np.concatenate(found))


def main(netbuild, *flags):
    with tempfile.TemporaryDirectory() as folder:
        checks = (check_resnet, check_minilm)
        passed = [check(netbuild, ["--fp16", *flags], Path(folder)) for check in checks]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
