"""netbuild.compile, with the real torch. That is too large for the tests, so scripts/check-wheel
runs this."""

import re
import unittest

import netbuild as nb
import torch
from support import TestCase
from torch import nn
from torch.testing import assert_close

CPU = {"target": "cpu", "optimization_level": 0}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = (
            nn.Embedding(10, 8),
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        )

    def forward(self, ids, gain, unused, *, bias=None, squared=False):
        hidden = self.mix(self.embed(ids)) * gain + bias
        return {"hidden": hidden**2 if squared else hidden, "rest": (None, hidden.argmax(-1), ids)}


def module_of(forward, **buffers):
    module = type("Module", (nn.Module,), {"forward": forward})()
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer)
    return module


class Compile(TestCase):
    def test_a_module_in_training_mode_is_compiled_for_inference(self):
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten())
        shapes = {"input": ((1, 3, 5, 5), (2, 3, 8, 8), (4, 3, 9, 9))}
        compiled = nb.compile(model, torch.randn(1, 3, 8, 8), shapes=shapes, **CPU)
        self.assertTrue(model[2].training)
        self.assertEqual(model[1].num_batches_tracked, 0)
        for x in (torch.randn(1, 3, 5, 5), torch.randn(4, 3, 9, 6, requires_grad=True).mT):
            assert_close(compiled(x), model.eval()(x))
        self.assertEqual(list(compiled.engine.outputs), ["output"])

    def test_arguments_and_results_keep_their_structure(self):
        model, unused = Block().eval(), torch.zeros(1)
        args = (torch.randint(10, (2, 5)), torch.tensor(2.0), unused)
        kwargs = {"bias": torch.randn(8), "squared": True}
        shapes = {"ids": ((1, 1), (2, 5), (4, 9))}
        compiled = nb.compile(model, args, kwargs, shapes=shapes, **CPU)
        for shape in ((3, 7), (1, 1)):
            given = {"unused": unused, "gain": torch.tensor(3.0), "ids": torch.randint(10, shape)}
            assert_close(
                compiled(**given, **kwargs), model(**given, **kwargs), atol=1e-4, rtol=1e-4
            )
        with self.refuses("compiled for squared=True, not False"):
            compiled(*args, **kwargs | {"squared": False})
        with self.refuses('compiled for "ids"'):
            compiled(*args)

    def test_an_empty_example_and_an_input_that_is_returned(self):
        class Append(nn.Module):
            def forward(self, past, x):
                return torch.cat([past, x]).nonzero(), x, x

        shapes = {"past": ((0,), (2,), (9,))}
        compiled = nb.compile(Append(), (torch.zeros(0), torch.ones(1)), shapes=shapes, **CPU)
        for args in ((torch.zeros(0), torch.ones(1)), (torch.ones(3), torch.zeros(1))):
            assert_close(compiled(*args), Append()(*args))

    def test_bfloat16(self):
        model, x = nn.Linear(4, 3).bfloat16(), torch.randn(2, 4).bfloat16()
        assert_close(nb.compile(model, x, output_names=["y"], **CPU)(x), model(x))

    def test_what_cannot_be_compiled_is_named(self):
        with self.refuses('"input" is a list', nb.UnsupportedError):
            nb.compile(nn.ReLU(), ([torch.ones(1)],))
        with self.refuses('shapes has "x"; the tensors are "input"'):
            nb.compile(nn.ReLU(), torch.ones(1), shapes={"x": (1,)})
        with self.refuses('"input" is a dict', nb.UnsupportedError):
            nb.compile(nn.ReLU(), {"input": torch.ones(1)})
        with self.refuses("torch cannot export it", nb.UnsupportedError):
            nb.compile(module_of(lambda _, x: x if x.sum() > 0 else -x), torch.ones(1))

    def test_a_branch_on_shapes_that_changes_the_result_is_refused(self):
        x, shapes = torch.zeros(2, 4), {"x": ((1, 2), (2, 4), (99, 16))}
        for where, condition in {
            "(5, 2)": lambda rows, columns: rows > 4,
            "(1, 2)": lambda rows, columns: rows == 1,
            "(64, 2)": lambda rows, columns: rows == 64,
            "(1, 3)": lambda rows, columns: columns % 2 == 1,
            "(99, 16)": lambda rows, columns: rows * columns > 1000,
        }.items():
            model = module_of(lambda _, x, holds=condition: 2 * x if holds(*x.shape) else 3 * x)
            with self.subTest(where), self.refuses(re.escape(where), nb.UnsupportedError):
                nb.compile(model, x, shapes=shapes, **CPU)

    def test_extents_that_only_the_example_has_equal(self):
        model = module_of(lambda _, x, y: x.sum() if x.shape == y.shape else y.sum())
        shapes = {"x": ((1,), (2,), (4,)), "y": ((1,), (2,), (9,))}
        with self.refuses("computes something else", nb.UnsupportedError):
            nb.compile(model, (torch.ones(2), torch.ones(2)), shapes=shapes, **CPU)

    def test_a_branch_on_shapes_that_changes_nothing_is_compiled(self):
        def forward(_, x):
            x = nn.functional.pad(x, (0, x.shape[0] % 2)) if x.shape[0] % 2 else x
            return x.reshape(-1, 2).sum(1) + 0 * torch.rand(1)

        model, state = module_of(forward), torch.get_rng_state()
        compiled = nb.compile(model, torch.ones(5), shapes={"x": ((1,), (5,), (9,))}, **CPU)
        self.assertTrue(torch.get_rng_state().equal(state))
        for x in (torch.randn(4), torch.randn(7)):
            assert_close(compiled(x), model(x))

    def test_what_a_module_changes_is_not_dropped_in_silence(self):
        def in_a_buffer(self, x):
            self.count += 1
            return x * self.count

        def in_an_attribute(self, x):
            self.last = x + getattr(self, "last", 0)
            return self.last

        x = torch.ones(2)
        for words, model in {
            'changes its buffer "count"': module_of(in_a_buffer, count=torch.tensor(1000.0)),
            "other results each time": module_of(in_an_attribute),
            'changes "input" in place': nn.ReLU(inplace=True),
        }.items():
            with self.subTest(words), self.refuses(words, nb.UnsupportedError):
                nb.compile(model, x, **CPU)

    def test_names_that_the_exporter_uses_too(self):
        model = module_of(lambda _, output, add, mul: ((output + add) * mul * 2).relu().neg())
        args = tuple(torch.randn(3, 4))
        for given, name in ((None, "output.result"), (["relu"], "relu")):
            compiled = nb.compile(model, args, output_names=given, **CPU)
            self.assertEqual(list(compiled.engine.outputs), [name])
            assert_close(compiled(*args), model(*args))
        with self.refuses("have to differ"):
            nb.compile(model, args, output_names=["add"])

    def test_torch_is_a_producer_of_dlpack(self):
        x, y = torch.randn(2, 3), torch.empty(2, 3)
        context = nb.compile(nn.ReLU(), x, **CPU).engine.create_context()
        context.execute_async({"input": x}, {"output": y})
        assert_close(y, x.relu())
        with self.refuses("contiguous"):
            context.execute_async({"input": torch.randn(3, 2).T}, {"output": y})
        with self.refuses("cannot be shared"):
            context.execute_async({"input": x.requires_grad_()}, {"output": y})


if __name__ == "__main__":
    unittest.main()
