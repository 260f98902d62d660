"""Writes the small decoders of this folder, and tokens.txt with those that ONNX Runtime generates
after the prompt 9 8 7 6 5. Needs onnx and onnxruntime, and bench/ on the PYTHONPATH."""

from pathlib import Path

import llama
import numpy as np
import onnx
import onnxruntime

HERE = Path(__file__).parent
SIZES = llama.Sizes(layers=2, hidden=32, inner=64, heads=2, groups=1, vocabulary=64, positions=64)


def generated(path, prompt, count):
    session = onnxruntime.InferenceSession(path)
    names = {each.name for each in session.get_inputs()}
    pasts = [np.zeros((1, SIZES.groups, 0, SIZES.depth), np.float32)] * 2 * SIZES.layers
    text = list(prompt)
    while len(text) < len(prompt) + count:
        places = np.arange(pasts[0].shape[2], len(text))[None]
        feed = {"input_ids": np.array(text)[places], "position_ids": places}
        feed["attention_mask"] = np.ones((1, len(text)), np.int64)
        feed |= dict(zip(llama.past_names(SIZES), pasts, strict=True))
        logits, *pasts = session.run(None, {name: feed[name] for name in names})
        second, best = np.sort(logits[0, -1])[-2:]
        assert best - second > 0.01, "rounding might change this token"
        text.append(int(logits[0, -1].argmax()))
    return text[len(prompt) :]


lines = []
for name, is_int4 in (("optimum", False), ("genai", True)):
    model = llama.model_of(SIZES, llama.Weights(SIZES, is_int4), np.float32, None)
    for node in model.graph.node:  # so that ONNX Runtime does not round the activations
        kept = [each for each in node.attribute if each.name != "accuracy_level"]
        del node.attribute[:]
        node.attribute.extend(kept)
    onnx.save(model, HERE / f"{name}.onnx")
    tokens = generated(HERE / f"{name}.onnx", [9, 8, 7, 6, 5], 12)
    assert len(set(tokens)) > 5, "tokens that repeat would hide a wrong cache"
    lines.append(f"{name}:{' '.join(map(str, tokens))}\n")
(HERE / "tokens.txt").write_text("".join(lines))
