"""The back end in the real server, on the CPU. PLUGINS is the library of COMMAND's tests."""

import os
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server import Grpc, Http, Refused, Server, looked_up, np

NETBUILD = 'backend: "netbuild"\n'
TENSORRT = 'platform: "tensorrt_plan"\n'
PLUGINS = os.environ["PLUGINS"]
server = None


def setUpModule():
    global server
    server = Server(f"--backend-config=netbuild,plugins={PLUGINS};")


def tearDownModule():
    server.close()


def ints(*rows):
    return np.array(rows, np.int32)


def floats(*rows):
    return np.array(rows, np.float32)


def waits_for(rows):
    delay = "max_queue_delay_microseconds: 20000000"
    return f"dynamic_batching {{ preferred_batch_size: {rows} {delay} }}\n"


class Case(unittest.TestCase):
    def load(self, engine, config=NETBUILD):
        self.name = f"{self._testMethodName}_{engine}"
        file = "model.plan" if TENSORRT in config else "model.engine"
        self.path = server.put(self.name, engine, config, file)
        return server.load(self.name)

    def check(self, outputs, expected):
        self.assertIsInstance(outputs, dict)
        self.assertEqual(outputs.keys(), expected.keys())
        for name, values in expected.items():
            np.testing.assert_array_equal(outputs[name], values, strict=True)

    def check_both(self, inputs, expected):
        for client in (server.http, server.grpc):
            self.check(client.infer(self.name, inputs), expected)

    def at_once(self, requests):
        """The outputs of each, or else its failure."""

        def ask(client, inputs):
            try:
                return client.infer(self.name, inputs)
            except Refused as error:
                return str(error)

        clients = [server.connect((Http, Grpc)[i % 2]) for i in range(len(requests))]
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(ask, clients, requests))

    def runs(self):
        return server.statistics(self.name)["execution_count"]


class Completion(Case):
    def test_a_backend_and_an_engine_are_enough(self):
        config = self.load("lookup")
        self.assertEqual(config["max_batch_size"], 64)
        self.assertIn("dynamic_batching", config)
        ports = [(x["name"], x["data_type"], x["dims"]) for x in config["input"] + config["output"]]
        expected = [("ids", "TYPE_INT32", [-1]), ("rows", "TYPE_FP32", [-1, 4])]
        self.assertEqual(ports, [*expected, ("sums", "TYPE_FP32", [1])])
        for ids in (ints([7]), ints(*[range(8)] * 64), ints(range(16))):
            self.check_both({"ids": ids}, looked_up(ids))

    def test_rows_that_are_no_batch_are_never_joined(self):
        reasons = {
            "running_sum": 'a row of "y" changed with the other rows',
            "nudged": 'a row of "y" changed with the other rows',
            "echo": 'a row of "y" changed with the other rows',
            "look_ahead": 'a row of "y" changed with the other rows',
            "numbered": 'a row of "y" was not the same as alone',
            "pooled": 'a row of "y" changed|axis 0 of "y" is not that of the inputs',
            "non_zero": '"y" has a shape that data decides',
        }
        for engine, reason in reasons.items():
            with self.subTest(engine):
                self.assertEqual(self.load(engine)["max_batch_size"], 0)
                logged = server.log.read_text().replace("\\", "")
                self.assertRegex(logged, f"{self.name}: requests are not batched.*({reason})")

    def test_an_input_with_all_its_dims_has_no_batch(self):
        config = self.load("lookup", NETBUILD + 'input { name: "ids" dims: [-1, -1] }')
        self.assertEqual((config["max_batch_size"], "dynamic_batching" in config), (0, False))

    def test_the_largest_number_passes_through(self):
        queue = f"priority_levels: {2**64 - 1} default_priority_level: 1"
        config = self.load("lookup", NETBUILD + f"dynamic_batching {{ {queue} }}")
        self.assertEqual(config["dynamic_batching"]["priority_levels"], 2**64 - 1)

    def test_scalars_are_vectors_and_channels_are_where_they_lie(self):
        dims = {x["name"]: x["dims"] for x in self.load("image")["input"]}
        self.assertEqual(dims, {"pixels": [1, 2, 4, 3], "gain": [1]})
        x = np.arange(24, dtype=np.float32).reshape(1, 2, 4, 3)
        expected = {"scaled": 2 * x, "channels": 2 * x.sum((1, 2)), "total": floats(2 * x.sum())}
        self.check_both({"pixels": x, "gain": floats(2)}, expected)

    def test_an_input_can_decide_a_shape(self):
        self.load("widen")
        self.check_both({"x": floats([3]), "size": np.array([1, 2])}, {"y": floats([3, 3])})
        with self.assertRaisesRegex(Refused, 'input "size": value 1 is 9'):
            server.http.infer(self.name, {"x": floats([3]), "size": np.array([1, 9])})

    def test_data_can_decide_a_shape(self):
        self.load("non_zero")
        for x in (floats([0, 1]), floats([0, 0]), floats(*[[1, 2]] * 8)):
            self.check_both({"x": x}, {"y": np.array(x.nonzero())})

    def test_what_does_not_suit_the_engine_is_refused_by_name(self):
        ids = 'max_batch_size: 4 input { name: "ids" '
        for engine, config, words in [
            ("lookup", 'input { name: "other" }', 'input "other", which the engine lacks'),
            ("lookup", ids + "data_type: TYPE_INT64 }", "TYPE_INT64 in the conf.*TYPE_INT32 in"),
            ("lookup", ids + "dims: [2, 2] }", '"ids" has the rank 3 .* but 2 in the engine'),
            ("lookup", 'output { name: "rows" dims: [-1, 5] }', 'axis 2 of "rows" is 5 .* but 4'),
            ("lookup", 'parameters { key: "threads" value { string_value: "2x" } }', 'is "2x"'),
            ("lookup", 'default_model_filename: "absent"', "1/absent"),
            ("history", "dynamic_batching {}", "needs sequence_batching"),
            ("image", "max_batch_size: 1", '"gain" is a scalar'),
            ("widen", "max_batch_size: 8", '"size" decides a shape, so a max_batch_size needs'),
            ("nibbles", "", '"x" is int4, which Triton does not have'),
        ]:
            with self.subTest(config), self.assertRaisesRegex(Refused, words):
                self.load(engine, NETBUILD + config)


