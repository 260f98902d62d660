"""Threads, forks, lifetimes, plugins and the command."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import unittest
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import netbuild as nb
import numpy as np
from numpy.testing import assert_array_equal
from support import BATCHES, DIGITS, IMAGE, ROWS, TestCase, build, doubling, floats, network_of


def python(*arguments):
    return subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True)


class Threads(TestCase):
    def test_threads_share_an_engine(self):
        engine = build(doubling(), shapes=ROWS)
        batches = [floats(k % 9, 3) for k in range(400)]
        with ThreadPoolExecutor(4) as pool:
            for x, outputs in zip(
                batches, pool.map(lambda x: engine.run({"x": x}), batches), strict=True
            ):
                assert_array_equal(outputs["y"], 2 * x)

    def test_python_goes_on_during_a_run(self):
        """A run that only this thread can end, by writing to the input that its loop reads."""

        def define(n, flags):
            index = n.add_elementwise(n.begin_loop(), 2, "mod")
            goes_on = n.add_gather(flags, index, 0)
            return n.end_loop([nb.LoopOutput(goes_on, n.add_carried(True))], goes_on)[0]

        context = build(network_of(define, flags=("bool", (2,)))).create_context()
        flags = np.ones(2, bool)
        running = threading.Thread(target=context.run, args=({"flags": flags},), daemon=True)
        running.start()
        while running.is_alive() and not context._claim._lock.locked():
            running.join(0.01)
        running.join(0.1)
        with self.refuses("in use, by another thread"):
            context.reset_state()
        flags[:] = False
        running.join()

    def test_overlapping_runs_draw_different_values(self):
        engine = build(network_of(lambda n: n.add_random_uniform([8], 0.0, 1.0)))
        first, second = engine._borrow({}), engine._borrow({})
        self.assertFalse((first.run({})["y"] == second.run({})["y"]).any())

    def test_a_child_of_fork_runs_the_engine(self):
        engine = build(doubling(shape=(-1,)), shapes={"x": (1 << 20,)}, threads=2)
        x = floats(1 << 20)
        engine.run({"x": x})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            signal.alarm(60)
            os._exit(0 if (engine.run({"x": x})["y"] == 2 * x).all() else 1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)


class Lifetimes(TestCase):
    def test_objects_are_dropped_in_any_order(self):
        x = floats(2, 3)
        for order in itertools.permutations(["network", "tensor", "engine", "context"]):
            own = {"network": doubling()}
            own |= {
                "tensor": own["network"].outputs["y"],
                "engine": build(own["network"], shapes=ROWS),
            }
            own["context"] = own["engine"].create_context()
            for name in order:
                del own[name]
                for runner in {"engine", "context"} & set(own):
                    assert_array_equal(own[runner].run({"x": x})["y"], 2 * x)
                if "tensor" in own:
                    self.assertEqual(own["tensor"].shape, (-1, 3))

    def test_an_engine_ends_with_its_last_reference(self):
        gc.disable()
        self.addCleanup(gc.enable)
        engine = build(DIGITS, shapes=BATCHES)
        engine.run({"image": IMAGE})
        watched = [weakref.ref(each._pointer) for each in (engine, *engine._idle)]
        del engine
        self.assertEqual([reference() for reference in watched], [None, None])

    def test_the_interpreter_exits_with_objects_in_a_cycle(self):
        program = f"""
import netbuild, numpy
engine = netbuild.build({str(DIGITS)!r}, shapes={BATCHES}, target="cpu", optimization_level=0)
engine.run({{"image": numpy.zeros((2, 1, 8, 8))}})
cycle = [engine.create_context(), engine, netbuild.Network().add_constant(1)]
cycle.append(cycle)
"""
        result = python("-c", program)
        self.assertEqual((result.returncode, result.stderr), (0, ""))


class Plugins(TestCase):
    def test_a_plugin_gets_its_parameters(self):
        parameters = {"mode": "plain", "words": b"a\0bc\0", "scale": 2.0, "count": 7}
        parameters |= {"offsets": np.int32([1, -1]), "sizes": [4, 5], "gains": [0.5, 1.5]}

        def define(n, x):
            outputs = n.add_plugin("test.Affine", [x], parameters, version=3, output_count=2)
            return dict(zip(("y", "told"), outputs, strict=True))

        with self.refuses("call load_plugins", nb.Error):
            network_of(define, x=("float32", (1, 2)))
        nb.load_plugins(os.environ["AFFINE_PLUGINS"])
        y, told = build(network_of(define, x=("float32", (1, 2)))).run({"x": [[3, 4]]}).values()
        self.assertEqual((y.tolist(), told.tolist()), ([[7, 7]], [2, 7, 5, 1.5]))


class Command(TestCase):
    def test_it_is_in_the_package(self):
        self.assertIn(nb.__version__, python("-m", "netbuild", "--version").stdout)
        self.assertEqual(python("-m", "netbuild", "nonsense").returncode, 2)


if __name__ == "__main__":
    unittest.main()
