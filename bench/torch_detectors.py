"""Exports detectors of torchvision and transformers, with seeded weights, for the CPU.

Their initial weights would have all scores tie and all samples lie on a grid, so the layers that
decide those get noise. Each model gives one table, with a row for each detection or query.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import graphs
import numpy as np
import torch
from torch import Tensor, nn


class Tabled(nn.Module):
    def __init__(self, model: nn.Module, run: Callable[[nn.Module, Tensor], list[Tensor]]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, image: Tensor) -> Tensor:
        return torch.cat(self.run(self.model, image), dim=1)


def shake(layer: nn.Module, deviation: float) -> None:
    """Has the layer's results vary by about this much on the next input that it gets."""

    def rescale(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        hook.remove()
        nn.init.normal_(layer.weight)
        sums = layer.forward(*inputs).movedim(1 if isinstance(layer, nn.Conv2d) else -1, 0)
        sums = sums.flatten(1)
        scale = deviation / sums.std(1).mean()
        layer.weight *= scale
        layer.bias -= scale * (sums.mean(1) - layer.bias)

    hook = layer.register_forward_pre_hook(rescale)


def normalize(norm: nn.Module) -> None:
    """Gives a batch norm, also a frozen one, the statistics of the next input that it gets."""

    def measure(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        hook.remove()
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))
        nn.init.uniform_(norm.weight, 0.2, 0.6)
        nn.init.normal_(norm.bias, 0.1, 0.2)

    hook = norm.register_forward_pre_hook(measure)


def faster_rcnn(name: str, **options: int) -> Tabled:
    import torchvision

    def run(model: nn.Module, image: Tensor) -> list[Tensor]:
        [found] = model([image[0]])
        return [found["boxes"] / 512, found["scores"][:, None], found["labels"][:, None] / 91]

    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **options)
    shake(model.rpn.head.cls_logits, 2)
    shake(model.rpn.head.bbox_pred, 0.3)
    shake(model.roi_heads.box_predictor.cls_score, 1.5)
    shake(model.roi_heads.box_predictor.bbox_pred, 1)
    return Tabled(model, run)


def detr(model: nn.Module) -> Tabled:
    def run(model: nn.Module, image: Tensor) -> list[Tensor]:
        found = model(image)
        return [found.pred_boxes[0], found.logits[0]]

    for name, layer in model.named_modules():
        if name.endswith(("sampling_offsets", "attention_weights", "enc_score_head")):
            shake(layer, 1)
    return Tabled(model, run)


def deformable_detr() -> Tabled:
    import transformers as hf

    stages = ["stage2", "stage3", "stage4"]
    config = hf.DeformableDetrConfig(backbone_config=hf.ResNetConfig(out_features=stages))
    return detr(hf.DeformableDetrForObjectDetection(config))


def rt_detr() -> Tabled:
    """The smallest one, on a ResNet-18."""
    import transformers as hf

    widths = [64, 128, 256, 512]
    backbone = hf.RTDetrResNetConfig(
        depths=[2] * 4, hidden_sizes=widths, layer_type="basic", out_indices=[2, 3, 4]
    )
    sizes = {"encoder_in_channels": widths[1:], "hidden_expansion": 0.5, "decoder_layers": 3}
    config = hf.RTDetrConfig(backbone_config=backbone, num_labels=80, **sizes)
    return detr(hf.RTDetrForObjectDetection(config))


# Each model, with its image's height and width. Faster R-CNN halves those. At another scale ONNX
# Runtime would round the places that it samples, which on noise is enough to change a detection.
DETECTORS: dict[str, tuple[Callable[[], Tabled], int, int]] = {
    "faster_rcnn": (lambda: faster_rcnn("fasterrcnn_resnet50_fpn", min_size=320), 640, 852),
    "faster_rcnn_mobile": (lambda: faster_rcnn("fasterrcnn_mobilenet_v3_large_320_fpn"), 640, 852),
    "deformable_detr": (deformable_detr, 320, 320),
    "rt_detr": (rt_detr, 480, 480),
}


def fixed_linspace(start: float, end: float, steps: int, **_: object) -> Tensor:
    """Of traced extents, PyTorch exports a linspace in float64, which ONNX Runtime then refuses."""
    return torch.from_numpy(np.linspace(float(start), float(end), int(steps), dtype=np.float32))


def export(name: str, folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    torch.manual_seed(0)
    create, height, width = DETECTORS[name]
    model, image = create().eval(), torch.rand(1, 3, height, width)
    for layer in model.modules():
        if hasattr(layer, "running_var"):
            normalize(layer)
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad(), mock.patch("torch.linspace", fixed_linspace):
        model(image)
        options = {"input_names": ["image"], "dynamo": False, "opset_version": 17}
        torch.onnx.export(model, (image,), folder / "model.onnx", **options)
    graphs.write_data(folder, {"image": image.numpy()}, [])
