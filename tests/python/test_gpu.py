"""The package on the emulated GPU, whose work runs only once something waits for it."""

import unittest
from types import SimpleNamespace
from unittest import mock

import emulator
import netbuild as nb
import numpy as np
import torch_double as torch
from emulator import DLPackArray, InterfaceArray, Memory
from numpy.testing import assert_array_equal
from support import ROWS, TestCase, build, doubling, floats, network_of

ENGINE = build(doubling(), shapes=ROWS, target="cuda")


class OnStreams(TestCase):
    def setUp(self):
        self.context, self.stream = ENGINE.create_context(), emulator.new_stream()
        self.x = floats(2, 3)

    def enqueue(self, x, y, **options):
        self.context.execute_async({"x": x}, {"y": y}, **{"stream": self.stream} | options)

    def test_host_arrays(self):
        self.assertEqual((ENGINE.target, len(nb.devices())), ("cuda", 2))
        assert_array_equal(ENGINE.run({"x": self.x[::-1]})["y"], 2 * self.x[::-1])

    def test_a_run_is_only_enqueued_on_each_kind_of_stream(self):
        streams = [
            self.stream,
            SimpleNamespace(cuda_stream=self.stream),
            SimpleNamespace(ptr=self.stream),
            SimpleNamespace(__cuda_stream__=lambda: (0, self.stream)),
        ]
        for kind in (DLPackArray, InterfaceArray):
            for stream in streams:
                y = kind((2, 3))
                self.enqueue(kind.of(self.x), y, stream=stream)
                self.assertTrue(np.isnan(y.now()).all())
                emulator.cuda("StreamSynchronize", emulator.c_void_p(self.stream))
                assert_array_equal(y.now(), 2 * self.x)

    def test_tensors_are_held_until_the_run_has_ended(self):
        for kind in (DLPackArray, InterfaceArray):
            for end in (lambda: self.context.synchronize(), self.setUp):
                y, expected = kind((2, 3)), 2 * self.x
                before = len(emulator.live)
                self.enqueue(kind.of(self.x), y, stream=0)
                self.assertEqual(len(emulator.live), before + 1)
                end()
                self.assertEqual(len(emulator.live), before)
                assert_array_equal(y.now(), expected)

    def test_the_same_tensors_never_wait_and_new_ones_do_not_pile_up(self):
        pairs = [(DLPackArray.of(self.x), DLPackArray((2, 3))) for _ in range(2)]
        with mock.patch("netbuild._bindings.Held.MOST_TENSORS", 4):
            for pair in pairs:
                self.enqueue(*pair)
            waits, before = emulator.counts().waits, len(emulator.live)
            for pair in pairs * 5:
                self.enqueue(*pair)
            self.assertEqual(emulator.counts().waits, waits)
            results = [DLPackArray((2, 3)) for _ in range(12)]
            for y in results:
                self.enqueue(DLPackArray.of(self.x), y)
                self.assertLessEqual(len(emulator.live), before + len(results) + 3)
        self.context.synchronize()
        assert_array_equal([y.now() for y in results], [2 * self.x] * 12)

    def test_the_run_waits_for_the_stream_of_a_producer(self):
        source, x, y = Memory.of(self.x), DLPackArray((2, 3)), DLPackArray((2, 3))
        x.stream = emulator.new_stream()
        emulator.copy(x.address, source.address, x.size, x.stream)
        self.enqueue(x, y)
        self.context.synchronize()
        assert_array_equal(y.now(), 2 * self.x)

    def test_what_does_not_fit_is_refused(self):
        def changed(kind, **attributes):
            array = kind.of(self.x)
            vars(array).update(attributes)
            return array

        y = DLPackArray((2, 3))
        for words, x in [
            ("not on a GPU", self.x),
            ("on GPU 1, but the engine runs on GPU 0", changed(DLPackArray, gpu=1)),
            ("pending on stream 0x1", changed(InterfaceArray, stream=1)),
            ("given >f4", changed(InterfaceArray, dtype=np.dtype(">f4"))),
            ("given int32", changed(DLPackArray, dtype=np.dtype("int32"))),
            ("contiguous", changed(DLPackArray, strides=(4, 8))),
            ("contiguous", changed(InterfaceArray, strides=(13, 4))),
            ("no DLPack or __cuda_array_interface__", y.address),
        ]:
            with self.subTest(words), self.refuses(words):
                self.enqueue(x, y)
        with self.refuses("None is no stream"):
            self.enqueue(DLPackArray.of(self.x), y, stream=None)

    def test_an_output_whose_shape_data_decides(self):
        network = network_of(lambda n, x: n.add_non_zero(x), x=("float32", (4,)))
        context = build(network, target="cuda").create_context()
        for x in (np.float32([0, 1, 0, 1]), np.zeros(4, np.float32)):
            inputs = {"x": DLPackArray.of(x)}
            y = context.execute_async(inputs, stream=self.stream, allocate=InterfaceArray)["y"]
            context.synchronize()
            assert_array_equal(y.now(), x.nonzero(), strict=True)
            assert_array_equal(context.run({"x": x})["y"], x.nonzero(), strict=True)

    def test_an_output_with_no_bound(self):
        network = network_of(
            lambda n, x: n.add_fill(n.add_cast(x, "int64"), 7.0), x=("float32", (1,))
        )
        context = build(network, target="cuda").create_context()
        for size in (3, 500):
            x = np.float32([size])
            y = context.execute_async({"x": DLPackArray.of(x)}, stream=0, allocate=DLPackArray)["y"]
            context.synchronize()
            self.assertEqual(
                [y.now().tolist(), context.run({"x": x})["y"].tolist()], [[7] * size] * 2
            )

    def test_channels_last_takes_those_strides(self):
        network = doubling(shape=(1, 2, 1, 3))
        network.set_io_format("x", layout="channels_last")
        context, x = build(network, target="cuda").create_context(), floats(1, 2, 1, 3)
        given = DLPackArray.of(x.transpose(0, 2, 3, 1)).reshape(x.shape)
        with self.refuses("with its channels last"):
            context.execute_async({"x": given}, stream=0, allocate=DLPackArray)
        given.strides = (24, 4, 24, 8)
        y = context.execute_async({"x": given}, stream=0, allocate=DLPackArray)["y"]
        context.synchronize()
        assert_array_equal(y.now(), 2 * x)

    def test_a_compiled_module_runs_on_the_current_stream(self):
        x, stream = torch.Tensor.of(self.x), torch.Stream()
        signature = nb._torch._Signature(SimpleNamespace(forward=lambda x: None))
        compiled = nb.CompiledModule(ENGINE, signature, {"x": x}, ["y"], tuple)
        with torch.cuda.stream(stream):
            (y,) = compiled(x=x)
        self.assertTrue(np.isnan(y.now()).all())
        emulator.cuda("StreamSynchronize", emulator.c_void_p(stream.cuda_stream))
        assert_array_equal(y.now(), 2 * self.x)


if __name__ == "__main__":
    unittest.main()
