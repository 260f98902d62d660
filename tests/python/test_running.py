import unittest
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import netbuild as nb
import numpy as np
from numpy.testing import assert_array_equal
from support import ROWS, TestCase, build, doubling, floats, network_of


def non_zero():
    def define(n, x):
        return {"where": n.add_non_zero(x), "y": n.add_unary(x, "neg")}

    return network_of(define, x=("float32", (4,)))


class HostArrays(TestCase):
    def test_any_memory_gives_the_same_result(self):
        engine, x = build(doubling(), shapes=ROWS), floats(4, 3)
        unaligned = np.frombuffer(b"0" + x.tobytes(), np.float32, offset=1).reshape(4, 3)
        for given in (x, x.T.copy().T, x.astype(">f4"), x.astype(">f8"), unaligned, x.tolist()):
            assert_array_equal(engine.run({"x": given})["y"], 2 * x)
        for view in (x[::-1], x[:0], np.broadcast_to(x[0], (5, 3)), x):
            assert_array_equal(engine.run({"x": view})["y"], 2 * view)

    def test_bad_inputs_are_refused_and_change_nothing(self):
        engine, x = build(doubling("int32"), shapes=ROWS), np.ones((2, 3), np.int32)
        for words, inputs in {
            'input "x": .*0.5': {"x": x / 2},
            'input "x": .*int32': {"x": x * np.int64(2**40)},
            "axis 0 is 9": {"x": x[[0] * 9]},
            "does not match": {"x": x.T},
            'input "x" is missing': {},
            'no input "z"; it has "x"': {"x": x, "z": x},
            'input "x" is a NoneType': {"x": None},
            "no array": {"x": [[1], [1, 2]]},
            'give a dict of "x"': x,
        }.items():
            with self.subTest(words), self.refuses(words):
                engine.run(inputs)
            assert_array_equal(engine.run({"x": x})["y"], 2 * x)

    def test_bools_need_no_name_in_numpy(self):
        """Its versions 1.24 to 1.26 have none."""
        with mock.patch("netbuild._arrays.np", SimpleNamespace(dtype=np.dtype)):
            self.assertEqual(nb._arrays.numpy_type.__wrapped__("bool"), np.bool_)

    def test_every_type_goes_in_and_out(self):
        names = "bool uint8 int16 uint64 float16 bfloat16 float8_e4m3fn float8_e5m2fnuz int4 uint2"
        for name in [*names.split(), "float8_e8m0fnu", "float4_e2m1fn", "float6_e3m2fn"]:
            dtype = np.dtype(getattr(ml_dtypes, name, name))
            numbers = [1, 2, 1, 1, -2 if name == "int4" else 2]

            def define(n, x, dtype=dtype, numbers=numbers):
                narrow = n.add_cast(n.add_constant(numbers, "float32"), dtype)
                return {"wide": n.add_cast(x, "float32"), "narrow": narrow}

            with self.subTest(name):
                x = np.array(numbers).astype(dtype)
                wide, narrow = build(network_of(define, x=(dtype, (5,)))).run({"x": x}).values()
                assert_array_equal(wide, x.astype(np.float32))
                self.assertEqual((narrow.dtype, narrow.tolist()), (dtype, x.tolist()))

    def test_channels_last_changes_only_the_strides(self):
        network = network_of(lambda n, x: n.add_gather(x, [2, 0], 1), x=("float32", (1, 3, 4, 5)))
        network.set_io_format("x", layout="channels_last")
        network.set_io_format("y", "float16", "channels_last")
        x = floats(1, 3, 4, 5)
        y = build(network).run({"x": x})["y"]
        assert_array_equal(y, x[:, [2, 0]].astype(np.float16))
        self.assertEqual(y.strides[1], 2)

    def test_outputs_whose_shapes_data_decides(self):
        engine = build(non_zero())
        results = [engine.run({"x": x}) for x in ([0, 1, 0, 1], [0] * 4, [1] * 4)]
        self.assertEqual(list(results[0]), ["where", "y"])
        self.assertEqual([r["where"].tolist() for r in results], [[[1, 3]], [[]], [[0, 1, 2, 3]]])

    def test_an_output_with_no_bound(self):
        def define(n, x):
            return n.add_range(0, n.add_cast(n.add_reduce(x, "sum", [0]), "int64"), 1)

        network = network_of(define, x=("float32", (2,)))
        context = build(network).create_context()
        context.set_memory_limit(1 << 20)
        for total in (3, 5000, 0):
            x = np.float32([total - 1, 1])
            assert_array_equal(context.run({"x": x})["y"], np.arange(total))
            y = context.execute_async({"x": x}, allocate=np.empty)["y"]
            assert_array_equal(y, np.arange(total))
        with self.assertRaises(nb.OutOfMemoryError) as raised:
            context.run({"x": [1e9, 0]})
        self.assertEqual(raised.exception.detail, "memory_limit")

        bounded = build(network, data_bound=10)
        assert_array_equal(bounded.run({"x": [4, 6]})["y"], np.arange(10))
        with self.refuses("11", nb.Error):
            bounded.run({"x": [5, 6]})

    def test_a_loop_that_grows_and_its_limit(self):
        def define(n, count):
            n.begin_loop(trip_count=count)
            values = n.add_varying([1.0], [0])
            grown = n.add_concatenation([values, [2]], 0)
            outputs = [nb.LoopOutput(grown, values), nb.LoopOutput(values, concatenates=True)]
            return dict(zip(("last", "all"), n.end_loop(outputs), strict=True))

        network = network_of(lambda n, x: define(n, n.add_cast(x, "int64")), x=("float32", ()))
        context = build(network).create_context()
        context.set_iteration_limit(5)
        last, joined = context.run({"x": 2}).values()
        self.assertEqual((last.tolist(), joined.tolist()), ([1, 2, 2], [1, 1, 2]))
        with self.assertRaises(nb.CancelledError):
            context.run({"x": 6})

    def test_an_input_that_decides_a_shape(self):
        network = network_of(lambda n, size: n.add_fill(size, 7.0), size=("int32", (2,)))
        engine = build(network, values={"size": ((1, 1), (2, 2), (4, 4))})
        for size in ((2, 3), (4, 1)):
            assert_array_equal(engine.run({"size": size})["y"], np.full(size, 7), strict=False)
        self.assertEqual(engine.create_context().output_shapes({"size": (3, 2)}), {"y": (3, 2)})
        with self.refuses("value 1 is 5"):
            engine.run({"size": (1, 5)})

    def test_an_input_that_only_the_other_branch_reads(self):
        def define(n, flag, a, b):
            n.begin_if(flag)
            n.begin_else([n.add_unary(a, "neg")])
            return n.end_if([n.add_unary(b, "abs")])[0]

        pair = ("float32", (2,))
        engine = build(network_of(define, flag=("bool", ()), a=pair, b=pair))
        assert_array_equal(engine.run({"flag": True, "a": [1, 2]})["y"], [-1, -2])
        assert_array_equal(engine.run({"flag": False, "b": [-3, 4]})["y"], [3, 4])
        with self.refuses('input "a" has not been given'):
            engine.run({"flag": True, "b": [-3, 4]})

    def test_an_ignored_input_does_not_lead_to_the_other_branchs_profile(self):
        def define(n, flag, a, b):
            n.begin_if(flag)
            n.begin_else([n.add_unary(a, "neg")])
            return n.end_if([n.add_unary(b, "abs")])[0]

        vector = ("float32", (-1,))
        engine = build(
            network_of(define, flag=("bool", ()), a=vector, b=vector),
            shapes=[{"a": (2,), "b": (2,)}] * 2,
            values=[{"flag": [0]}, {"flag": [1]}],
        )
        assert_array_equal(engine.run({"flag": True, "a": [1, 2], "b": []})["y"], [-1, -2])
        assert_array_equal(engine.run({"flag": False, "a": [], "b": [-3, 4]})["y"], [3, 4])

    def test_the_smallest_profile_that_fits_is_used(self):
        engine = build(doubling(), shapes=[{"x": ((1, 3), (9, 3), (16, 3))}, ROWS])
        for rows, profile in ((2, 1), (12, 0), (0, 1)):
            x = floats(rows, 3)
            assert_array_equal(engine.run({"x": x})["y"], 2 * x)
            self.assertEqual([context.profile for context in engine._idle], [profile])
        with self.refuses("1 to 16"):
            engine.run({"x": floats(17, 3)})
        with self.refuses("no array"):
            engine.run({"x": [[1], [1, 2]]})

    def test_a_context_has_its_options(self):
        engine = build(network_of(lambda n, x: n.add_unary(x, "log"), x=("float32", (1,))))
        with self.assertRaises(nb.WrongResultError):
            engine.create_context(check_finite=True).run({"x": [-1]})
        context = build(doubling(), shapes=ROWS).create_context(cached_shapes=1)
        for rows in (1, 2, 2, 1):
            context.run({"x": floats(rows, 3)})
        self.assertEqual(context.cache_counts, (3, 2, 0, 0))

    def test_an_index_out_of_range_has_its_detail(self):
        engine = build(network_of(lambda n, i: n.add_gather([1.0, 2.0], i, 0), i=("int64", (1,))))
        with self.assertRaises(nb.InvalidArgumentError) as raised:
            engine.run({"i": [2]})
        self.assertEqual(raised.exception.detail, "out_of_range")


