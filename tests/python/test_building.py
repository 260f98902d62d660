import contextlib
import io
import os
import pickle
import signal
import subprocess
import sys
import unittest

import netbuild as nb
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import BATCHES, DIGITS, IMAGE, ROWS, TestCase, build, doubling, floats, network_of


class Building(TestCase):
    def test_an_engine_tells_what_it_has(self):
        engine = build(DIGITS, shapes=BATCHES, metadata={"classes": "0-9 ✓"})
        engine = nb.load(engine.serialize(), inspect_only=True)
        self.assertEqual(engine.metadata["classes"], "0-9 ✓")
        self.assertEqual(engine.profiles, [BATCHES])
        self.assertEqual(engine.outputs["probabilities"].shape, (-1, 10))
        self.assertIn("image: float32[-1, 1, 8, 8] -> probabilities", repr(engine))
        self.assertEqual(build(engine).run({"image": IMAGE})["probabilities"].argmax(), 2)

    def test_bad_options_are_refused_by_name(self):
        for words, options in {
            'precision: "fp64" is not one of': {"precision": "fp64"},
            "neither a sequence of integers nor three": {"shapes": {"image": [(1, 1, 8, 8)] * 2}},
            "a profile is a dict": {"shapes": (1, 1, 8, 8)},
            "picture": {"shapes": {"picture": (1, 1, 8, 8)}},
            "image.*see build's shapes": {"shapes": None},
            'metadata "version"': {"metadata": {"version": 3}},
            "needs quantization": {"calibration": "mse"},
            "cudnnn": {"exclude_tactics": ["gemv", "cudnnn"]},
        }.items():
            with self.subTest(words), self.refuses(words):
                build(DIGITS, **{"shapes": BATCHES} | options)

    def test_each_status_has_its_exception(self):
        with self.assertRaises(nb.FileError):
            nb.load(self.folder() / "missing.engine")
        with self.assertRaises(nb.InvalidFileError):
            nb.load(DIGITS)
        with self.assertRaises(nb.Error) as raised:
            build(doubling(), shapes=ROWS).refit({})
        self.assertEqual(pickle.loads(pickle.dumps(raised.exception)).detail, "not_refittable")

    def test_progress_is_shown_and_then_cleared(self):
        with contextlib.redirect_stderr(io.StringIO()) as shown:
            build(doubling(), shapes=ROWS)
            self.assertEqual(shown.getvalue(), "")
            build(doubling(), shapes=ROWS, progress=True)
        self.assertRegex(shown.getvalue(), r"\[#+\] 1/1 planning *\r[^\n]*\r +\r$")

    def test_what_a_progress_function_raises_stops_the_build(self):
        calls = []
        with self.assertRaises(ZeroDivisionError):
            build(DIGITS, shapes=BATCHES, progress=lambda *call: calls.append(call) or 1 / 0)
        self.assertEqual(len(calls), 1)

    def test_ctrl_c_stops_a_build(self):
        """The signal comes while the library works, so the next callback starts by raising."""
        network = nb.Network()
        network.import_onnx(DIGITS)
        self.addCleanup(signal.signal, signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        calls = []

        def progress(phase, done, total):
            if not calls:
                signal.setitimer(signal.ITIMER_REAL, 1e-3)
            calls.append((phase, done))

        with self.assertRaises(KeyboardInterrupt):
            build(network, shapes=[BATCHES] * 200, progress=progress)
        self.assertNotIn(("planning", 200), calls)
        build(network, shapes=BATCHES)

    def test_a_warning_is_seen_with_no_logging_set_up(self):
        program = f"import netbuild; netbuild.build({str(DIGITS)!r}, shapes={BATCHES})"
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        result = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True
        )
        self.assertIn(b"building for the CPU", result.stderr)

    def test_a_self_test(self):
        engine = build(DIGITS, shapes=BATCHES, self_test={"image": IMAGE.astype(np.float64)})
        self.assertEqual(engine.run_self_test(tolerance=0), 0)

    def test_a_timing_cache_is_written_and_read(self):
        cache = self.folder() / "timing.json"
        build(DIGITS, shapes=BATCHES, timing_cache=cache)
        build(DIGITS, shapes=BATCHES, timing_cache=cache)
        cache.write_text("notes")
        with self.assertRaises(nb.InvalidFileError):
            build(DIGITS, shapes=BATCHES, timing_cache=cache)
        self.assertEqual(cache.read_text(), "notes")
        with self.refuses("folder is missing", nb.FileError):
            build(DIGITS, shapes=BATCHES, timing_cache=cache.parent / "no/file", progress=self.fail)


class Calibration(TestCase):
    def calibrate(self, **options):
        return build(DIGITS, shapes=BATCHES, quantization="int8", **options)

    def test_from_samples_from_a_folder_and_from_the_cache(self):
        folder, images = self.folder(), [IMAGE, IMAGE[..., ::-1]]
        for index, image in enumerate(images):
            np.save(folder / f"{index}.npy", image)
        cache = self.folder() / "scales.json"

        def in_one_buffer():
            sample = {"image": np.empty_like(IMAGE)}
            for image in images:
                sample["image"][...] = image
                yield sample

        engines = [
            self.calibrate(samples=in_one_buffer(), calibration_cache=cache),
            self.calibrate(samples=folder),
            self.calibrate(calibration_cache=cache),
            build(DIGITS, shapes=BATCHES),
        ]
        first, *same, wide = (engine.run({"image": IMAGE})["probabilities"] for engine in engines)
        assert_array_equal(same, [first] * 2)
        assert_allclose(first, wide, atol=0.02)
        self.assertFalse((first == wide).all())

    def test_a_bad_sample_is_named(self):
        with self.refuses('sample 1 lacks "image"; it has "x"'):
            self.calibrate(samples=[{"image": IMAGE}, {"x": IMAGE}])
        with self.refuses("sample 0 is no dict"):
            self.calibrate(samples=[IMAGE])


class Refit(TestCase):
    def test_by_name_and_from_a_network(self):
        def product(w):
            def define(n, x):
                return n.add_matrix_multiply(x, n.add_constant(w, name="w"))

            return network_of(define, x=("float32", (2, 3)))

        x, old, new = floats(2, 3), floats(3, 4), floats(3, 4)
        engine = build(product(old), refittable=True, metadata={"version": "1"})
        for weights in ({"w": new.T.copy().T.astype(np.float64)}, product(new)):
            refitted = engine.refit(weights, metadata={"version": "2"})
            assert_allclose(refitted.run({"x": x})["y"], x @ new, atol=1e-5)
            self.assertEqual(refitted.metadata, {"version": "2"})
        assert_array_equal(engine.read_weights("w"), old)
        with self.refuses('"v"'):
            engine.refit({"v": new})

    def test_from_a_model(self):
        for shapes in (BATCHES, {"image": IMAGE.shape}):
            engine = build(DIGITS, shapes=shapes, refittable=True)
            zeros = {n: np.zeros(w.shape) for n, w in engine.weights.items() if not w.why_fixed}
            blank = engine.refit(zeros)
            assert_allclose(blank.run({"image": IMAGE})["probabilities"], 0.1)
            self.assertEqual(blank.refit(DIGITS).run({"image": IMAGE})["probabilities"].argmax(), 2)


if __name__ == "__main__":
    unittest.main()
