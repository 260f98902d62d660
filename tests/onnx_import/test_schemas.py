"""test_schemas.py LIBRARY SUITE: the importer against ONNX's schemas.

The nodes of ONNX's tests are carried to every version of their operators, with constant inputs.
All that a schema has must then import, unless it is listed here, and anything else be refused by
name. A node imports only if what it has is read or is listed in unread.c as having no effect.
"""

import ctypes
import itertools
import re
import sys
import unittest
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from write_suite import HERE

LIBRARY, SUITE = ctypes.CDLL(sys.argv[1]), Path(sys.argv[2])
LIBRARY.nb_last_error.restype = ctypes.c_char_p

MANUAL = (HERE / "../../docs/operators.md").read_text()
VERSIONS = MANUAL.partition("## Versions")[2].partition("\n## ")[0]
LATEST_OPSET = int(re.search(r"up to opset (\d+)", VERSIONS)[1])
FIRST_OPSETS = {
    name: int(opset)
    for names, opset in re.findall(r"^\| (.*) \| (\d+) \|$", VERSIONS, re.MULTILINE)
    for name in re.findall(r"\w+", names)
}

# Parts of versions that are read, as "Operator-version part". Today's exporters write none.
REFUSED = re.compile(r"BatchNormalization-[1679] output_[1-4]|Constant-\d+ value_strings?")

WEIGHTS = {
    "x": np.ones((1, 2, 4, 4), "f"),
    "bytes": np.ones((1, 2, 4, 4), np.uint8),
    "truths": np.ones((1, 2, 4, 4), bool),
    "pair": np.ones(2, "f"),
    "two_truths": np.ones(2, bool),
    "two_ints": np.ones(2, np.int32),
    "kernel": np.ones((2, 2, 1, 1), "f"),
    "byte_kernel": np.ones((2, 2, 1, 1), np.uint8),
    "byte": np.uint8(1),
    "one": np.float32(1),
    "two": np.int64(2),
    "yes": True,
    "scales": np.array([1, 1, 2, 2], "f"),
    "sizes": np.array([1, 2, 8, 8]),
    "none": np.ones(0, "f"),
    "roi": np.array([0, 0, 0, 0, 1, 1, 1, 1], "f"),
    "box": np.array([[0, 0, 2, 2]], "f"),
    "projection": np.ones((1, 3), "f"),
    "token": np.zeros((1, 1), np.int32),
    "four": np.ones(4, "f"),
    "first": np.array([0]),
    "steps": np.ones((1, 1, 1), "f"),
    "length": np.ones(1, np.int32),
    "long_length": np.ones(1, np.int64),
    **{f"gates_{n}": np.ones((1, n, 1), "f") for n in (1, 3, 4)},
}
BODY = "body = step (float s, float i) => (float t, float o) { t = Add(s, i) o = Neg(t) }"
# What ONNX's tests have no node for, by opset.
FURTHER = {
    1: [
        *(f"y = {op} <axis = 1, broadcast = 1> (x, pair)" for op in ("Add", "Sub", "Mul", "Div")),
        *(f"y = {op} <axis = 1, broadcast = 1> (x, pair)" for op in ("Pow", "Less", "Greater")),
        *(
            f"y = {op} <axis = 1, broadcast = 1> (truths, two_truths)"
            for op in ("And", "Or", "Xor", "Equal")
        ),
        "y = DepthToSpace <blocksize = 1> (x)",
        "y, mask = Dropout (x)",
        "y = Loop <body = step (int64 i, bool c, float s) => (bool d, float t)"
        " { d = Identity(c) t = Neg(s) }> (two, yes, one)",
    ],
    8: [f"y, z = Scan <num_scan_inputs = 1, directions = [1], {BODY}> (long_length, steps, steps)"],
    10: ["y = Resize (x, scales)", "y = RoiAlign (x, box, first)"],
    11: ["y = Resize (x, roi, scales)", "y = Resize (x, roi, none, sizes)"],
    22: [
        "y = Constant <value_float = 1.0> ()",
        "y = Constant <value_floats = [1.0]> ()",
        "y = Constant <value_int = 1> ()",
        "y = Constant <value_ints = [1]> ()",
        "y = Conv (x, kernel, pair)",
        "y = ConvTranspose (x, kernel, pair)",
        "y = ConvInteger <kernel_shape = [1, 1]> (bytes, byte_kernel)",
        "y = QLinearConv <kernel_shape = [1, 1]>"
        " (bytes, one, byte, byte_kernel, one, byte, one, byte, two_ints)",
        "y = DFT (steps, two)",
        "y = GroupNormalization <num_groups = 2> (x, pair, pair)",
        "y = Mish (x)",
        "y = Optional <type: type_proto = float[2]> (pair)",
        "y = Multinomial (box)",
        *(f"y = Random{kind} <shape = [2]> ()" for kind in ("Normal", "Uniform")),
        *(f"y = Random{kind}Like <dtype = 1> (x)" for kind in ("Normal", "Uniform")),
        "y = SequenceEmpty <dtype = 1> ()",
        "y = SequenceConstruct (x); z = SequenceMap"
        " <body = each (float a, float b) => (float c) { c = Add(a, b) }> (y, x)",
        "y, z = Scan <num_scan_inputs = 1, scan_input_axes = [0], scan_input_directions = [1],"
        f" scan_output_axes = [0], scan_output_directions = [1], {BODY}> (one, pair)",
        *(
            f"y = {op} <clip = 1.0, activations = [{names}]>"
            f' (steps, gates_{gates}, gates_{gates}, "", length, steps)'
            for op, gates, names in [
                ("RNN", 1, '"Relu"'),
                ("GRU", 3, '"Relu", "Tanh"'),
                ("LSTM", 4, '"Relu", "Tanh", "Tanh"'),
            ]
        ),
    ],
}


