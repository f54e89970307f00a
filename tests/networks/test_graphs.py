"""Networks from a model file are not trusted."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import hedgerow
from hedgerow.detectors.networks.graph import OnnxGraph

X = np.ones((3, 2), np.float32)


def serialised(nodes, tensors=()):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(nodes, "test", [x], [y], tensors)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def weights(external=False):
    tensor = numpy_helper.from_array(np.full((2, 2), 2, np.float32), "w")
    if external:
        onnx.external_data_helper.set_external_data(tensor, "weights.bin")
        tensor.ClearField("raw_data")
    return tensor


PRODUCT = helper.make_node("MatMul", ["x", "w"], ["y"])
BRANCH = helper.make_graph([], "branch", [], [])


def test_plain_arithmetic_runs():
    np.testing.assert_array_equal(OnnxGraph(serialised([PRODUCT], [weights()]), 2)(X), 4 * X)


@pytest.mark.parametrize(
    ("nodes", "tensors", "message"),
    [
        ([PRODUCT], [weights(True)], "external data"),
        ([helper.make_node("Constant", [], ["w"], value=weights(True)), PRODUCT], [], "external"),
        ([helper.make_node("Loop", ["x"], ["y"])], [], "operator 'Loop'"),
        ([helper.make_node("Relu", ["x"], ["y"], body=BRANCH)], [], "subgraph"),
        ([helper.make_node("Relu", ["x"], ["y"], domain="other")], [], "custom operator"),
    ],
)
def test_anything_else_is_refused(nodes, tensors, message):
    with pytest.raises(ValueError, match=message):
        OnnxGraph(serialised(nodes, tensors), 2)


def test_runtime_failures_are_input_errors(capfd):
    with pytest.raises(hedgerow.InputError, match="cannot be run"):
        OnnxGraph(serialised([PRODUCT]), 2)(X)
    with pytest.raises(hedgerow.InputError, match="wrong shape"):
        OnnxGraph(serialised([PRODUCT], [weights()]), 5)(X)
    assert capfd.readouterr() == ("", "")


def test_a_cut_graph_is_refused():
    whole = serialised([PRODUCT], [weights()])
    for length in range(len(whole) - 6):
        with pytest.raises(ValueError, match="network"):
            OnnxGraph(whole[:length], 2)(X)


def load_with(model, scorer, folder):
    model.with_heads([replace(model.heads[0], scorer=scorer)]).save(folder / "m.hedge")
    return hedgerow.load(folder / "m.hedge")


def test_parts_that_do_not_fit_fail_at_load(trained, tmp_path):
    cnn, private = trained("cnn"), trained("private")
    scorer, coder = cnn.heads[0].scorer, private.heads[0].scorer
    with pytest.raises(hedgerow.InputError, match="not a valid model"):
        load_with(cnn, replace(scorer, by_window=scorer.from_pooled), tmp_path)
    with pytest.raises(ValueError, match="codebook"):
        replace(coder, codebook=coder.codebook[:, 1:])
    with pytest.raises(hedgerow.InputError, match="not a valid model"):
        load_with(private, replace(coder, epsilon=-1.0), tmp_path)
    with pytest.raises(hedgerow.InputError, match="classes do not add up"):
        load_with(replace(private, class_names=private.class_names[:-1]), coder, tmp_path)
