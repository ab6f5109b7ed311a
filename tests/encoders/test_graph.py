import numpy as np
import onnx
import pytest
import torch

from evergrow import ModelError
from evergrow.encoders.graph import Graph
from evergrow.encoders.session import Session
from support import exported, noise

ROWS = noise(3, 6).numpy()
MATRIX = noise(6, 4, seed=1).double().numpy()


def in_place(x):
    y = x + 1
    y *= 2
    return y


@pytest.mark.parametrize(
    "code",
    [
        lambda x: (1 - x) * 2 / 3 + 1 / (-x * x - MATRIX[:, 0] ** 2),
        lambda x: np.float32(2) * x @ MATRIX,
        lambda x: (MATRIX.T @ x[:, :, None])[:, :, 0],
        lambda x: np.log(np.sqrt(np.square(x) + np.exp(np.tanh(x)))),
        lambda x: np.maximum(x, 0) + np.minimum(MATRIX[:, 1], x),
        lambda x: np.concatenate([x[:, :2], x[:, -3:], x[:, ::-2], x[:, 1:5:2]], axis=1),
        lambda x: np.take(x, np.array([5, 0, 0]), 1),
        lambda x: x.sum(1) + x.max(axis=1) * x.min(-1) - x.mean(1, keepdims=True)[:, 0],
        lambda x: (x[:, None] - MATRIX.T).max(2),
        lambda x: x.max(1) > 1,
        lambda x: np.zeros(6) > x,
        in_place,
    ],
)
def test_numpy_code_is_recorded_into_a_valid_file(code):
    expected = code(ROWS)
    graph = Graph()
    graph.output("result", code(graph.input("rows", ("batch", 6))))
    content = graph.to_bytes({})

    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    axes = model.graph.output[0].type.tensor_type.shape.dim
    assert [axis.dim_param or axis.dim_value for axis in axes] == ["batch", *expected.shape[1:]]
    for source in graph, content:
        (result,) = Session(source).run(ROWS)
        assert result.dtype == (bool if expected.dtype == bool else np.float32)
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("code", [np.sin, np.argsort, np.add.reduce, np.asarray, bool, list])
def test_an_operation_that_cannot_be_recorded_raises_an_error(code):
    with pytest.raises(TypeError):
        code(Graph().input("rows", ("batch", 6)))


def test_a_graph_from_pytorch_can_be_extended_and_keeps_no_local_path():
    graph = exported(lambda rows: torch.tanh(rows.unflatten(1, (2, -1))).flatten(1), torch.from_numpy(ROWS))
    graph.output("features", graph.take_output("features") @ MATRIX)
    metadata = {"classes": '["\u732b"]'}
    content = graph.to_bytes(metadata)
    session = Session(content)

    onnx.checker.check_model(content, full_check=True)
    np.testing.assert_allclose(session.run(ROWS)[0], np.tanh(ROWS) @ MATRIX, atol=1e-5)
    assert session.metadata == metadata
    assert b".py" not in content


def test_a_file_larger_than_the_formats_limit_is_refused(monkeypatch):
    monkeypatch.setattr("evergrow.encoders.graph.MAX_FILE_BYTES", 90)
    graph = Graph()
    graph.output("result", graph.input("rows", ("batch", 6)) @ MATRIX)
    with pytest.raises(ModelError, match="2 GB"):
        graph.to_bytes({})