class Batches(Case):
    def test_requests_share_a_run_and_are_counted(self):
        self.load("lookup", NETBUILD + "max_batch_size: 64\n" + waits_for(10))
        requests = [np.full((rows, 3), rows, np.int32) for rows in (1, 2, 3, 4)]
        for ids, outputs in zip(
            requests, self.at_once([{"ids": x} for x in requests]), strict=True
        ):
            self.check(outputs, looked_up(ids))
        statistics = server.statistics(self.name)
        self.assertEqual((statistics["execution_count"], statistics["inference_count"]), (1, 10))
        self.assertEqual(statistics["inference_stats"]["success"]["count"], 4)
        self.assertGreater(statistics["inference_stats"]["compute_infer"]["ns"], 0)

    def test_a_bad_request_fails_alone(self):
        self.load("lookup", NETBUILD + "max_batch_size: 64\n" + waits_for(6))
        requests = [ints([i, 100 if i == 3 else 0]) for i in range(6)]
        answers = self.at_once([{"ids": x} for x in requests])
        self.assertRegex(answers.pop(3), "INVALID_ARGUMENT.*gather.* 100")
        for ids, outputs in zip(requests[:3] + requests[4:], answers, strict=True):
            self.check(outputs, looked_up(ids))
        self.assertEqual(server.statistics(self.name)["inference_stats"]["fail"]["count"], 1)

    def test_shapes_outside_the_profiles_get_netbuilds_message(self):
        self.load("lookup")
        for shape, words in [((1, 17), "axis 1 is 17, but profile 0"), ((1, 0), "axis 1 is 0")]:
            with self.assertRaisesRegex(Refused, f'400: input "ids": {words}'):
                server.http.infer(self.name, {"ids": np.zeros(shape, np.int32)})

    def test_an_output_with_no_batch_is_never_split(self):
        self.load("pooled", NETBUILD + "max_batch_size: 8\n" + waits_for(3))
        requests = [floats([i, 1]) for i in range(3)]
        for x, outputs in zip(requests, self.at_once([{"x": x} for x in requests]), strict=True):
            self.check(outputs, {"y": x.T})


class Limits(Case):
    def limit(self, name, value):
        return NETBUILD + f'parameters {{ key: "{name}" value {{ string_value: "{value}" }} }}'

    def test_an_output_needs_no_bound_but_has_a_limit(self):
        self.load("count_up", self.limit("memory_limit", 1 << 20))
        for count in (3, 0, 100_000, 5):
            self.check_both({"x": floats(count)}, {"y": np.arange(count)})
            with self.assertRaisesRegex(Refused, "400: .*memory_limit"):
                server.http.infer(self.name, {"x": floats(1e6)})

    def test_a_loop_with_no_end_fails_its_request(self):
        for config, most in ((self.limit("iteration_limit", 50), 50), (NETBUILD, 1_000_000)):
            self.load("count_down", config)
            with self.assertRaisesRegex(Refused, rf"400: .*\b{most}\b.*iteration_limit"):
                server.http.infer(self.name, {"x": floats([0.5])})
            self.check_both({"x": floats([3], [5])}, {"y": floats([-1], [1])})


