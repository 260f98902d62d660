"""Each way in which Python's arguments reach a layer. The layers' own tests are in C."""

import gc
import inspect
import re
import unittest

import ml_dtypes
import netbuild as nb
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from support import DIGITS, IMAGE, ROOT, TestCase, build, floats, network_of


def compute(define, **arrays):
    def named(network, *tensors):
        results = define(network, *tensors)
        return {str(k): r for k, r in enumerate(results if type(results) is tuple else [results])}

    network = network_of(named, **{name: (a.dtype, a.shape) for name, a in arrays.items()})
    outputs = tuple(build(network).run(arrays).values())
    return outputs if len(outputs) > 1 else outputs[0]


class Generated(TestCase):
    def test_every_layer_of_the_headers_is_a_documented_method(self):
        text = "".join(path.read_text() for path in ROOT.glob("include/netbuild/layers/*.h"))
        names = re.findall(r"^NB_API [^(]*nb_network_(\w+)\(", text, re.M)
        self.assertGreater(len(names), 70)
        for name in names:
            with self.subTest(name):
                method = getattr(nb.Network, name)
                self.assertNotRegex(method.__doc__, r"^\s*$|\bNULL\b|/\*")
                parameters = list(inspect.signature(method).parameters.values())[1:]
                self.assertNotIn(inspect.Parameter.empty, [p.annotation for p in parameters])

    def test_every_layer_reaches_the_library(self):
        """With NULL for each tensor, which the library alone refuses in these words."""
        made_up = {"int": 0, "float": 0.0, "str": "", "TypeLike": "int8", "Operand": None}
        for name, method in vars(nb.Network.__base__).items():
            if name.startswith("_") or name in ("add_list", "add_scalar", "begin_loop"):
                continue
            arguments = {}
            for p in list(inspect.signature(method).parameters.values())[1:]:
                if p.default is p.empty and p.annotation.startswith("_enums."):
                    arguments[p.name] = eval(p.annotation, vars(nb)).__args__[0]
                elif p.default is p.empty:
                    arguments[p.name] = made_up.get(p.annotation, [])
            with self.subTest(name), self.assertRaises(nb.Error) as raised:
                method(nb.Network(), **arguments)
            self.assertRegex(str(raised.exception), r"^layer |^\w+_\d+|loop")

    def test_every_enumerator_has_a_word(self):
        for enum, words in nb._enums.NUMBERS.items():
            numbers = set(nb._library.ffi.typeof(enum).elements) - (
                {0} if enum == "nb_type" else set()
            )
            self.assertEqual(set(words.values()), numbers, enum)

    def test_every_option_is_a_keyword(self):
        for name, method in vars(nb.Network.__base__).items():
            if not name.startswith("_"):
                types = nb._library.ffi.typeof(getattr(nb._library.lib, f"nb_network_{name}")).args
                structs = [t.item for t in types if t.cname.endswith("_options *")]
                for field, _ in (field for struct in structs for field in struct.fields):
                    if field != "reserved" and not field.startswith("has_"):
                        self.assertRegex(str(inspect.signature(method)), rf"\b{field}\b", name)

    def test_a_docstring_has_the_options_and_the_words(self):
        self.assertIn("dilation: default 1", nb.Network.add_convolution_nd.__doc__)
        self.assertIn('"silu" x sigmoid(x)', nb.Network.add_activation.__doc__)


