"""netbuild.compile, with the real torch. That is too large for the tests, so scripts/check-wheel
runs this."""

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