class Files(Case):
    def test_a_damaged_engine_is_refused_and_the_loaded_one_serves_on(self):
        self.load("lookup")
        whole = self.path.read_bytes()
        middle = len(whole) // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for damaged in (b"", whole[:middle], flipped, b"ftrt" + bytes(4096)):
            self.path.write_bytes(damaged)
            self.check_both({"ids": ints([1, 2])}, looked_up(ints([1, 2])))
            with self.assertRaisesRegex(Refused, r"1/model\.engine"):
                server.load(self.name)
            self.check_both({"ids": ints([3, 4])}, looked_up(ints([3, 4])))

    def test_an_engine_that_is_copied_over_another_serves_once_it_is_loaded(self):
        self.load("running_sum")
        inputs = {"x": floats([1, 2], [3, 4])}
        self.path.write_bytes((server.folder / "numbered.engine").read_bytes())
        self.check_both(inputs, {"y": floats([1, 2], [4, 6])})
        server.load(self.name)
        self.check_both(inputs, {"y": floats([2, 3], [5, 6])})

    def test_an_engine_can_have_plugins(self):
        model = Path(__file__).parents[1] / "cli/models/custom.onnx"
        flags = ["--plugin", PLUGINS, "--shapes", "x:2x2", "--target", "cpu", "-o", "custom.engine"]
        subprocess.run(
            [os.environ["COMMAND"], "build", model, *flags], cwd=server.folder, check=True
        )
        first = self.load("custom")["output"][0]["name"]
        outputs = server.grpc.infer(self.name, {"x": floats([1, 2], [3, 4])})
        np.testing.assert_array_equal(outputs[first], [[10.5, 21], [11.5, 22]])


class Sequences(Case):
    def interleave(self, steps):
        """Each step is a sequence, its inputs and its outputs."""
        sequences = [sequence for sequence, *_ in steps]
        for i, (sequence, inputs, expected) in enumerate(steps):
            outputs = (server.http, server.grpc)[i // 2 % 2].infer(
                self.name,
                inputs,
                sequence_id=sequence,
                sequence_start=sequence not in sequences[:i],
                sequence_end=sequence not in sequences[i + 1 :],
            )
            self.check(outputs, expected)

    def test_interleaved_sequences_keep_their_own_state(self):
        direct = """max_batch_size: 4 sequence_batching { max_sequence_idle_microseconds: 60000000 }
            output { name: "sum" dims: 1 reshape {} }"""
        for config, shape in ((NETBUILD, (1,)), (NETBUILD + direct, (1, 1))):
            self.load("history", config)
            steps, totals = [], {}
            for turn in range(10):
                for k, sequence in enumerate((7, "7", 8)):
                    ids = ints([turn + 10 * k] * (1 if turn else 1 + 3 * k))
                    totals[sequence] = totals.get(sequence, 0) + looked_up(ids)["sums"]
                    steps.append((sequence, {"ids": ids}, {"sum": totals[sequence].reshape(shape)}))
            self.interleave(steps)
            self.assertEqual(self.runs(), len(steps))

    def test_the_server_can_keep_the_state(self):
        for strategy in ("direct {}", "oldest { max_candidate_sequences: 4 }"):
            config = f"""max_batch_size: 4
                input {{ name: "x" data_type: TYPE_FP32 dims: -1 }}
                output {{ name: "total" data_type: TYPE_FP32 dims: 1 }}
                sequence_batching {{
                  max_sequence_idle_microseconds: 60000000 {strategy}
                  control_input {{ name: "start"
                    control {{ kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] }} }}
                  state {{ input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: 1 }}
                }}"""
            self.load("counter", TENSORRT + config)
            steps = [(k, n) for n in range(1, 5) for k in (1, 100)]
            self.interleave([(k, {"x": floats([k])}, {"total": floats([k * n])}) for k, n in steps])
            with self.assertRaisesRegex(Refused, 'input "x"'):
                server.grpc.infer(
                    self.name, {"x": floats([1, 2])}, sequence_id=1, sequence_start=True
                )
            for _ in range(2):  # which would get a state that nothing has written
                with self.assertRaisesRegex(Refused, "the first request of sequence 1 failed"):
                    server.grpc.infer(self.name, {"x": floats([1])}, sequence_id=1)
            self.interleave([(1, {"x": floats([2])}, {"total": floats([n])}) for n in (2, 4)])

    def test_states_that_the_server_would_swap_are_refused(self):
        state = 'state {{ input_name: "{}" output_name: "{}" data_type: TYPE_FP32 dims: 1 }}'
        states = state.format("before", "total") + state.format("x", "after")
        with self.assertRaisesRegex(Refused, 'would feed "total" to another input than "before"'):
            self.load("counter", f"{NETBUILD} max_batch_size: 4 sequence_batching {{ {states} }}")


