"""Writes top_five.json: what PyTorch says of the pictures that the tests give classify_photo.

It needs torch, timm and scikit-image, so the tests do not run it.
"""

import io
import json
from importlib.util import find_spec
from pathlib import Path

import made_up
import safetensors.torch
import timm
import torch
from PIL import Image

PHOTOGRAPHS = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg"]


def top_five(model, file):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        top = model(transform(Image.open(file).convert("RGB"))[None])[0].softmax(0).topk(5)
    return {str(int(i)): round(float(p), 6) for i, p in zip(top.indices, top.values, strict=True)}


def main():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    folder = Path(find_spec("skimage").origin).parent / "data"
    table = {"measured_with": f"torch {torch.__version__}, timm {timm.__version__}"}
    table["photographs"] = {name: top_five(model, folder / name) for name in PHOTOGRAPHS}

    model.load_state_dict(safetensors.torch.load(made_up.safetensors(*made_up.weights())))
    table["made_up"] = {
        name: top_five(model, io.BytesIO(made_up.png(*size)))
        for name, size in made_up.PICTURES.items()
    }
    Path(__file__).with_name("top_five.json").write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main()
