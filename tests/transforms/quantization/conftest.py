import onnx
import pytest

from tests.support import assert_close, oracle, run_onnxruntime


@pytest.fixture(autouse=True)
def _needs_the_tools():
    oracle()


@pytest.fixture
def shipped(tmp_path):
    """Saves a model, checks the file, and returns it once onnxruntime gives what was expected."""

    def ship(model, feeds, expected, tolerance=1e-4):
        model.save(path := tmp_path / "shipped.onnx")
        onnx.checker.check_model(path, full_check=True)
        for name, y in run_onnxruntime(path, feeds).items():
            assert_close(y, expected[name], tolerance)
        return onnx.load(path)

    return ship