class TensorRT(Case):
    def test_a_whole_configuration_works_unchanged(self):
        config = """max_batch_size: 8
            input [{ name: "ids" data_type: TYPE_INT32 dims: [2, 2] reshape { shape: [4] } }]
            output [{ name: "sums" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }]
            instance_group [{ count: 2 profile: ["0"] }]
            optimization { priority: PRIORITY_MAX cuda { graphs: true } }
            model_warmup [{ name: "zeros" batch_size: 1
              inputs { key: "ids" value { data_type: TYPE_INT32 dims: [2, 2] zero_data: true } } }]
            """
        self.load("lookup", TENSORRT + config + waits_for(8))
        requests = [np.full((2, 2, 2), i, np.int32) for i in range(4)]
        before = self.runs()
        for ids, outputs in zip(
            requests, self.at_once([{"ids": x} for x in requests]), strict=True
        ):
            self.check(outputs, {"sums": looked_up(ids.reshape(2, 4))["sums"]})
        self.assertEqual(self.runs() - before, 2)  # profile 0 takes four rows
        with self.assertRaisesRegex(Refused, 'profile is "2", but has to be .* 0 to 1'):
            self.load("lookup", TENSORRT + 'instance_group { profile: "2" }')

    def test_a_shape_tensor_gets_the_batch_as_its_first_value(self):
        config = 'max_batch_size: 8 input { name: "size" dims: 1 is_shape_tensor: true }\n'
        self.load("widen", TENSORRT + config + waits_for(3))
        requests = [floats([1]), floats([2], [3])]
        answers = self.at_once([{"x": x, "size": np.array([5])} for x in requests])
        for x, outputs in zip(requests, answers, strict=True):
            self.check(outputs, {"y": x.repeat(5, 1)})
        self.assertEqual(self.runs(), 1)

    def test_a_shape_tensor_is_completed(self):
        x = floats([1], [2], [3])
        for config in ("max_batch_size: 8", 'input { name: "size" dims: 1 }'):
            self.assertEqual(self.load("widen", TENSORRT + config)["max_batch_size"], 8)
            self.check_both({"x": x, "size": np.array([5])}, {"y": x.repeat(5, 1)})

    def test_each_row_gets_an_output_that_is_a_shape_tensor(self):
        config = 'max_batch_size: 8 output { name: "size" dims: 2 is_shape_tensor: true }\n'
        self.load("measured", TENSORRT + config + waits_for(3))
        answers = self.at_once([{"ids": np.zeros((rows, 3), np.int32)} for rows in (1, 2)])
        for rows, outputs in enumerate(answers, 1):
            self.check(outputs, {"size": np.array([[3, 4]] * rows)})
        self.assertEqual(self.runs(), 1)

    def test_a_format_that_is_not_linear_has_the_networks_shape(self):
        x = np.arange(24, dtype=np.float32).reshape(1, 2, 4, 3)
        for config, shape in [
            ('input { name: "pixels" dims: [3, 2, 4] is_non_linear_format_io: true }', (3, 2, 4)),
            ('input { name: "pixels" dims: [3, 2, 4] }', (3, 2, 4)),
            ("max_batch_size: 1", (3, 2, 4)),
            ('input { name: "pixels" dims: [2, 4, 3] }', (2, 4, 3)),
        ]:
            self.assertEqual(self.load("planes", TENSORRT + config)["max_batch_size"], 1)
            self.check_both({"pixels": x.reshape(1, *shape)}, {"channels": x.sum((1, 2))})

    def test_a_ragged_batch_is_one_run(self):
        config = """max_batch_size: 8
            input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }
            output [{ name: "y" data_type: TYPE_FP32 dims: -1 }, { name: "facts" }]
            batch_output { kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "y" source_input: "x" }
            """
        for name, kind, data in [
            ("counts", "ELEMENT_COUNT", "INT32"),
            ("offsets", "ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", "INT32"),
            ("ends", "ACCUMULATED_ELEMENT_COUNT", "FP32"),
            ("longest", "MAX_ELEMENT_COUNT_AS_SHAPE", "FP32"),
            ("shapes", "ITEM_SHAPE", "FP32"),
            ("flat", "ITEM_SHAPE_FLATTEN", "INT32"),
        ]:
            config += f'batch_input {{ kind: BATCH_{kind} target_name: "{name}" '
            config += f'data_type: TYPE_{data} source_input: "x" }}\n'
        self.load("ragged", TENSORRT + config + waits_for(3))
        requests = [floats(range(length)) for length in (3, 5, 2)]
        answers = self.at_once([{"x": x} for x in requests])
        start = 0
        for x, outputs in sorted(
            zip(requests, answers, strict=True), key=lambda pair: pair[1]["facts"][0, 1]
        ):
            facts = floats([x.size, start, start + x.size, 5, x.size, x.size])
            self.check(outputs, {"y": 2 * x, "facts": facts})
            start += x.size


if __name__ == "__main__":
    unittest.main()