class SharedTensors(TestCase):
    """NumPy is a real producer of DLPack."""

    def test_outputs_are_written_in_place(self):
        context, x, y = build(doubling(), shapes=ROWS).create_context(), floats(2, 3), floats(4, 3)
        x.flags.writeable = False
        context.execute_async({"x": x}, {"y": y[2:]})
        assert_array_equal(y[2:], 2 * x)

    def test_outputs_are_allocated(self):
        context = build(non_zero()).create_context()
        for x in (np.float32([0, 1, 0, 1]), np.zeros(4, np.float32)):
            outputs = context.execute_async({"x": x}, allocate=np.empty)
            assert_array_equal(outputs["where"], x.nonzero(), strict=True)
            assert_array_equal(outputs["y"], -x)
        with self.refuses("only allocate"):
            context.execute_async({"x": x}, {"y": x.copy()})
        with self.assertRaises(ZeroDivisionError):
            context.execute_async({"x": x + 1}, {"y": x}, allocate=lambda *_: 1 / 0)
        with self.refuses("in use"):
            context.execute_async({"x": x}, allocate=lambda *_: context.synchronize())

    def test_what_does_not_fit_is_refused(self):
        context, x = build(doubling(), shapes=ROWS).create_context(), floats(2, 3)
        frozen = floats(2, 3)
        frozen.flags.writeable = False
        for words, (given, outputs) in {
            '"x" is float32, but was given float64': (x.astype(np.float64), {"y": x}),
            '"x" has to be contiguous': (floats(3, 2).T, {"y": x}),
            '"y" has to be contiguous': (x, {"y": floats(4, 3)[::2]}),
            r"\(2, 3\) in this run, but was given \(1, 3\)": (x, {"y": floats(1, 3)}),
            "cannot be written": (x, {"y": frozen}),
            "overlaps": (x, {"y": x}),
            '"y" is missing': (x, {}),
            'no output "z"': (x, {"z": x}),
            "a list, which has no DLPack": (x.tolist(), {"y": x}),
        }.items():
            with self.subTest(words), self.refuses(words):
                context.execute_async({"x": given}, outputs)


