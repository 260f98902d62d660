"""Detection in float32, for the CPU: models in which the data decides how much work there is."""

import numpy as np
from graphs import Definition, Net
from networks import detector


def yolo_nms(n: Net) -> str:
    """YOLOv8n's layers. Then each anchor's best class, a threshold that some hundreds pass, and one
    NMS for all classes, which are moved apart. A row is a box, its score and its class."""
    n.gain = 1.47  # with less, the scores of all anchors nearly tie
    rows = n.op("Transpose", n.reshape(detector(n, 1), 84, 8400))
    n.flags = []
    boxes, classes = n.many(2, "Split", rows, n.constant([4, 80]), axis=1)
    scores = n.op("ReduceMax", classes, n.constant([1]))
    labels = n.op("Cast", n.op("ArgMax", classes, axis=1), to=1)
    passes = n.op("NonZero", n.reshape(n.op("Greater", scores, n.real(0.685)), -1))
    rows = n.op("Gather", n.op("Concat", boxes, scores, labels, axis=1), n.reshape(passes, -1))
    boxes, scores, labels = n.many(3, "Split", rows, n.constant([4, 1, 1]), axis=1)
    apart = n.op("Add", boxes, n.op("Mul", labels, n.real([2048, 2048, 0, 0])))
    limits = n.constant([300]), n.real([0.45])
    candidates = n.reshape(apart, 1, -1, 4), n.reshape(scores, 1, 1, -1)
    kept = n.op("NonMaxSuppression", *candidates, *limits, center_point_box=1)
    return n.op("Gather", rows, n.op("Gather", kept, n.constant(2), axis=1))


def nms(n: Net) -> str:
    """8,400 boxes in 80 classes, of whose scores few pass the threshold."""
    n.flags = []
    a = n.op("Unsqueeze", n.input(84, 4, form=""), n.constant([1]))
    x = n.reshape(n.op("Add", a, n.input(100, 4, form="")), 1, 8400, 4)
    boxes = n.op("Add", n.op("Mul", x, n.real([90, 90, 5, 5])), n.real([320, 320, 60, 60]))
    scores = n.op("Transpose", n.op("MatMul", x, n.weights(4, 80, fan_in=4)), perm=[0, 2, 1])
    limits = n.constant([100]), n.real([0.5]), n.real([4.6])
    return n.op("NonMaxSuppression", boxes, scores, *limits, center_point_box=1)


def roi_align(n: Net, samples: int) -> str:
    """Up to 40 boxes on a small image of 256 channels, and a product that reads the result."""
    n.extents = {"height": 24, "width": 26, "boxes": 40}
    n.flags = ["--min-shapes", "x0:1x2x22x22,x1:1x4,x2:1"]
    for bound in ("opt", "max"):
        n.flags += [f"--{bound}-shapes", "x0:1x2x24x26,x1:40x4,x2:40"]
    x = n.conv(n.input(1, 2, "height", "width", form=""), 2, 256, 1)
    corners = n.random.uniform(1, 11, (40, 2))
    boxes = np.hstack([corners, corners + n.random.uniform(2, 10, (40, 2))]).astype(np.float32)
    regions = n.given(boxes, ("boxes", 4)), n.given(np.zeros(40, np.int64), ("boxes",))
    y = n.op("RoiAlign", x, *regions, output_height=7, output_width=7, sampling_ratio=samples)
    return n.op("MatMul", n.op("Flatten", y), n.weights(12544, 1, fan_in=12544))


GRAPHS: dict[str, Definition] = {
    "yolo_nms": yolo_nms,
    "nms": nms,
    "roi_align": lambda n: roi_align(n, 2),
    "roi_align_adaptive": lambda n: roi_align(n, 0),
}