def refusal(nodes, weights, opset, functions=()):
    """The importer's message, or None if it takes these nodes."""
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()]
    domains = {"": opset, "local": 1, "com.microsoft": 1}
    model = helper.make_model(
        helper.make_graph(nodes, "graph", [], [], tensors),
        opset_imports=[helper.make_opsetid(*entry) for entry in domains.items()],
        functions=functions,
    ).SerializeToString()
    network = ctypes.c_void_p()
    assert LIBRARY.nb_network_create(ctypes.byref(network)) == 0
    failed = LIBRARY.nb_network_import_onnx_memory(
        network, model, ctypes.c_size_t(len(model)), None
    )
    message = LIBRARY.nb_last_error().decode() if failed else None
    LIBRARY.nb_network_destroy(network)
    return message


class Sample:
    """A node of one version of an operator. Those before it make its sequences."""

    def __init__(self, schema, node, weights, before=()):
        self.schema, self.node, self.weights, self.before = schema, node, weights, list(before)

    def refusal(self):
        return refusal([*self.before, self.node], self.weights, self.schema.since_version)

    def with_more(self, attributes=(), inputs=(), outputs=()):
        node = onnx.NodeProto()
        node.CopyFrom(self.node)
        node.attribute.extend(attributes)
        node.input.extend(inputs)
        node.output.extend(outputs)
        return Sample(self.schema, node, self.weights | {"more": np.ones(1, "f")}, self.before)

    def parts(self):
        yield from (attribute.name for attribute in self.node.attribute)
        for kind, names in (("input", self.node.input), ("output", self.node.output)):
            yield from (f"{kind}_{position}" for position, name in enumerate(names) if name)


def label(schema):
    return f"{schema.name}-{schema.since_version}"


def parts_of(schema):
    yield from schema.attributes
    yield from (f"input_{position}" for position in range(len(schema.inputs)))
    yield from (f"output_{position}" for position in range(len(schema.outputs)))


def supported_schemas():
    names = re.findall(r"`(\w+)`", MANUAL.partition("## Operators")[2].partition("\n## ")[0])
    found = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.name in names and not schema.domain and schema.since_version <= LATEST_OPSET:
            found[schema.name].append(schema)
    return found


