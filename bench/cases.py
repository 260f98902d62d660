"""The benchmark's cases, with their goals and tolerances."""

from dataclasses import dataclass

# Of the relative L2 error. An error of 0.14 is a cosine of 0.99.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 2e-2, "int8": 0.14, "fp8": 0.14}


@dataclass(frozen=True)
class Case:
    network: str
    batch: int
    precision: str
    # The least that an H100 could take, in ms: the largest of the arithmetic at 798 TFLOP/s (half
    # that in TF32, twice in 8 bits), the weights, inputs and outputs at 3 TB/s, and 0.79 us a
    # layer.
    floor: float = 0
    goal: float = 0  # the ms to reach on an H100
    # PyTorch's ms there, or for a quantized case the goal of netbuild's own FP16. On another card,
    # the ratio of these two is the goal.
    peer: float = 0

    @property
    def name(self) -> str:
        return f"{self.network}:{self.batch}:{self.precision}"

    @property
    def is_quantized(self) -> bool:
        return self.precision in ("int8", "fp8")

    @property
    def narrow_type(self) -> str | None:
        """That of the inputs, the outputs and whatever is not quantized, unless it is float32."""
        if self.is_quantized:
            return "fp16"
        return self.precision if self.precision in ("fp16", "bf16") else None

    @property
    def has_startup_goals(self) -> bool:
        return self.network in ("resnet50", "bert_base") and self.precision == "fp16"

    @property
    def keeps_planar_images(self) -> bool:
        """The lone convolutions take and give NCHW float32, as their C callers have it."""
        return self.network.startswith("conv_")


GPU_CASES = [
    Case("resnet18", 1, "tf32", 0.017, 0.130, 0.251),
    Case("resnet50", 1, "fp16", 0.043, 0.140, 0.345),
    Case("resnet50", 32, "fp16", 0.328, 0.900, 1.373),
    Case("mobilenet_v1", 1, "tf32", 0.022, 0.060, 0.161),
    Case("mobilenet_v2", 1, "fp16", 0.042, 0.060, 0.241),
    Case("mobilenet_v2", 32, "fp16", 0.042, 0.280, 0.741),
    Case("efficientnet_b0", 32, "fp16", 0.065, 0.560, 1.190),
    Case("vit_b16", 1, "fp16", 0.058, 0.345, 0.535),
    Case("vit_b16", 32, "fp16", 1.409, 2.500, 3.182),
    Case("bert_base", 1, "fp16", 0.057, 0.285, 0.433),
    Case("bert_base", 32, "fp16", 0.896, 1.580, 1.839),
    Case("mlp", 128, "fp16", 0.016, 0.070, 0.116),
    Case("matmul_chain", 2048, "bf16", 8.61, 10.700, 11.730),
    Case("matmul_chain", 2048, "tf32", 17.22, 21.500, 23.420),
    Case("conv_upload_bound", 8, "tf32", 0.045, 0.058, 0.260),
    Case("conv_compute_bound", 8, "tf32", 0.218, 0.460, 0.499),
    Case("conv_download_bound", 8, "tf32", 0.097, 0.200, 0.235),
    Case("resnet50", 32, "int8", 0.164, 0.560, 0.900),
    Case("bert_base", 32, "fp8", 0.448, 1.150, 1.580),
]

CPU_CASES = [Case(name, 1, "fp32") for name in dict.fromkeys(case.network for case in GPU_CASES)]

# The share of PyTorch's time that each network of networks.py has to reach.
PEER_SHARES = {"yolo_1": 0.5, "yolo_32": 0.7, "unet": 0.85, "diffusion_block": 0.85}

# For layers of cliffs.py: the microseconds that a good kernel would take on an H100. These are
# estimates, from 3 TB/s, 70 GB/s for one multiprocessor and 1.4 us a launch.
COMPETENT_US = {
    "argmax_of_classes": 6,
    "argmax_of_words": 3,
    "attention_depth_36": 30,
    "attention_depth_512": 120,
    "attention_strict": 260,
    "decode_attention": 13,
    "deconv_1d": 15,
    "deconv_2x2": 20,
    "deconv_3d": 60,
    "deconv_4x4": 125,
    "deconv_depthwise": 7,
    "dynamic_batch": 30,
    "dynamic_softmax": 5,
    "global_pool": 13,
    "group_norm_unet": 8,
    "group_norm_vae": 70,
    "instance_norm": 37,
    "lstm": 400,
    "matmul_int4_weights": 4,
    "matmul_int8_weights": 7,
    "max_pool_13": 7,
    "scan_columns": 18,
    "scatter_add": 80,
    "scatter_one_row": 7,
    "softmax_of_words": 4,
    "sort_all": 80,
    "sum_of_all": 13,
    "sum_of_columns": 13,
    "top_300_boxes": 40,
    "top_50_words": 13,
    "transpose_odd": 25,
}

# The share of the bandwidth that a decoder has to reach, or the multiple of another's rate.
DECODER_SHARES = {"llama_1b_fp16": 0.7}
DECODER_SPEEDUPS = {"llama_1b_int4": ("llama_1b_fp16", 1.8)}

# The cases of cpu.py, and the multiple of ONNX Runtime's time that each may take.
DETECTION_CASES = {
    "yolo_nms": "YOLOv8n's layers at 640 by 640, a threshold, and NMS",
    "faster_rcnn": "torchvision's, on a ResNet-50 at 320 by 426, with up to 1,000 proposals",
    "faster_rcnn_mobile": "The same on a MobileNetV3, with up to 150 proposals",
    "deformable_detr": "transformers' Deformable DETR, on a ResNet-50 at 320 by 320",
    "rt_detr": "Its RT-DETR, on a ResNet-18 at 480 by 480",
    "nms": "8,400 boxes in 80 classes, of whose scores few pass",
    "roi_align": "40 boxes of 7 by 7 bins and 256 channels, with 2 by 2 samples",
    "roi_align_adaptive": "The same, with as many samples as each box needs",
}
LANGUAGE_CASES = {
    "smollm2_fp32_16": "A token of SmolLM2-135M's layers as Optimum exports them, on a past of 16",
    "smollm2_fp32_2000": "The same on a past of 2,000",
    "smollm2_int4_16": "In int4, as onnxruntime-genai builds them, on a past of 16",
    "smollm2_int4_2000": "The same on a past of 2,000",
    "minilm_int8": "all-MiniLM-L6-v2, dynamically quantized, on 128 tokens",
}
COMPARED_CASES = DETECTION_CASES | LANGUAGE_CASES
CPU_GOAL = 1.15


def case_named(name: str) -> Case:
    return next(case for case in GPU_CASES if case.name == name)


def baseline_of(case: Case) -> Case:
    """The FP16 case that a quantized one is compared with."""
    return case_named(f"{case.network}:{case.batch}:fp16")


def goal_of(case: Case, peer: float | None, on_h100: bool) -> float | None:
    """In ms. A quantized case's peer is its baseline."""
    if case.goal and on_h100:
        return case.goal
    return peer * case.goal / case.peer if peer and case.goal else None


def goal_of_graph(name: str, peer: float | None, on_h100: bool) -> float | None:
    """In ms. A layer has to be as fast as PyTorch, and on an H100 half as fast as a good kernel."""
    goals = [peer * PEER_SHARES.get(name, 1)] if peer else []
    if on_h100 and name in COMPETENT_US:
        goals.append(2 * COMPETENT_US[name] / 1e3)
    return min(goals, default=None)
