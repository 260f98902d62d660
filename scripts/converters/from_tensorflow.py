"""Keras and TensorFlow models, through tf2onnx. See converter_cases.py."""

import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
import tf_keras
from converter_cases import (
    RANDOM,
    Exported,
    Feeds,
    main,
    model,
    noise,
    noises,
    tokens,
    varying_axes,
)
from keras import layers

IMAGES = ((2, 64, 48, 3), (1, 37, 75, 3))


def convert(function: Callable[..., Any], feeds: Feeds, opset: int = 18) -> Exported:
    function(*map(tf.constant, feeds[0]))  # makes the weights
    signature = [
        tf.TensorSpec(shape, x.dtype, f"input_{i}")
        for i, (shape, x) in enumerate(zip(varying_axes(feeds), feeds[0], strict=True))
    ]
    traced = tf.function(lambda *inputs: function(*inputs), autograph=False)
    return tf2onnx.convert.from_function(traced, signature, opset=opset)[0], feeds


def sentences() -> Feeds:
    return [[tokens(2, 7)], [tokens(3, 12)]]


def application(network: keras.Model) -> Exported:
    """One step of training gives the batch norms statistics under which the signal survives."""
    for layer in network.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    network(noise(8, 64, 64, 3) * 50 + 128, training=True)
    return convert(network, [[noise(*shape) * 50 + 128] for shape in IMAGES])


@model
def keras_mobilenet_v3() -> Exported:
    return application(
        keras.applications.MobileNetV3Small(weights=None, include_top=False, alpha=0.35)
    )


@model
def keras_deeplab() -> Exported:
    image = keras.Input((None, None, 3))
    low = layers.SeparableConv2D(8, 3, 2, "same", depth_multiplier=2, activation="relu6")(image)
    x = layers.AveragePooling2D(3, 2, "same")(layers.MaxPooling2D(2, 1, "same")(low))
    rates = [layers.DepthwiseConv2D(3, padding="same", dilation_rate=r)(x) for r in (2, 3)]
    rates.append(layers.Conv2D(8, 3, padding="same", dilation_rate=4)(x))
    x = layers.GroupNormalization(4)(layers.Concatenate()(rates))
    x = layers.UpSampling2D(2, interpolation="bilinear")(layers.Cropping2D(1)(x))
    network = keras.Model(image, layers.Conv2DTranspose(4, 3, 2, "same")(x))
    return convert(lambda x: tf.image.resize(network(x), tf.shape(x)[1:3]), noises(*IMAGES))


def tagger(library: ModuleType) -> Exported:
    parts = library.layers
    ids = library.Input((None,), dtype="int32")
    x = parts.Embedding(50, 8, mask_zero=True)(ids)
    x = parts.Bidirectional(parts.LSTM(6, return_sequences=True))(x)
    x, state = parts.GRU(5, return_sequences=True, return_state=True)(x)
    return convert(library.Model(ids, [parts.Dense(4, "softmax")(x), state]), sentences())


@model
def keras_masked_tagger() -> Exported:
    return tagger(keras)


@model
def keras2_masked_tagger() -> Exported:
    return tagger(tf_keras)


@model
def keras2_speech() -> Exported:
    parts = tf_keras.layers
    network = tf_keras.Sequential(
        [
            parts.Conv1D(8, 3, padding="causal", dilation_rate=2, activation="swish"),
            parts.Bidirectional(parts.GRU(6, return_sequences=True)),
            parts.LSTM(5, return_sequences=True, go_backwards=True),
            parts.SimpleRNN(4),
        ]
    )
    filters = noise(32, 10)

    def recognize(audio: tf.Tensor) -> tf.Tensor:
        return network(tf.math.log(tf.square(tf.signal.frame(audio, 32, 16, True) @ filters) + 1))

    return convert(recognize, noises((2, 200), (1, 333)))


@model
def keras_conv_lstm() -> Exported:
    video = keras.Input((None, 8, 8, 2))
    x = layers.ConvLSTM2D(3, 3, padding="same", return_sequences=True)(video)
    x = layers.GlobalMaxPooling3D()(layers.Conv3D(4, 2, padding="same")(x))
    return convert(keras.Model(video, x), noises((2, 3, 8, 8, 2), (1, 5, 8, 8, 2)))


@model
def keras_transformer() -> Exported:
    ids = keras.Input((None,), dtype="int32")
    x = layers.Embedding(50, 16, mask_zero=True)(ids)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True))
    x = layers.RMSNormalization()(layers.GroupQueryAttention(4, 4, 2)(x, x))
    x = layers.AdditiveAttention()([layers.Dense(16, "mish")(x), x])
    return convert(keras.Model(ids, layers.GlobalAveragePooling1D()(x)), sentences())


