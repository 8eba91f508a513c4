"""`onrush.compile`, the ways to name a model, and the compile cache."""

import numpy as np
import onnx
import onrush
import pytest
from models import affine, parse

X = np.array([[1, 0]], np.float32)


@pytest.fixture
def path(tmp_path):
    onnx.save(affine(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def result(model, *options):
    return onrush.InferenceSession(model, *options).run(["y"], {"x": X})[0].tolist()


def test_a_model_is_a_path_or_bytes_of_either_kind(path):
    artifact = onrush.compile(str(path))
    assert artifact == path.with_suffix(".rush")
    for model in (path, str(artifact), path.read_bytes(), artifact.read_bytes()):
        assert result(model) == [[11, 22]]


def test_options_reach_the_compiler(path, tmp_path):
    artifact = onrush.compile(path, tmp_path / "out", dim={"batch": (2, 4)}, disable=["fusion"], strict=True)
    with pytest.raises(onrush.InvalidArgument, match="from 2 to 4"):
        result(artifact)
    options = onrush.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 5)
    assert onrush.InferenceSession(path, options).get_inputs()[0].shape == [5, 2]
    assert list(onrush.compile(path, tmp_path / "plan", emit="plan").iterdir())


def test_a_sharded_artifact_is_for_mpirun(path):
    with pytest.raises(onrush.UnsupportedModel, match="mpirun -n 2"):
        result(onrush.compile(path, shard={"data": 2}))


def test_one_artifact_serves_several_targets(path):
    with pytest.raises(onrush.UnsupportedModel, match="aarch64"):
        result(onrush.compile(path, target="aarch64"))
    assert result(onrush.compile(path, target=["aarch64", "x86-64-v2"])) == [[11, 22]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "pentium"}, "unknown target 'pentium'"),
        ({"target": []}, "target is empty"),
        ({"shard": {"tenser": 2}}, "unknown kind 'tenser'"),
        ({"shard": "auto=2", "typical": {"btach": 8}}, "btach"),
        ({"shard": "auto=2", "typical": {"batch": -1}}, "typical 'batch' must be"),
        ({"shard": "auto=2", "cluster": __file__}, r"test_compile\.py"),
        ({"disable": "speed"}, "unknown pass 'speed'"),
        ({"dim": {"batch": (4, 2)}}, "dim 'batch' must be"),
        ({"dim": {"batch": 1.5}}, "dim 'batch' must be"),
        ({"dim": {"btach": 1}}, "btach"),
    ],
)
def test_a_wrong_option_raises(path, options, message):
    with pytest.raises(onrush.InvalidArgument, match=message):
        onrush.compile(path, **options)


def test_each_kind_of_bad_model_has_its_exception(path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        onrush.InferenceSession(path.with_name("absent.onnx"))
    with pytest.raises(onrush.InvalidModel, match="truncated"):
        onrush.InferenceSession(onrush.compile(path).read_bytes()[:500])
    with pytest.raises(onrush.InvalidModel):
        onrush.InferenceSession(b"<html></html>")
    with pytest.raises(onrush.UnsupportedModel, match="Fancy"):
        onrush.InferenceSession(parse("g (float[1] x) => (float[1] y) { y = Fancy(x) }").SerializeToString())
    with pytest.raises(onrush.InvalidArgument, match="replace the model"):
        onrush.compile(path, path)


def test_the_cache_follows_the_external_data(tmp_path, cache):
    model, weights = affine(), np.float32([[1, 2], [3, 4]])
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert result(tmp_path / "model.onnx") == result(tmp_path / "model.onnx") == [[11, 22]]
    assert len(list(cache.iterdir())) == 1

    (tmp_path / "weights").write_bytes((-weights).tobytes())
    assert result(tmp_path / "model.onnx") == [[9, 18]]
    assert len(list(cache.iterdir())) == 2