def tested_nodes():
    """The last node of each of ONNX's cases, with its opset, the inputs, and the nodes before."""
    for path in sorted(SUITE.glob("*/model.onnx")):
        if "_expanded" in path.parent.name or "test_str" in path.parent.name:
            continue
        model = onnx.load(path)
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        for position, value in enumerate([v for v in model.graph.input if v.name not in weights]):
            tensor = onnx.load_tensor(path.parent / f"test_data_set_0/input_{position}.pb")
            weights[value.name] = numpy_helper.to_array(tensor)
        if all(value.dtype != object and value.size < 10_000 for value in weights.values()):
            for position, node in enumerate(model.graph.node):
                opset = model.opset_import[0].version
                yield node, opset, weights, model.graph.node[:position]


def carried(node, opset, weights, schema):
    """The node in another version, or None. What is an input in later ones was an attribute."""
    own = onnx.defs.get_schema(node.op_type, opset)
    made = helper.make_node(node.op_type, [], node.output)
    made.attribute.extend(node.attribute)
    for formal, name in itertools.zip_longest(own.inputs[: len(node.input)], node.input):
        attribute = schema.attributes.get(formal.name.lower()) if formal else None
        if not attribute:
            made.input.append(name)
        elif name in weights and weights[name].size:
            values = weights[name].ravel()
            values = values.astype(float if "FLOAT" in attribute.type.name else int).tolist()
            is_list = attribute.type.name.endswith("S")
            made.attribute.append(
                helper.make_attribute(attribute.name, values if is_list else values[0])
            )
    if "consumed_inputs" in schema.attributes:
        made.attribute.append(helper.make_attribute("consumed_inputs", [0]))
    names = {attribute.name for attribute in made.attribute}
    required = {name for name, attribute in schema.attributes.items() if attribute.required}
    fits = schema.min_input <= len(made.input) <= schema.max_input
    fits &= len(made.output) <= schema.max_output
    return made if fits and required <= names <= set(schema.attributes) else None


def neutral_attributes(sample):
    """The attributes that the node leaves out, with values that keep its meaning."""
    shapes = [np.shape(sample.weights.get(name)) for name in sample.node.input]
    given = {attribute.name for attribute in sample.node.attribute}
    spatial = max(len(shapes[0]) - 2, 1) if shapes else 1
    if sample.node.op_type == "Col2Im":
        spatial = shapes[1][0]
    stated = {
        "activation_alpha": [1.0],
        "activation_beta": [1.0],
        "dilations": [1] * spatial,
        "is_test": 1,
        "output_padding": [0] * spatial,
        "pads": [0] * 2 * spatial,
        "seed": 1 if sample.node.op_type == "Dropout" else 1.0,
        "strides": [1] * spatial,
    }
    for name, attribute in sample.schema.attributes.items():
        if name not in given and name in stated:
            yield helper.make_attribute(name, stated[name])
        elif name not in given and attribute.default_value.type:
            yield attribute.default_value


def parse(text):
    return [onnx.parser.parse_node(line) for line in text.split(";")]


def further_nodes():
    for opset, lines in FURTHER.items():
        for *before, node in map(parse, lines):
            yield node, opset, WEIGHTS, before
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.ones(1, "f")), numpy_helper.from_array(np.array([0])), [2]
    )
    yield helper.make_node("Constant", [], ["y"], sparse_value=sparse), 22, {}, []


SCHEMAS = supported_schemas()
SAMPLES = [
    sample
    for node, opset, weights, before in itertools.chain(tested_nodes(), further_nodes())
    for schema in SCHEMAS.get(node.op_type, [])
    if not node.domain and (made := carried(node, opset, weights, schema))
    if not (sample := Sample(schema, made, weights, before)).refusal()
]
ONE_OF_EACH = {label(sample.schema): sample for sample in SAMPLES}.values()


