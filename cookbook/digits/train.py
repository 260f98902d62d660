"""Trains the demo's model, and writes model.onnx, sample.npy and sample.txt beside this file.

Needs PyTorch, onnx and scikit-learn. README.md credits the data.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 40
SHADES = " .:+*#@"


def block(channels: int, maps: int) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, maps, 3, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(maps), nn.ReLU(), nn.MaxPool2d(2)]


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    model = nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.append(nn.Softmax(dim=1)).eval()


def drawing(image: torch.Tensor) -> str:
    shades = (image * (len(SHADES) - 1)).round().int().tolist()
    rows = ("".join(SHADES[shade] * 2 for shade in row) for row in shades)
    return "".join(f"    {row}".rstrip() + "\n" for row in rows)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])

    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    right = int((model(images).argmax(dim=1) == labels).sum())
    print(f"{right} of {HELD_OUT} held-out digits are read correctly")

    sample = images[:1]
    print(f"the sample is a {int(labels[0])}: {model(sample)[0].tolist()}")
    np.save(HERE / "sample.npy", sample.numpy())
    (HERE / "sample.txt").write_text(drawing(sample[0, 0]))
    torch.onnx.export(
        model,
        (sample,),
        HERE / "model.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