class States(TestCase):
    def setUp(self):
        def define(n, past, x):
            present = n.add_concatenation([past, x], 1)
            return {"present": present, "y": n.add_identity(present)}

        network = network_of(define, past=("float32", (2, -1)), x=("float32", (2, 1)))
        network.declare_state("present", "past")
        self.engine = build(network, shapes={"past": ((2, 0), (2, 2), (2, 8))})

    def test_a_state_grows_and_can_be_edited(self):
        context = self.engine.create_context()

        def append(k):
            return context.run({"x": [[k], [-k]]})["y"][0].tolist()

        self.assertEqual([append(1), append(2), append(3)], [[1], [1, 2], [1, 2, 3]])
        context.truncate_state(1)
        self.assertEqual(append(4), [1, 4])
        context.reorder_state([1, 0])
        self.assertEqual(context.read_state("present").tolist(), [[-1, -4], [1, 4]])
        context.write_state("past", np.full((2, 3), 7))
        self.assertEqual(append(5), [7, 7, 7, 5])
        context.reset_state()
        self.assertEqual(append(6), [6])
        with self.refuses('no state "x"; it has "past"'):
            context.read_state("x")

    def test_the_engine_itself_keeps_none(self):
        with self.refuses("create_context"):
            self.engine.run({"x": [[1], [2]]})


if __name__ == "__main__":
    unittest.main()