class Arguments(TestCase):
    def test_numbers_take_the_type_of_the_values_beside_them(self):
        for dtype in (np.float16, np.float64, np.uint8, ml_dtypes.bfloat16):
            x = np.arange(4).astype(dtype)
            y = compute(lambda n, x: n.add_elementwise(3, x, "mul"), x=x)
            self.assertEqual((y.dtype, y.tolist()), (dtype, [0, 3, 6, 9]))
        y = compute(lambda n, x: n.add_elementwise(x, np.sqrt(4), "div"), x=np.float32([3]))
        self.assertEqual(y, 1.5)
        x = np.ones(1)
        self.assertEqual(compute(lambda n, x: n.add_elementwise(x, 0.1, "mul"), x=x), 0.1)
        y = compute(lambda n, x: n.add_concatenation([[5], x], 0), x=x)
        assert_array_equal(y, [5, 1])

    def test_a_number_that_does_not_fit_is_refused(self):
        for number, words in ((300, "300"), (0.5, "float32")):
            with self.refuses(words):
                compute(lambda n, x, k=number: n.add_elementwise(x, k, "add"), x=np.ones(1, "u1"))

    def test_lists_are_indices_and_shape_tensors(self):
        x = floats(4, 6)
        assert_array_equal(compute(lambda n, x: n.add_gather(x, [3, 0], 0), x=x), x[[3, 0]])
        y = compute(lambda n, x: n.add_slice(x, [1], [6], [2], axes=[1]), x=x)
        assert_array_equal(y, x[:, 1:6:2])
        y = compute(lambda n, x: n.add_padding(x, [1, 0], [0, 0], value=7), x=x)
        assert_array_equal(y, np.pad(x, ((1, 0), (0, 0)), constant_values=7))

    def test_an_option_that_is_left_out_has_its_usual_value(self):
        x = np.float32([-3, 0.5, 9])
        y = compute(lambda n, x: n.add_activation(x, "clip", alpha=-1), x=x)
        assert_array_equal(y, [-1, 0.5, 6])
        image, grid = np.float32([[[[0, 8]]]]), np.float32([[[[-0.5, 0]]]])
        y = compute(lambda n, x: n.add_grid_sample(x, grid, align_corners=True), x=image)
        self.assertEqual(y.item(), 2)

    def test_arrays_and_flags_among_the_options(self):
        x = floats(1, 1, 2, 2)
        y = compute(lambda n, x: n.add_resize(x, scales=(1, 1, 2, 2)), x=x)
        assert_array_equal(y, x.repeat(2, 2).repeat(2, 3))

        def draw(n, x):
            return tuple(n.add_random_uniform([8], x, 1, key=key) for key in (0, 0, None))

        a, b, c = compute(draw, x=np.float32(0))
        self.assertEqual(((a == b).all(), (a == c).any()), (True, False))

    def test_out_parameters_are_results(self):
        values, indices = compute(lambda n, x: n.add_top_k(x, "max", 2, axis=0), x=np.r_[1.0, 5, 3])
        self.assertEqual((values.tolist(), indices.tolist()), ([5, 3], [1, 2]))

        def attend(n, x, past):
            further = ("scores", "present_key")
            return n.add_attention(x, x, x, past_key=past, past_value=past, further_outputs=further)

        x, past = floats(1, 1, 2, 4), floats(1, 1, 3, 4)
        _, scores, keys = compute(attend, x=x, past=past)
        assert_array_equal(keys, np.concatenate([past, x], 2))
        assert_allclose(scores, x @ keys.swapaxes(2, 3) / 2, atol=1e-5)

    def test_a_recurrent_layer_takes_its_activations(self):
        x, w, r = floats(1, 1, 3), floats(1, 2, 3), floats(1, 2, 2)
        gates = [("affine", 2, None)]
        y = compute(lambda n, x: n.add_recurrent(x, "rnn", w, r, activations=gates), x=x)
        assert_allclose(y.ravel(), 2 * w[0] @ x.ravel(), atol=1e-5)
        with self.refuses("takes 3"):
            compute(lambda n, x: n.add_recurrent(x, "lstm", w, r, activations=gates), x=x)

    def test_conditionals_and_loops(self):
        def choose(n, x):
            n.begin_if(n.add_elementwise(x, 0, "less"))
            n.begin_else([n.add_unary(x, "neg")])
            return tuple(n.end_if([n.add_elementwise(x, 10, "mul")]))

        self.assertEqual([compute(choose, x=np.float32(x)) for x in (-2, 3)], [2, 30])

        def powers(n, x):
            n.begin_loop(trip_count=3)
            carried = n.add_carried(x)
            doubled = n.add_elementwise(carried, 2, "mul")
            return tuple(n.end_loop([nb.LoopOutput(doubled, carried), nb.LoopOutput(doubled)]))

        last, each = compute(powers, x=np.float32(1))
        self.assertEqual((last, each.tolist()), (8, [2, 4, 8]))

    def test_layers_before_and_after_a_model(self):
        network = nb.Network()
        halved = network.add_input("halved", np.float32, IMAGE.shape)
        image = network.add_elementwise(halved, 2, "mul")
        network.import_onnx(DIGITS.read_bytes(), bindings={"image": image})
        best = network.add_reduce(network.find_tensor("probabilities"), "argmax", [1])
        network.mark_output(best, "digit")
        self.assertEqual(list(network.inputs), ["halved"])
        self.assertEqual(build(network).run({"halved": IMAGE / 2})["digit"], [2])

    def test_a_frozen_input(self):
        network = nb.Network()
        network.import_onnx(DIGITS, frozen={"image": IMAGE})
        self.assertEqual(build(network).run({})["probabilities"].argmax(), 2)


class Failures(TestCase):
    def test_each_names_its_cause_and_leaves_the_network_usable(self):
        network = nb.Network()
        x, other = network.add_input("x", "float32", (2, 3)), nb.Network().add_constant([1.0])
        for words, add in {
            "3 and 2": lambda: network.add_matrix_multiply(x, x),
            'activation: "rleu" is not one of "relu"': lambda: network.add_activation(x, "rleu"),
            "b: .* another network": lambda: network.add_elementwise(x, other, "add"),
            "stride: 2 is not a sequence": lambda: network.add_convolution_nd(x, x, stride=2),
            "axis: .*int": lambda: network.add_softmax(x, 1.5),
            "axis: .*does not fit": lambda: network.add_softmax(x, 2**32),
            "more than 8": lambda: network.add_input("z", "int8", [1] * 9),
            "NUL": lambda: network.add_input("z\0", "int8", []),
            "complex128": lambda: network.add_constant(np.ones(1, complex)),
            "nowhere": lambda: network.find_tensor("nowhere"),
            "is no ONNX model": lambda: network.import_onnx(3),
        }.items():
            with self.subTest(words), self.refuses(words):
                add()
        network.mark_output(network.add_unary(x, "neg"), "y")
        assert_array_equal(build(network).run({"x": np.ones((2, 3))})["y"], -np.ones((2, 3)))

    def test_a_tensor_keeps_its_network(self):
        layer = nb.Network().add_constant([1, 2], name="pair").layer
        gc.collect()
        self.assertEqual(layer.name, "pair")


if __name__ == "__main__":
    unittest.main()