class Schemas(unittest.TestCase):
    def test_all_that_a_schema_has_imports_or_is_listed(self):
        taken = set()
        for sample in SAMPLES:
            full = sample.with_more(neutral_attributes(sample))
            self.assertIsNone(full.refusal(), label(sample.schema))
            taken |= {f"{label(sample.schema)} {part}" for part in full.parts()}
        schemas = itertools.chain(*SCHEMAS.values())
        read = [s for s in schemas if s.since_version >= FIRST_OPSETS.get(s.name, 1)]
        every = {f"{label(schema)} {part}" for schema in read for part in parts_of(schema)}
        self.assertEqual(every - taken, set(filter(REFUSED.fullmatch, every)))
        self.assertEqual({label(sample.schema) for sample in SAMPLES}, set(map(label, read)))

    def test_the_manual_has_the_latest_opset(self):
        nodes = parse("y = Relu (x)")
        self.assertIsNone(refusal(nodes, WEIGHTS, LATEST_OPSET))
        self.assertIn(f"supported is {LATEST_OPSET}", refusal(nodes, WEIGHTS, LATEST_OPSET + 1))

    def assert_refuses(self, sample, words):
        self.assertRegex(sample.refusal() or "", words, label(sample.schema))

    def test_an_unknown_attribute_is_refused_unless_it_is_a_tools_own(self):
        for sample in ONE_OF_EACH:
            self.assert_refuses(sample.with_more([helper.make_attribute("heat", 2.0)]), '"heat"')
            self.assertIsNone(sample.with_more([helper.make_attribute("__heat", 2.0)]).refusal())

    def test_an_attribute_is_refused_twice_or_as_another_kind(self):
        for sample in ONE_OF_EACH:
            full = sample.with_more(neutral_attributes(sample))
            for position, attribute in enumerate(full.node.attribute):
                self.assert_refuses(
                    full.with_more([attribute]), f'"{attribute.name}" is given twice'
                )
                other = full.with_more()
                value = 1 if attribute.type == AttributeProto.STRING else "1"
                other.node.attribute[position].CopyFrom(
                    helper.make_attribute(attribute.name, value)
                )
                self.assert_refuses(other, f'"{attribute.name}" has to be')
                other.node.attribute[position].ClearField("type")
                self.assert_refuses(other, f'"{attribute.name}" has to be')

    def test_an_output_past_the_last_is_refused(self):
        for sample in ONE_OF_EACH:
            if sample.schema.max_output <= 5:
                absent = [""] * (5 - len(sample.node.output))
                self.assert_refuses(sample.with_more(outputs=[*absent, "beyond"]), '"beyond"')

    def test_an_input_past_the_last_of_any_version_is_refused(self):
        for sample in ONE_OF_EACH:
            most = max(schema.max_input for schema in SCHEMAS[sample.schema.name])
            if most < 10:
                absent = [""] * (most - len(sample.node.input))
                self.assert_refuses(sample.with_more(inputs=[*absent, "more"]), '"more"')


