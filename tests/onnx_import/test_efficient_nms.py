"""test_efficient_nms.py NETBUILD: TensorRT's EfficientNMS_TRT, against results written out."""

import sys
import unittest

import numpy as np
from test_attention import model_of, run

# The first two overlap by 2/3.
BOXES = np.array([[[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]], "f")
SCORES = np.array([[[0.625, 0.5], [0.75, 0.125], [0.25, 0.875]]], "f")
OUTPUTS = ("num_dets", "det_boxes", "det_scores", "det_classes")


def detect(inputs=(BOXES, SCORES), domain="", **attributes):
    return run(*model_of(f"{domain}.EfficientNMS_TRT", inputs, OUTPUTS, **attributes))


class EfficientNms(unittest.TestCase):
    def check(self, got, boxes, scores, classes, room=100):
        self.assertIsInstance(got, list, got)
        expected = [
            np.array([[len(scores)]], np.int32),
            np.zeros((1, room, 4), "f"),
            np.zeros((1, room), "f"),
            np.zeros((1, room), np.int32),
        ]
        for whole, part in zip(expected[1:], (boxes, scores, classes), strict=True):
            whole[0, : len(scores)] = part
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=True)

    def test_any_domain_or_none_has_the_plugins_defaults(self):
        for domain in ("", "TRT", "trt.plugins"):
            got = detect(domain=domain, plugin_version="1", plugin_namespace="")
            self.check(got, BOXES[0, [2, 1, 0]], [0.875, 0.75, 0.5], [1, 0, 1])

    def test_thresholds_and_the_most_results(self):
        got = detect(iou_threshold=0.7, score_threshold=0.6, max_output_boxes=4)
        self.check(got, BOXES[0, [2, 1, 0]], [0.875, 0.75, 0.625], [1, 0, 0], room=4)
        got = detect((BOXES, SCORES[..., None]), max_output_boxes=1)
        self.check(got, BOXES[0, [2]], [0.875], [1], room=1)

    def test_classes(self):
        self.check(detect(class_agnostic=1), BOXES[0, [2, 1]], [0.875, 0.75], [1, 0])
        self.check(detect(background_class=0), BOXES[0, [2, 0]], [0.875, 0.5], [1, 1])

    def test_logits_and_anchors(self):
        offsets = np.tile(np.array([1, -1, np.log(2), 0], "f"), (1, 3, 1))
        anchors = np.array([[[0, 0, 1, 1], [9, 9, 1, 1], [4, 8, 2, 6]]], "f")
        logits = np.log(SCORES / (1 - SCORES))
        got = detect(
            (offsets, logits, anchors), box_coding=1, score_activation=1, score_threshold=0.8
        )
        self.check(got, [[4, -1, 8, 5]], [0.875], [1])

    def test_a_number_may_be_a_list_of_one_as_in_yolov7(self):
        centered = np.array([[[1, 1, 2, 2], [1, 1.5, 2, 3], [5.5, 5.5, 1, 1]]], "f")
        lists = {"background_class": [1], "box_coding": [1], "iou_threshold": [0.7]}
        got = detect((centered, SCORES), "TRT", **lists)
        self.check(got, BOXES[0, [1, 0]], [0.75, 0.625], [0, 0])

    def test_refusals_name_their_cause(self):
        self.assertIn("box_coding is 2", detect(box_coding=2))
        self.assertIn('"box_coding" has to be an integer', detect(box_coding=[0, 1]))
        self.assertIn("plugin_version", detect(plugin_version="2"))
        self.assertIn("out of range", detect(max_output_boxes=2**40))
        self.assertIn('"clip_boxes"', detect(clip_boxes=1))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
