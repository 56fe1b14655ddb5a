import re
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "workbench"

# Taking a name away needs an upgrade step in the changelog.
PUBLIC = {
    "": "Adagrad Adam AdamW Callback EarlyStopping History Model RMSprop Runner SGD Tensor "
    "TensorBoard TensorType Timeline TrainingSession Workbench WorkbenchError analysis cluster "
    "data generate load losses nn ops plots register_operator schedules set_num_threads widgets",
    ".analysis": "Buffers Edits attention_map blend_losses buffer_difference buffer_losses "
    "compare dead_units "
    "decision_boundary find_non_finite learning_rate_range loss_landscape measure_nodes "
    "node_activations node_gradients parameter_map parameter_tensor predict profile_nodes "
    "saliency_map update_ratios",
    ".plots": "blend_losses buffer_difference compare confusion_matrix dead_units "
    "decision_boundary find_non_finite fitted_curve hidden_units learning_rate_range "
    "loss_landscape model_graph "
    "node_activations parameter_map parameter_tensor profile_nodes residuals run_curves "
    "saliency_map sample_grid timeline_branches training_curves update_ratios",
    ".widgets": "BuffersPanel ControlsPanel CurvesPanel DiagnosisPanel FilesPanel GraphPanel "
    "NodePanel ParametersPanel PredictionsPanel TextPanel TimelinePanel",
    ".cluster": "LogUniform Uniform fit sweep",
    ".data": "Dataset Texts fashion_mnist load moons spirals wave",
    ".losses": "BCEWithLogits CrossEntropy Huber L1 MSE",
    ".schedules": "Constant Cosine Linear Step",
    ".ops": "abs cast clip concatenate constant equal exp gather in_numpy log log_softmax max "
    "maximum mean minimum relu reshape sigmoid softmax softplus sqrt sum tanh transpose where",
    ".nn": "Attention AvgPool1d AvgPool2d BatchNorm Branches Concat Conv1d Conv2d Dense Dropout "
    "Embedding Flatten GELU GRU GRUCell GlobalAvgPool GlobalMaxPool LSTM LSTMCell LayerNorm "
    "LeakyReLU MaxPool1d MaxPool2d MultiheadAttention Permute PositionalEncoding RMSNorm RNN "
    "RNNCell ReLU Reshape Residual SiLU Sigmoid Softmax Tanh Upsample network sequential",
    ".compat.nntrainer": "check_golden read_golden write_golden",
    ".compat.onnx_backend": "is_compatible prepare run_model run_node supports_device",
    ".compat.onnxruntime": "ExecutionMode ExecutionOrder GraphOptimizationLevel IOBinding "
    "InferenceSession ModelMetadata NodeArg OrtAllocatorType OrtArenaCfg "
    "OrtExecutionProviderDevicePolicy OrtMemType OrtMemoryInfo OrtValue RunOptions "
    "SessionOptions create_and_register_allocator disable_telemetry_events "
    "enable_telemetry_events get_all_providers get_available_providers get_device preload_dlls "
    "set_default_logger_severity set_default_logger_verbosity set_global_thread_pool_sizes "
    "set_seed",
    ".compat.onnxruntime.training.api": "CheckpointState LinearLRScheduler Module Optimizer",
    ".compat.onnxruntime.training.artifacts": "LossType OptimType generate_artifacts",
    ".compat.onnxruntime.training.onnxblock": "Block ForwardBlock TrainingBlock base blocks "
    "empty_base load_checkpoint_to_model loss optim save_checkpoint",
    ".compat.vespa": "OnnxEvaluator Tensor TensorType",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names(name):
    module = import_module(f"workbench{name}")
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert all(getattr(module, member) for member in module.__all__)


def test_training_loads_no_notebook_plotting_or_oracle_module():
    program = """
import sys, workbench as wb
wb.TrainingSession(wb.nn.sequential((1,), [wb.nn.Dense(2)])).step({"input": [[1]], "labels": [0]})
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    unwanted = {"IPython", "ipywidgets", "matplotlib", "pandas", "onnxruntime", "onnx.reference"}
    assert "numba" in loaded
    assert not loaded & unwanted


def test_no_folder_holds_more_than_25_source_files():
    sources = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".js", ".css")]
    counts = Counter(path.parent.relative_to(PACKAGE).as_posix() for path in sources)
    assert {folder for folder, count in counts.items() if count > 25} == {"operators"}


def test_a_class_name_has_one_meaning():
    """But for the names of other tools' interfaces, and layers named after their primitive."""
    names = Counter(
        name
        for path in PACKAGE.rglob("*.py")
        if not {"onnxruntime", "vespa"} & set(path.relative_to(PACKAGE).parts)
        for name in re.findall(r"^class ([A-Z]\w*)", path.read_text("utf-8"), re.M)
    )
    assert {name for name, n in names.items() if n > 1} == {"CrossEntropy", "Reshape", "Softmax"}