class Nodes(unittest.TestCase):
    def refusal(self, opset, text, function=None):
        header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
        functions = [onnx.parser.parse_function(header + function)] if function else []
        return refusal(parse(text), WEIGHTS, opset, functions)

    def test_what_would_change_the_result_is_refused(self):
        for opset, text, words in [
            (6, "y = Clip (x, one)", 'input 1, "one"'),
            (13, "y = Clip <min = 0.0> (x)", '"min"'),
            (2, "y = Pad <pads = [0, 1]> (pair, first)", 'input 1, "first"'),
            (13, "y = Pad <pads = [0, 1], value = 1.0> (pair)", '"value"'),
            (13, "y = ReduceSum <axes = [1]> (x, first)", 'input 1, "first"'),
            (1, "y, z = TopK <k = 1> (pair, long_length)", 'input 1, "long_length"'),
            (17, 'y = DFT (steps, "", first)', 'input 2, "first"'),
            (20, "y = DFT <axis = 1> (steps)", '"axis"'),
            (13, "y = Add <axis = 1, broadcast = 1> (x, x)", '"axis"'),
            (13, "y = Constant <value_int = 1, value_float = 2.0> ()", '"value_int"'),
            (13, 'y = SpaceToDepth <blocksize = 2, mode = "CRD"> (x)', '"mode"'),
            (13, "y = MaxPool <kernel_shape = [1, 1], group = 2> (x)", '"group"'),
            (
                13,
                "y = MaxUnpool <kernel_shape = [1], dilations = [2]> (steps, first)",
                '"dilations"',
            ),
            (6, "y = BatchNormalization <is_test = 0> (x, pair, pair, pair, pair)", "is_test"),
            (23, "y = QuantizeLinear <precision = 10> (x, one)", "precision of float16"),
            (28, 'y = ScatterND <reduction = "mean"> (pair, first, one)', '"mean"'),
            (28, "y = Gemm (steps, projection)", "rank of 2"),
            (28, "y = HammingWindow <alpha = 0.5> (two)", '"alpha"'),
            (28, "y = SwiGLU (x, four)", "rank of 4"),
            (29, "y = GeGLU (four, pair)", "wrong shape"),
            (29, "y = Det (box)", "square"),
            (29, "y = BitCast <to = 7> (x)", "32 bits, and int64 has 64"),
            (29, "y = Pack <bits = 2, radix = 3> (bytes)", "either bits"),
            (29, "y = Pack <radix = 2, group_size = 63> (bytes)", "fit an int64"),
            (29, "y = Unpack <bits = 2> (bytes, two)", "differ in number"),
            (29, 'y = DequantizePacked <format = "gguf:iq1_s", shape = [256]> (byte)', "iq1_s"),
            (29, 'y = DequantizePacked <format = "gguf:q4_0", shape = [5]> (byte)', "whole blocks"),
            (
                29,
                "y = LinearAttention <q_num_heads = 1, kv_num_heads = 1> (steps, steps, steps)",
                "takes a decay",
            ),
            (13, "y = Softmax <axis: int = @along> (x)", "in no function"),
        ]:
            self.assertIn(words, self.refusal(opset, text) or "", text)

    def test_what_has_no_effect_imports(self):
        for opset, text in [
            (13, 'y = Resize <mode = "nearest", cubic_coeff_a = 0.0> (x, roi, scales)'),
            (18, 'y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, "", scales)'),
            (13, 'y = Conv <auto_pad = "SAME_UPPER", pads = [0, 0, 0, 0]> (x, kernel)'),
            (13, "y = Gemm <beta = 0.0, transB = 1> (box, box, one)"),
            (13, "y = Dropout <seed = 3> (x, one)"),
            (18, 'y = Pad <mode = "edge"> (pair, two_ints, one)'),
            (18, "y = ReduceMax <noop_with_empty_axes = 1> (x, first)"),
            (6, "y = Add <axis = 1> (x, x)"),
            (13, "y = SplitToSequence <keepdims = 0> (pair, two)"),
            (13, "y = BatchNormalization <spatial = 1> (pair, one, one, one, one)"),
            (1, "y = com.microsoft.FusedConv <activation_params = [1.0]> (x, kernel)"),
            (
                1,
                "y = com.microsoft.Attention <num_heads = 1, mask_filter_value = -1.0,"
                ' rotary_embedding_dim = 2> (steps, projection, "", "", "", "", length)',
            ),
            (
                1,
                "y = com.microsoft.MultiHeadAttention <num_heads = 1, mask_filter_value = -1.0>"
                " (steps, steps, steps)",
            ),
            (
                1,
                "y = com.microsoft.EmbedLayerNormalization <mask_index_type = 1>"
                ' (token, "", box, box, "", four, four)',
            ),
        ]:
            self.assertIsNone(self.refusal(opset, text), text)

    def test_subgraphs_and_functions_are_checked(self):
        branch = "g () => (float z) {{ z = Relu {} (x) }}"
        branches = f"then_branch = {branch.format('<heat = 1>')}, else_branch = {branch.format('')}"
        self.assertIn('"heat"', self.refusal(18, f"y = If <{branches}> (yes)"))
        function = "F <heat, unused> (a) => (b) { b = Relu <heat: int = @heat> (a) }"
        self.assertIsNone(self.refusal(18, "y = local.F <unused = 1> (x)", function))
        self.assertIn('"heat"', self.refusal(18, "y = local.F <heat = 1> (x)", function))
        self.assertIn('"cold"', self.refusal(18, "y = local.F <cold = 1> (x)", function))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
