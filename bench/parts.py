"""The items of measure.py, in seven parts. Within a part, what matters most comes first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cliffs
import decoders
import engines
import graphs
import items
import networks
import peers
import reduced
import startup
from cases import GPU_CASES, Case, case_named
from decoders import Decoder
from engines import Model, Settings, call, folder_of, model_of
from graphs import Definition
from runner import Figures, Item, Stage

Measurement = Callable[[Model, Settings], Iterator[Figures]]

# Groups of the conformance suite.
NEW_KERNELS = ["chains", "bottlenecks", "squeezes", "gemm_chains"]
NEW_KERNELS += ["quantized", "tactics", "ranges", "nans", "attention", "streams"]
NEW_KERNELS += ["attention_caches", "few_rows", "codes", "states"]
RACY_CHAINS = [
    "separable_with_a_residual_in_fp16",
    "excitation_and_gate_in_fp16",
    "a_bottleneck_with_a_residual_in_fp16",
    "a_norm_that_a_later_step_reads_in_fp16",
]

FIRST_CASES = ["resnet50:32:int8", "bert_base:32:fp8"]
FIRST_CASES += ["resnet50:1:fp16", "mobilenet_v2:1:fp16", "bert_base:1:fp16"]
FIRST_CASES += ["resnet50:32:fp16", "bert_base:32:fp16"]  # the baselines of the quantized two
UNTUNED_CASES = ["resnet50:1:fp16", "mobilenet_v2:1:fp16"]
CARVEOUT_CASES = ["mobilenet_v2:32:fp16", "conv_upload_bound:8:tf32"]  # their kernels lean on L1
STARTUP_CASES = ["bert_base:32:fp16", "resnet50:1:fp16"]
PEER_CASES = ["resnet50:1:fp16", "resnet50:32:fp16", "mobilenet_v2:1:fp16", "bert_base:1:fp16"]
PEER_CASES += ["mobilenet_v1:1:tf32", "conv_compute_bound:8:tf32", "conv_download_bound:8:tf32"]
SLOW_CASES = ["matmul_chain:2048:bf16", "matmul_chain:2048:tf32"]
LAYERS_AT_ONCE = 6  # that PyTorch compiles side by side, before netbuild has its turn


@dataclass(frozen=True)
class Subjects:
    """What is measured: everything at full size, or a little of each kind for the emulator."""

    cases: list[Case]
    export: Callable[[Case, Path], None]
    layers: dict[str, Definition]
    networks: dict[str, Definition]
    counted: dict[str, Definition]
    decoders: dict[str, Decoder]
    copied_bytes: int  # to measure the bandwidth
    bert_ranges: dict[str, str]
    first_tests: list[str]
    all_tests: list[str]  # none means all
    programs: list[str]  # the tests of run.sh that are programs of their own
    runs_recipes: bool  # which run.sh does at full size
    patience: float  # multiplies the time limits


FULL = Subjects(
    GPU_CASES,
    engines.export,
    {name: cliffs.LAYERS[name] for name in (*cliffs.SUSPECTS, *cliffs.LAYERS)},
    networks.NETWORKS,
    cliffs.COUNTED,
    decoders.FULL,
    1 << 30,
    startup.BERT_RANGES,
    first_tests=NEW_KERNELS,
    all_tests=[],
    programs=["engine_fixtures", "conv_relu_on_stream", "load"],
    runs_recipes=True,
    patience=1,
)

REDUCED = Subjects(
    [case for case in GPU_CASES if case.network in reduced.CASES],
    reduced.export,
    reduced.LAYERS,
    reduced.NETWORKS,
    reduced.COUNTED,
    decoders.REDUCED,
    1 << 20,
    reduced.BERT_RANGES,
    first_tests=["codes_round_to_even_and_saturate"],
    all_tests=["codes_round_to_even_and_saturate", "an_engine_lists_its_tensors"],
    programs=[],
    runs_recipes=False,
    patience=10,
)


@dataclass(frozen=True)
class Plan:
    subjects: Subjects
    settings: Settings
    bundle: Path
    root: Path  # of the models' folders

    def item(
        self, name: str, work: Callable[[], Iterator[Figures] | None], limit: float, *needs: Item
    ) -> Item:
        return Item(name, work, limit * self.subjects.patience, needs)

    def cases(self, names: list[str]) -> list[Case]:
        return [case for case in map(case_named, names) if case in self.subjects.cases]

    def export(self, write: Callable[[Path], None], folder: Path) -> Item:
        return self.item(f"export {folder.name}", partial(items.export, write, folder), 300)

    def on_cases(self, title: str, work: Measurement, limit: int, names: list[str]) -> list[Stage]:
        def stage(case: Case) -> Stage:
            export = self.export(partial(self.subjects.export, case), folder_of(case, self.root))
            run = lambda: work(model_of(case, self.root), self.settings)  # noqa: E731
            return Stage([self.item(f"{title} {case.name}", run, limit, export)])

        return [stage(case) for case in self.cases(names)]

    def on_graph(
        self, title: str, work: Measurement, limit: int, name: str, define: Definition
    ) -> Stage:
        folder = self.root / name
        export = self.export(partial(graphs.write, define), folder)
        run = lambda: work(graphs.read(folder), self.settings)  # noqa: E731
        return Stage([self.item(f"{title} {name}", run, limit, export)])

    def cases_beside_peer(self, names: list[str], limit: int) -> list[Stage]:
        subjects = [peers.of_case(case) for case in self.cases(names)]
        return [
            peers.pytorch_stage(subjects, self.root, self.settings.seconds, deadline=150),
            *self.on_cases("again", items.measure_again, limit, names),
        ]

    def graphs_beside_peer(self, definitions: dict[str, Definition], limit: int) -> list[Stage]:
        brief = replace(self, settings=replace(self.settings, seconds=self.settings.seconds / 3))
        own = [brief.on_graph("again", items.measure_again, limit, *x) for x in definitions.items()]
        subjects = [
            peers.of_graph(define, self.root / name, *stage.items[0].needs)
            for (name, define), stage in zip(definitions.items(), own, strict=True)
        ]
        return [peers.pytorch_stage(subjects, self.root, brief.settings.seconds, 150), *own]

    def machine(self) -> Stage:
        item = self.item("machine", partial(items.describe_machine, self.settings), 60)
        return Stage([replace(item, is_vital=True)])

    def test_names(self, groups: list[str]) -> list[str]:
        return call(self.settings.program("test_conformance"), "--list", *groups).stdout.split()

    def tests(self, names: list[str], limit: int) -> Stage:
        """Side by side, since nothing that they tune is recorded."""
        run = partial(items.run_program, self.settings.program("test_conformance"), "cuda")
        tests = [self.item(f"test {n}", partial(run, self.settings.level, n), 90) for n in names]
        return Stage(tests, limit * self.subjects.patience)

    def run_sh(self, name: str, limit: int, test: str) -> Stage:
        run = partial(items.run_program, self.bundle / "run.sh", test)
        return Stage([self.item(name, run, limit)])


def untuned(work: Measurement) -> Measurement:
    return lambda model, settings: work(model, replace(settings, level=0))


def first_part(plan: Plan) -> list[Stage]:
    """Whether the newest kernels are right, then every case: built, timed, checked and profiled."""
    others = [
        case.name for case in plan.subjects.cases if case.name not in FIRST_CASES + SLOW_CASES
    ]
    stages = [plan.tests(plan.test_names(plan.subjects.first_tests), 120)]
    for name in FIRST_CASES + others:
        stages += plan.on_cases("case", items.measure_case, 120, [name])
        stages += plan.on_cases("profile", items.profile, 20, [name])
    return stages


def second_part(plan: Plan) -> list[Stage]:
    """Layers and networks outside the benchmark, then what tuning, the carveout and a call cost."""
    subjects = plan.subjects
    plain = {**subjects.layers, **subjects.networks}
    layer = items.measure_layer
    checks = [plan.on_graph("untuned", untuned(items.check_layer), 60, *x) for x in plain.items()]
    new_shapes = partial(items.measure_new_shapes, ranges=subjects.bert_ranges)
    return [
        Stage([item for stage in checks for item in stage.items]),  # these time nothing
        *(plan.on_graph("timed", untuned(items.time_layer), 30, *each) for each in plain.items()),
        *(plan.on_graph("tuned", layer, 90, *each) for each in subjects.networks.items()),
        *plan.on_cases("untuned", untuned(items.measure_case), 40, UNTUNED_CASES),
        *plan.on_cases("carveout", items.compare_carveouts, 90, CARVEOUT_CASES),
        *plan.on_cases("shapes", new_shapes, 90, ["bert_base:1:fp16"]),
        *plan.on_cases("startup", items.measure_startup, 90, STARTUP_CASES),
    ]


def third_part(plan: Plan) -> list[Stage]:
    """PyTorch and netbuild just after it, the other tests, hardware counters, and races."""
    subjects = plan.subjects
    first_tests = plan.test_names(subjects.first_tests)
    other_tests = [name for name in plan.test_names(subjects.all_tests) if name not in first_tests]
    recipes = sorted(path.name for path in plan.bundle.glob("cookbook/*") if subjects.runs_recipes)
    return [
        *plan.cases_beside_peer(PEER_CASES, 100),
        plan.tests(other_tests, 150),
        *(
            plan.on_graph("ncu", partial(items.read_counters, kernel=kernel), 60, kernel, define)
            for kernel, define in subjects.counted.items()
        ),
        *(plan.run_sh(f"racecheck {name}", 60, f"racecheck:{name}") for name in RACY_CHAINS),
        *(plan.run_sh(f"test {name}", 120, name) for name in (*subjects.programs, *recipes)),
    ]


def fourth_part(plan: Plan) -> list[Stage]:
    """Beside PyTorch: the further networks, then the cases that the third part leaves out."""
    floats = [case.name for case in plan.subjects.cases if not case.is_quantized]
    others = [name for name in floats if name not in PEER_CASES + SLOW_CASES]
    return [
        *plan.graphs_beside_peer(plan.subjects.networks, 90),
        *plan.cases_beside_peer(others, 100),
        *plan.cases_beside_peer(SLOW_CASES, 120),
    ]


def layers_part(plan: Plan, half: int) -> list[Stage]:
    """Half of the single layers, tuned, beside PyTorch."""
    layers = list(plan.subjects.layers.items())
    layers = layers[half * len(layers) // 2 : (half + 1) * len(layers) // 2]
    groups = [dict(layers[i : i + LAYERS_AT_ONCE]) for i in range(0, len(layers), LAYERS_AT_ONCE)]
    return [stage for group in groups for stage in plan.graphs_beside_peer(group, 45)]


def decoders_part(plan: Plan) -> list[Stage]:
    """The memory's bandwidth, then each decoder untuned, then each tuned."""
    record, recipe = plan.root / "copy_rate.json", plan.bundle / "cookbook/generate_tokens"
    copy = partial(decoders.measure_copy_rate, plan.settings, plan.subjects.copied_bytes, record)
    stages = [Stage([plan.item("bandwidth", copy, 20)])]
    for title, level in (("untuned", 0), ("tuned", plan.settings.level)):
        settings = replace(plan.settings, level=level, seconds=plan.settings.seconds / 2)
        for name, decoder in plan.subjects.decoders.items():
            run = partial(decoders.measure, decoder, plan.root / name, settings, recipe, record)
            export = plan.export(decoder.write, plan.root / name)
            stages.append(Stage([plan.item(f"{title} {name}", run, 150, export)]))
    return stages


PARTS: dict[int, Callable[[Plan], list[Stage]]] = {
    1: first_part,
    2: second_part,
    3: third_part,
    4: fourth_part,
    5: partial(layers_part, half=0),
    6: partial(layers_part, half=1),
    7: decoders_part,
}