@model
def tf_image_pipeline() -> Exported:
    def prepare(frames: tf.Tensor) -> tuple[tf.Tensor, ...]:
        x = tf.image.convert_image_dtype(frames, tf.float32)
        boxed = tf.image.resize_with_pad(x, 24, 24)
        middle = tf.image.resize(tf.image.central_crop(x, 0.7), (9, 11), "nearest")
        fitted = tf.image.resize(x, (20, 20), preserve_aspect_ratio=True)
        gray = tf.image.rgb_to_grayscale(tf.image.resize_with_crop_or_pad(x, 40, 56))
        edges = tf.image.sobel_edges(tf.image.flip_left_right(tf.image.adjust_contrast(x, 1.5)))
        return tf.image.per_image_standardization(boxed), middle, fitted, gray, edges

    return convert(prepare, [[RANDOM.randint(0, 256, shape, np.uint8)] for shape in IMAGES])


@model
def tf_two_stage_detector() -> Exported:
    trunk, head = layers.Conv2D(5, 8, 8, "same", activation="sigmoid"), layers.Dense(3)

    def detect(image: tf.Tensor) -> tuple[tf.Tensor, ...]:
        features = trunk(image)
        rows = tf.reshape(features, (-1, 5))
        boxes = tf.concat([rows[:, :2] / 2, rows[:, :2] / 2 + rows[:, 2:4] / 2], 1)
        kept = tf.image.non_max_suppression(boxes, rows[:, 4], 10, 0.4, 0.5)
        boxes = tf.gather(boxes, kept)
        crops = tf.image.crop_and_resize(features, boxes, tf.zeros_like(kept), (3, 3))
        return boxes, head(tf.reshape(crops, (-1, 45)))

    return convert(detect, noises((1, 64, 48, 3), (1, 37, 75, 3)))


@model
def tf_ssd() -> Exported:
    trunk = layers.Conv2D(7, 8, 8, "same", activation="sigmoid")

    def detect(images: tf.Tensor) -> tuple[tf.Tensor, ...]:
        features = trunk(images)
        shape = tf.shape(features)
        grid = tf.meshgrid(tf.range(shape[1]), tf.range(shape[2]), indexing="ij")
        centers = tf.cast(tf.stack(grid, -1), tf.float32) / tf.cast(shape[1:3], tf.float32)
        boxes = tf.concat([centers - features[..., :2] / 4, centers + features[..., 2:4] / 4], -1)
        scores = tf.reshape(features[..., 4:], (shape[0], -1, 3))
        boxes = tf.reshape(boxes, (shape[0], -1, 1, 4))
        return tuple(tf.image.combined_non_max_suppression(boxes, scores, 4, 9, 0.4, 0.6))

    return convert(detect, noises(*IMAGES))


