"""test_decoders.py NETBUILD: ONNX Runtime's operators for decoders, in drawn variants.

Expected values come from their definitions, written out here in float64.
"""

import sys
import unittest

import numpy as np
from onnx import TensorProto, helper
from test_attention import RANDOM, floats, model_of, run

GQA, MHA = "com.microsoft.GroupQueryAttention", "com.microsoft.MultiHeadAttention"
ROTARY = "com.microsoft.RotaryEmbedding"
OUTPUTS = ["y", "present_key", "present_value"]


def chance(share=0.5):
    return RANDOM.random() < share


def split(x, heads):
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3).astype("d")


def merge(x):
    return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)


def rotate(x, positions, cosines, sines, interleaved):
    pairs = cosines.shape[1]
    first = np.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    c, s, y = cosines[positions][:, None], sines[positions][:, None], x.copy()
    y[..., first] = x[..., first] * c - x[..., second] * s
    y[..., second] = x[..., first] * s + x[..., second] * c
    return y


def attend(q, k, v, allowed, scale=0.0, cap=0.0, bias=0.0, sinks=None):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = cap * np.tanh(scores / cap) if cap else scores
    powers = np.where(allowed, np.exp(scores + bias), 0)
    total = powers.sum(3, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])
    return merge(powers / np.maximum(total, 1e-300) @ v)


