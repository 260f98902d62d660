"""The architectures that export.py writes, each cut down to a few narrow layers."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import detection, segmentation

Tensors = tuple[Tensor, ...]
Inputs = Callable[[int], Tensors]


class Architecture(nn.Module):
    """A model, how to call it, and its inputs for data set 0 or 1."""

    def __init__(
        self, model: nn.Module, inputs: Inputs, call: Callable[..., Any] | None = None
    ) -> None:
        super().__init__()
        self.model, self.inputs = model, inputs
        self.call = call or (lambda model, *tensors: model(*tensors))

    def forward(self, *tensors: Tensor) -> object:
        return self.call(self.model, *tensors)


ARCHITECTURES: dict[str, Callable[[], Architecture]] = {}


def architecture(make: Callable[[], Architecture]) -> Callable[[], Architecture]:
    ARCHITECTURES[make.__name__] = make
    return make


def noise(*shapes: tuple[int, ...]) -> Inputs:
    return lambda index: (torch.randn(shapes[index]),)


IMAGES = noise((2, 3, 64, 48), (3, 3, 32, 80))
IMAGE = noise((1, 3, 64, 48), (1, 3, 32, 80))


def tokens(index: int) -> Tensors:
    """Identifiers, and a mask that pads the end of the last row."""
    ids = torch.randint(3, 100, [(2, 9), (3, 14)][index])
    mask = torch.ones_like(ids)
    mask[-1, -3:] = 0
    return ids, mask


def translation(index: int) -> Tensors:
    ids, mask = tokens(index)
    return ids, mask, torch.randint(3, 100, (len(ids), 5 + 2 * index))


def stage(inputs: int, outputs: int, stride: int = 2) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def backbone() -> nn.Module:
    layers = nn.Sequential(stage(3, 8), stage(8, 16), stage(16, 16))
    layers.out_channels = 16
    return layers


def first(model: nn.Module, *tensors: Tensor) -> Tensor:
    return model(*tensors)[0]


# Weights that are larger than the usual ones keep attention from being uniform.
SMALL: dict[str, Any] = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "initializer_range": 0.2,
}
SMALL_PAIR: dict[str, Any] = {
    "d_model": 32,
    "init_std": 0.2,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
}


# ---- Detection ----


class Yolo(nn.Module):
    """An anchor-free detector that decodes, thresholds and suppresses its own boxes."""

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = backbone(), stage(16, 16)
        self.head = nn.Sequential(stage(48, 16, 1), nn.Conv2d(16, 9, 1))

    def forward(self, image: Tensor) -> Tensors:
        fine = self.fine(image)
        coarse = self.coarse(fine)
        pyramid = torch.cat([coarse, functional.max_pool2d(coarse, 5, 1, 2)], 1)
        maps = self.head(torch.cat([fine, functional.interpolate(pyramid, scale_factor=2.0)], 1))
        y, x = torch.meshgrid(
            torch.arange(maps.shape[2]), torch.arange(maps.shape[3]), indexing="ij"
        )
        centres = torch.stack([x, y], -1).reshape(-1, 2) + 0.5
        before, after, logits = maps[0].flatten(1).T.split([2, 2, 5], 1)
        boxes = 8 * torch.cat([centres - 2 * before.exp(), centres + 2 * after.exp()], 1)
        scores, labels = (4 * logits).sigmoid().max(1)
        likely = scores > scores.mean()
        boxes, scores, labels = boxes[likely], scores[likely], labels[likely]
        kept = torchvision.ops.nms(boxes, scores, 0.4)
        return boxes[kept], scores[kept], labels[kept]


@architecture
def yolo() -> Architecture:
    return Architecture(Yolo(), IMAGE)


@architecture
def faster_rcnn() -> Architecture:
    model = detection.FasterRCNN(
        backbone(),
        min_size=64,
        max_size=128,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
        rpn_pre_nms_top_n_test=40,
        rpn_post_nms_top_n_test=12,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(16 * 9, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 4),
    )
    nn.init.normal_(model.rpn.head.cls_logits.weight)  # or the proposals would nearly tie
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight)
    return Architecture(
        model, noise((3, 64, 48), (3, 40, 72)), lambda model, x: tuple(model([x])[0].values())
    )


@architecture
def detr() -> Architecture:
    resnet = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"]
    )
    config = hf.DetrConfig(backbone_config=resnet, num_queries=7, num_labels=4, **SMALL_PAIR)
    model = hf.DetrForObjectDetection(config)
    return Architecture(model, IMAGES, lambda model, x: model(x).to_tuple()[:2])


# ---- Segmentation ----


@architecture
def deeplab() -> Architecture:
    pyramid = segmentation.deeplabv3.ASPP(16, [2, 4, 6], 16)
    body = torchvision.models._utils.IntermediateLayerGetter(backbone(), {"2": "out"})
    model = segmentation.DeepLabV3(body, nn.Sequential(pyramid, nn.Conv2d(16, 3, 1)))
    return Architecture(model, IMAGES, lambda model, x: model(x)["out"])


@architecture
def segformer() -> Architecture:
    config = hf.SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[4, 2],
        hidden_sizes=[16, 32],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
        initializer_range=0.2,
    )
    return Architecture(hf.SegformerForSemanticSegmentation(config), IMAGES, first)


# ---- Speech ----


@architecture
def wav2vec2() -> Architecture:
    config = hf.Wav2Vec2Config(
        conv_dim=[16, 16],
        conv_stride=[5, 2],
        conv_kernel=[10, 3],
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
        **SMALL,
    )
    return Architecture(hf.Wav2Vec2ForCTC(config), noise((2, 400), (3, 731)), first)


@architecture
def whisper() -> Architecture:
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 1)
    config = hf.WhisperConfig(
        vocab_size=100, num_mel_bins=16, max_source_positions=20, **special, **SMALL_PAIR
    )
    return Architecture(
        hf.WhisperForConditionalGeneration(config),
        lambda index: (torch.randn(2 + index, 16, 40), *tokens(index)),
        lambda model, mel, ids, mask: (
            model(mel, decoder_input_ids=ids, decoder_attention_mask=mask, use_cache=False).logits
        ),
    )


# ---- Recurrent ----


@architecture
def lstm_tagger() -> Architecture:
    def call(model: nn.Module, ids: Tensor) -> Tensors:
        states, (hidden, cell) = model[1](model[0](ids))
        return model[2](states).log_softmax(-1), hidden, cell

    lstm = nn.LSTM(16, 24, 2, batch_first=True, bidirectional=True)
    model = nn.ModuleList([nn.Embedding(100, 16), lstm, nn.Linear(48, 7)])
    return Architecture(model, lambda index: tokens(index)[:1], call)


@architecture
def crnn() -> Architecture:
    def call(model: nn.Module, image: Tensor) -> Tensor:
        return model[2](model[1](model[0](image).flatten(1, 2).permute(2, 0, 1))[0])

    model = nn.ModuleList([backbone(), nn.GRU(32, 24, bidirectional=True), nn.Linear(48, 11)])
    return Architecture(model, noise((2, 3, 16, 64), (3, 3, 16, 100)), call)


@architecture
def keyword_spotter() -> Architecture:
    """Written with cells, since the dynamo exporter takes no dynamic nn.LSTM or nn.GRU."""

    def call(model: nn.Module, frames: Tensor) -> Tensor:
        hidden = cell = summary = frames.new_zeros(frames.shape[0], 16)
        for step in range(6):
            hidden, cell = model[0](frames[:, step], (hidden, cell))
            summary = model[1](hidden, summary)
        return model[2](summary).softmax(-1)

    model = nn.ModuleList([nn.LSTMCell(10, 16), nn.GRUCell(16, 16), nn.Linear(16, 5)])
    return Architecture(model, noise((2, 6, 10), (5, 6, 10)), call)


# ---- Language ----


@architecture
def gpt2() -> Architecture:
    config = hf.GPT2Config(
        vocab_size=100, n_positions=64, n_embd=32, n_layer=2, n_head=4, initializer_range=0.2
    )
    return Architecture(
        hf.GPT2LMHeadModel(config),
        tokens,
        lambda model, ids, mask: model(ids, attention_mask=mask, use_cache=False).logits,
    )


@architecture
def llama() -> Architecture:
    """With grouped heads, and a cache that goes in and comes out."""

    def inputs(index: int) -> Tensors:
        batch, length, past = [(2, 3, 5), (3, 1, 11)][index]
        ids, mask = torch.randint(100, (batch, length)), torch.ones(batch, past + length).long()
        mask[-1, :2] = 0
        return ids, mask, *(torch.randn(batch, 2, past, 8) for _ in range(4))

    def call(model: nn.Module, ids: Tensor, mask: Tensor, *past: Tensor) -> Tensors:
        cache = hf.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    config = hf.LlamaConfig(vocab_size=100, num_key_value_heads=2, **SMALL)
    return Architecture(hf.LlamaForCausalLM(config), inputs, call)


def translate(model: nn.Module, ids: Tensor, mask: Tensor, answer: Tensor) -> Tensor:
    return model(ids, attention_mask=mask, decoder_input_ids=answer, use_cache=False).logits


@architecture
def t5() -> Architecture:
    config = hf.T5Config(vocab_size=100, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4)
    return Architecture(hf.T5ForConditionalGeneration(config), translation, translate)


@architecture
def bart() -> Architecture:
    config = hf.BartConfig(vocab_size=100, max_position_embeddings=64, **SMALL_PAIR)
    return Architecture(hf.BartForConditionalGeneration(config), translation, translate)


@architecture
def deberta() -> Architecture:
    config = hf.DebertaV2Config(
        vocab_size=100,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        max_position_embeddings=64,
        **SMALL,
    )
    return Architecture(hf.DebertaV2Model(config), tokens, first)


# ---- Diffusion ----


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(4, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, 1, 1))
            for width in (inputs, outputs)
        )
        self.time, self.skip = nn.Linear(16, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])


class PixelAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.query, self.key, self.value, self.output = (nn.Linear(32, 32) for _ in range(4))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        parts = self.query(self.norm(x)), self.key(context), self.value(context)
        heads = [part.reshape(x.shape[0], -1, 4, 8).transpose(1, 2) for part in parts]
        mixed = functional.scaled_dot_product_attention(*heads)
        return x + self.output(mixed.transpose(1, 2).flatten(2))


class DiffusionUNet(nn.Module):
    """Two levels, a sinusoidal time step, and attention to itself and to a prompt."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(4, 16, 3, 1, 1), nn.Conv2d(16, 4, 3, 1, 1)
        self.down, self.up = nn.Conv2d(16, 32, 3, 2), nn.ConvTranspose2d(32, 16, 4, 2, 1)
        self.blocks = nn.ModuleList([TimedBlock(16, 16), TimedBlock(32, 32), TimedBlock(32, 16)])
        self.to_itself, self.to_prompt = PixelAttention(), PixelAttention()

    def forward(self, latent: Tensor, step: Tensor, prompt: Tensor) -> Tensor:
        angles = step[:, None].float() * torch.exp(-torch.arange(8.0))
        time = torch.cat([angles.cos(), angles.sin()], 1)
        skip = self.blocks[0](self.stem(latent), time)
        x = self.blocks[1](self.down(functional.pad(skip, (0, 1, 0, 1))), time)
        pixels = x.flatten(2).transpose(1, 2)
        x = self.to_prompt(self.to_itself(pixels, pixels), prompt).transpose(1, 2).reshape(x.shape)
        return self.head(self.blocks[2](torch.cat([self.up(x), skip], 1), time))


@architecture
def diffusion_unet() -> Architecture:
    def inputs(index: int) -> Tensors:
        batch, height, width, words = [(2, 16, 12, 5), (3, 8, 20, 7)][index]
        latent = torch.randn(batch, 4, height, width)
        return latent, torch.randint(100, (batch,)), torch.randn(batch, words, 32)

    return Architecture(DiffusionUNet(), inputs)