@model
def tf_recommender() -> Exported:
    table = noise(50, 6)

    def score(ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
        is_real = ids > 0
        rows = tf.cast(tf.where(is_real)[:, 0], tf.int32)
        distinct, places = tf.unique(tf.boolean_mask(ids, is_real))
        vectors = tf.gather(tf.gather(table, distinct), places)
        users = tf.math.segment_sum(vectors, rows)
        best = tf.math.top_k(tf.matmul(users, table, transpose_b=True), 3)
        return best.values, best.indices, tf.reduce_sum(tf.one_hot(ids, 50), 1)

    return convert(score, sentences())


@model
def tf_swin() -> Exported:
    embed, attend = layers.Conv2D(8, 4, 4), layers.MultiHeadAttention(2, 4)

    def block(images: tf.Tensor) -> tf.Tensor:
        x = embed(images)
        batch, height, width = tf.unstack(tf.shape(x)[:3])
        down, across = (height + 3) // 4, (width + 3) // 4
        x = tf.pad(x, [[0, 0], [0, down * 4 - height], [0, across * 4 - width], [0, 0]])
        x = tf.roll(x, [-2, -2], [1, 2])
        x = tf.transpose(tf.reshape(x, (-1, down, 4, across, 4, 8)), (0, 1, 3, 2, 4, 5))
        x = tf.reshape(x, (-1, 16, 8))
        x = tf.reshape(attend(x, x), (batch, down, across, 4, 4, 8))
        x = tf.reshape(tf.transpose(x, (0, 1, 3, 2, 4, 5)), (batch, down * 4, across * 4, 8))
        return tf.nn.depth_to_space(x[:, :height, :width], 2)

    return convert(block, noises(*IMAGES))


@model
def tf_greedy_decoder() -> Exported:
    table, cell, head = noise(50, 8), layers.GRUCell(8), layers.Dense(50)
    cell.build((None, 8))
    head.build((None, 8))

    def step(
        index: tf.Tensor, token: tf.Tensor, state: tf.Tensor, written: tf.TensorArray
    ) -> object:
        output, (state,) = cell(tf.gather(table, token), [state])
        token = tf.argmax(head(output), -1, tf.int32)
        return index + 1, token, state, written.write(index, token)

    def decode(ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
        state = tf.reduce_mean(tf.gather(table, ids), 1)
        start = (0, ids[:, 0], state, tf.TensorArray(tf.int32, 0, dynamic_size=True))
        end = tf.while_loop(
            lambda index, token, *_: (index < tf.shape(ids)[1]) & tf.reduce_any(token > 9),
            step,
            start,
        )
        return end[3].stack(), end[2]

    return convert(decode, sentences())


@model
def tf_fast_speech() -> Exported:
    table, durations, decoder = noise(50, 6), RANDOM.randint(1, 4, 50), layers.Conv1D(4, 3)

    def speak(ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
        lengths = tf.math.count_nonzero(ids, 1)
        frames = tf.gather(durations, ids) * tf.cast(
            tf.sequence_mask(lengths, tf.shape(ids)[1]), tf.int64
        )
        x = tf.reverse_sequence(tf.gather(table, ids), lengths, 1)
        return decoder(tf.repeat(x[:1], frames[0], 1)), tf.cumsum(frames, 1, True, True)

    return convert(speak, sentences(), 13)


@model
def tf_transformer_xl() -> Exported:
    def attend(x: tf.Tensor) -> tf.Tensor:
        batch, length = tf.unstack(tf.shape(x)[:2])
        angles = tf.range(tf.cast(length, tf.float32) - 1, -1, -1)[:, None] * [1, 0.1, 0.01]
        relative = tf.einsum("bid,jd->bij", x, tf.concat([tf.sin(angles), tf.cos(angles)], -1))
        relative = tf.reshape(tf.pad(relative, [[0, 0], [0, 0], [1, 0]]), (batch, -1, length))
        window = tf.linalg.band_part(tf.ones((length, length)), 4, 0)
        weights = tf.nn.softmax(relative[:, 1:] - 1e4 * (1 - window))
        return (weights @ x)[..., ::-2, tf.newaxis, 1:-1]

    return convert(attend, noises((2, 7, 6), (3, 12, 6)), 12)


@model
def tf_center_net() -> Exported:
    kernel = noise(3, 3, 3, 2) / 4

    def detect(images: tf.Tensor) -> tuple[tf.Tensor, ...]:
        x = tf.pad(images, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT")
        heat = tf.sigmoid(tf.nn.atrous_conv2d(x, kernel, 2, "VALID"))
        peaks = tf.where(heat == tf.nn.max_pool2d(heat, 3, 1, "SAME"), heat, 0)
        best = tf.math.top_k(tf.reshape(peaks, (tf.shape(heat)[0], -1)), 5)
        width = tf.shape(heat)[2]
        places = tf.stack([best.indices // 2 // width, best.indices // 2 % width], -1)
        return best.values, tf.gather_nd(images, places, batch_dims=1)

    return convert(detect, noises(*IMAGES), 12)


@model
def tf_point_pillars() -> Exported:
    encode = layers.Dense(4, "relu")

    def gather(points: tf.Tensor) -> tuple[tf.Tensor, ...]:
        near = tf.boolean_mask(points, tf.norm(points, axis=1) < 2)
        cells = tf.cast(tf.floor(near[:, :2] + 2), tf.int32)
        pillars = tf.math.unsorted_segment_max(encode(near), cells[:, 0] * 4 + cells[:, 1], 16)
        ranked = tf.gather(points, tf.argsort(points[:, 2], direction="DESCENDING"))
        return tf.maximum(pillars, 0), ranked, tf.math.bincount(cells[:, 0])

    return convert(gather, noises((20, 3), (57, 3)), 16)


@model
def tf_mapped_crops() -> Exported:
    def crop(image: tf.Tensor) -> tf.Tensor:
        top = tf.argmax(tf.reduce_sum(image, (1, 2))[:-8], output_type=tf.int32)
        part = tf.cond(top % 2 == 0, lambda: image[top:], lambda: image[: top + 8])
        return tf.image.resize(part, (6, 6))

    return convert(lambda images: tf.map_fn(crop, images), noises(*IMAGES), 15)


@model
def tflite_quantized() -> Exported:
    image = tf_keras.Input((16, 16, 3))
    x = tf_keras.layers.Conv2D(8, 3, 2, "same", activation="relu6")(image)
    x += tf_keras.layers.DepthwiseConv2D(3, padding="same")(x)
    x = tf_keras.layers.Dense(5)(tf_keras.layers.GlobalAveragePooling2D()(x))
    traced = tf.function(tf_keras.Model(image, x), autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec((None, 16, 16, 3)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], traced)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: noises((4, 16, 16, 3))
    with tempfile.NamedTemporaryFile() as file:
        file.write(converter.convert())
        file.flush()
        exported = tf2onnx.convert.from_tflite(file.name, opset=13)[0]
    return exported, noises((2, 16, 16, 3), (3, 16, 16, 3))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    main()