def draw_group_query_attention():
    """Inputs, attributes and the three expected outputs."""
    groups, size, new = int(RANDOM.integers(1, 3)), 32, int(RANDOM.choice([1, 1, 3, 12]))
    heads, past = groups * int(RANDOM.integers(1, 4)), int(RANDOM.choice([0, 2, 9]))
    batch = 1 if past and new > 1 else int(RANDOM.integers(1, 4))
    total = past + new
    lengths = np.append(total, RANDOM.integers(1, total + 1, batch - 1))
    starts = np.maximum(lengths - new, 0)
    room = total + 3 if chance() else past
    given = [floats(batch, new, count * size) for count in (heads, groups, groups)]
    q, k, v = (split(x, x.shape[2] // size) for x in given)
    filled = (np.arange(room) < starts[:, None])[:, None, :, None]
    pasts = [floats(batch, groups, room, size) * filled for _ in range(2)]
    inputs = [*(given if chance() else [np.concatenate(given, 2), None, None])]
    inputs += pasts if room or chance() else [None, None]
    inputs += [np.int32(lengths - 1), np.array(total, np.int32), *[None] * 5]
    attributes = {"num_heads": heads, "kv_num_heads": groups}
    rows, keys = starts[:, None] + np.arange(new), np.arange(max(room, total))
    if chance():
        attributes |= {"do_rotary": 1, "rotary_interleaved": int(chance())}
        inputs[7:9] = floats(2, 30, size // int(RANDOM.choice([2, 4])))
        positions = rows
        if chance():
            inputs[9] = RANDOM.integers(0, 15, rows.shape)
            positions = inputs[9] if past else rows + inputs[9][0, 0]
        pairing = attributes["rotary_interleaved"]
        q, k = (rotate(x, positions, *inputs[7:9], pairing) for x in (q, k))
    caches = [np.pad(x, [(0, 0), (0, 0), (0, len(keys) - room), (0, 0)]) for x in pasts]
    for item, start in enumerate(starts):
        caches[0][item, :, start : start + new] = k[item]
        caches[1][item, :, start : start + new] = v[item]
    rows = np.minimum(rows, lengths[:, None] - 1)
    allowed = keys <= rows[..., None]
    if chance():
        attributes["local_window_size"] = int(RANDOM.integers(1, 6))
        allowed &= keys > rows[..., None] - attributes["local_window_size"]
    options = {"scale": 0.1 * chance(), "cap": 2.0 * chance()}
    attributes |= {"scale": options["scale"], "softcap": options["cap"]}
    if chance():
        inputs[10] = floats(batch if chance() else 1, heads if chance() else 1, new, total)
        options["bias"] = np.pad(inputs[10], [(0, 0)] * 3 + [(0, len(keys) - total)])
    if chance(0.3):
        attributes["smooth_softmax"], options["sinks"] = 1, np.zeros(heads)
    if chance(0.3):
        inputs[11] = options["sinks"] = floats(heads)
    return inputs, attributes, [attend(q, *caches, allowed[:, None], **options), *caches]


class Case(unittest.TestCase):
    def compare(self, got, expected):
        self.assertIsInstance(got, list, got)
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)

    def check(self, operator, inputs, expected, **attributes):
        outputs = OUTPUTS[: len(expected)]
        self.compare(run(*model_of(operator, inputs, outputs, **attributes)), expected)

    def check_refusal(self, words, *node, **attributes):
        message = run(*model_of(*node, **attributes))
        self.assertIsInstance(message, str)
        self.assertIn(words, message)


class GroupQueryAttention(Case):
    def setUp(self):
        self.new, self.caches = floats(3, 2, 2, 16), floats(2, 2, 1, 6, 16)
        self.inputs = [*self.new, *self.caches, np.int32([3, 3]), np.array(4, np.int32)]
        self.heads = {"num_heads": 1, "kv_num_heads": 1}

    def expected(self, q, k, allowed):
        caches = self.caches.copy()
        caches[:, :, :, 2:4] = k, split(self.new[2], 1)
        return [attend(q, *caches, allowed), *caches]

    def test_drawn_variants(self):
        for number in range(40):
            inputs, attributes, expected = draw_group_query_attention()
            with self.subTest(number, **attributes):
                self.check(GQA, inputs, expected, **attributes)

    def test_attention_that_is_not_causal(self):
        expected = self.expected(split(self.new[0], 1), split(self.new[1], 1), np.arange(6) < 4)
        self.check(GQA, self.inputs, expected, causal=0, **self.heads)

    def test_norms_and_a_chunk_that_is_padded(self):
        gains, lengths = floats(2, 16), np.int32([2, 1])
        q, k = (
            split(x, 1) / np.sqrt((split(x, 1) ** 2).mean(3, keepdims=True) + epsilon) * gain
            for x, gain, epsilon in zip(self.new, gains, (0.5, 0.25), strict=False)
        )
        allowed = np.tri(2, 6, 2, bool) & (np.arange(6) < 2 + lengths[:, None, None, None])
        inputs = [*self.inputs[:5], lengths + 1, self.inputs[6], *[None] * 7, *gains, lengths]
        epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.25}
        self.check(GQA, inputs, self.expected(q, k, allowed), **self.heads, **epsilons)

    def test_a_total_length_from_data_leaves_the_cache_its_size(self):
        model, feed = model_of(GQA, self.inputs, OUTPUTS, **self.heads)
        model.graph.input[6].type.tensor_type.elem_type = TensorProto.FLOAT
        model.graph.node[0].input[6] = "total"
        model.graph.node.insert(0, helper.make_node("Exp", ["x6"], ["real"]))
        model.graph.node.insert(1, helper.make_node("Cast", ["real"], ["total"], to=6))
        q, k = (split(x, 1) for x in self.new[:2])
        got = run(model, feed | {"x6": np.log(np.float32(4.5))})
        self.compare(got, self.expected(q, k, np.tri(2, 6, 2, bool)))

    def test_refusals(self):
        for name, value in [("sliding_window_cache", 1), ("k_quant_type", "PER_TENSOR")]:
            self.check_refusal(name, GQA, self.inputs, **self.heads, **{name: value})
        self.check_refusal("qk_output", GQA, self.inputs, qk_output=1, **self.heads)
        self.check_refusal("cos_cache", GQA, self.inputs, do_rotary=1, **self.heads)
        self.check_refusal("multiple", GQA, self.inputs, num_heads=1, kv_num_heads=2)
        self.inputs[5] = np.int32([3, 6])
        self.check_refusal("has to be from 0 to", GQA, self.inputs, **self.heads)

    def test_inputs_that_fall_short_of_the_rows_are_refused(self):
        cosines, sines = floats(2, 9, 8)
        for words, changes in [
            ("differ in length", {2: floats(2, 1, 16)}),
            ("differ in pairs", {7: cosines[:, :4]}),
            ("position_ids", {9: np.int64([[2], [2]])}),
            ("is 4, but has to be from 0 to 3", {10: floats(1, 1, 2, 3)}),
            ("is 3, but has to be from 0 to 2", {16: np.int32([2, 3])}),
        ]:
            given = dict(enumerate([*self.inputs, cosines, sines])) | changes
            inputs = [given.get(i) for i in range(max(given) + 1)]
            with self.subTest(words):
                self.check_refusal(words, GQA, inputs, do_rotary=1, **self.heads)


class RotaryEmbedding(Case):
    def test_one_position_is_that_of_the_first_row(self):
        x, tables = floats(2, 3, 4, 8), floats(2, 9, 4)
        expected = rotate(x, np.arange(5, 9)[None], *tables, True)
        self.check(ROTARY, [x, np.array([5]), *tables], [expected], interleaved=1)
        self.check_refusal("an index is 9", ROTARY, [x, np.array([6]), *tables])
        self.check_refusal("scale", ROTARY, [x, np.array([5]), *tables], scale=2.0)

    def test_positions_and_tables_have_to_fit(self):
        x, tables, rows = floats(2, 3, 4, 8), floats(2, 9, 4), np.tile(np.arange(4), (2, 1))
        self.check_refusal("position_ids", ROTARY, [x, rows[:, :1], *tables])
        self.check_refusal("cos_cache", ROTARY, [x, rows, *tables[..., :2]])
        self.check_refusal("cos_cache", ROTARY, [x, rows, *tables], rotary_embedding_dim=4)
        expected = rotate(x, rows, *tables[..., :2], False)
        self.check(ROTARY, [x, rows, *tables[..., :2]], [expected], rotary_embedding_dim=4)


class MultiHeadAttention(Case):
    def test_packed_operands(self):
        packed, bias = floats(2, 5, 3, 3, 4), floats(36)
        q, k, v = (
            (packed[:, :, :, i] + bias.reshape(3, 3, 4)[i]).transpose(0, 2, 1, 3) for i in range(3)
        )
        query = packed[:, :, :, 0].reshape(2, 5, 12)
        for operands in [packed, None, None], [query, packed[:, :, :, 1:], None]:
            self.check(MHA, [*operands, bias], [attend(q, k, v, True)], num_heads=3)
        self.check_refusal("packed", MHA, [packed[:, :, :, 1:]], num_heads=3)

    def test_shared_buffers_and_beams(self):
        for beams in (0, 1, 2):
            new, pasts, bias = floats(3, 4, 1, 32), floats(2, 4, 2, 7, 16), floats(1, 2, 1, 4)
            caches = pasts.copy()
            caches[:, :, :, 3:4] = [split(x, 2) for x in new[1:]]
            seen, origins = caches[:, :, :, :4].copy(), None
            if beams:
                origins = RANDOM.integers(0, beams, (4 // beams, beams, 7), np.int32)
                for item, key in np.ndindex(4, 3):
                    source = item // beams * beams + origins.reshape(4, 7)[item, key]
                    seen[:, item, :, key] = caches[:, source, :, key]
            inputs = [*new, None, None, bias, *pasts, np.int32([3]), origins]
            expected = [attend(split(new[0], 2), *seen, True, bias=bias), *caches]
            with self.subTest(beams):
                self.check(MHA, inputs, expected, num_heads=2, unidirectional=1)

    def test_masks_have_to_reach_the_last_key_of_a_shared_buffer(self):
        new, pasts = floats(3, 2, 1, 32), floats(2, 2, 2, 7, 16)
        for masks in [np.ones((2, 3), np.int32), None], [None, floats(1, 2, 1, 3)]:
            inputs = [*new, None, *masks, *pasts, np.int32([3])]
            self.check_refusal("is 4, but has to be from 0 to 3", MHA, inputs, num_heads=2)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
