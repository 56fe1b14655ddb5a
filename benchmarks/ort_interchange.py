"""Has ONNX Runtime 1.19.2 train from artifacts generated here, and resume from our checkpoint.

python -m benchmarks.ort_interchange
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import workbench as wb
from benchmarks.environment import ROOT, peers_python
from benchmarks.workloads import INTERCHANGE_LEARNING_RATE as LEARNING_RATE
from workbench.compat.onnxruntime.training import artifacts

TOLERANCE = 1e-4
COLUMNS = ("train loss", "gradients", "eval loss", "resumed")


def run_peer(module: str, *folders: Path) -> None:
    subprocess.run([peers_python(), "-m", f"benchmarks.{module}", *folders], cwd=ROOT, check=True)


def generate(folder: Path) -> None:
    parameters = wb.load(folder / "forward_training.onnx").parameters
    artifacts.generate_artifacts(
        folder / "forward_training.onnx",
        requires_grad=[name for name, p in parameters.items() if p.trainable],
        frozen_params=[name for name, p in parameters.items() if not p.trainable],
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.AdamW,
        artifact_directory=folder,
    )


def train_and_save(folder: Path) -> float:
    """Saves after one step here. Returns the loss that two more steps lead to."""
    session, batches = wb.TrainingSession.from_artifacts(folder), np.load(folder / "batches.npz")
    session.learning_rate = LEARNING_RATE
    feeds = dict(
        zip(session.training_input_names, [batches["input0"], batches["labels0"]], strict=True)
    )
    session.step(feeds)
    session.save_checkpoint(folder / "ours", format="ort")
    return [session.step(feeds) for _ in range(3)][-1]


def cross_entropy(scores: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean loss, and its gradient for the scores."""
    logs = scores - np.logaddexp.reduce(scores.astype(np.float64), axis=1, keepdims=True)
    one_hot = np.moveaxis(np.eye(scores.shape[1])[labels], -1, 1)
    return -(logs * one_hot).sum() / labels.size, (np.exp(logs) - one_hot) / labels.size


def group(record: dict[str, np.ndarray], kind: str) -> dict[str, np.ndarray]:
    return {key.partition("/")[2]: x for key, x in record.items() if key.startswith(f"{kind}/")}


def differences(folder: Path, resumed_loss: float) -> dict[str, float]:
    """From our results on the forward model: relative to the loss, or to the largest gradient."""
    batches = np.load(folder / "batches.npz")
    found: dict[str, list[float]] = {column: [] for column in COLUMNS}
    found["resumed"].append(abs(np.load(folder / "resumed.npy") / resumed_loss - 1))
    for step in range(len(batches) // 2):
        record = dict(np.load(folder / f"step{step}.npz"))
        theirs, x = group(record, "gradient"), batches[f"input{step}"]
        forward = folder / f"forward_{'training' if theirs else 'eval'}.onnx"
        model = wb.load(forward, engine="reference").with_parameters(group(record, "parameter"))
        loss, seed = cross_entropy(model.run(x)["scores"], batches[f"labels{step}"])
        found["train loss" if theirs else "eval loss"].append(abs(record["loss"] / loss - 1))
        if theirs:
            ours = model.gradients(x, seed.astype(np.float32), wrt=list(theirs))
            largest = max(np.abs(gradient).max() for gradient in ours.values())
            found["gradients"] += [np.abs(theirs[n] - ours[n]).max() / largest for n in ours]
    return {column: float(np.max(values)) for column, values in found.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run_peer("ort_interchange_networks", Path(scratch))
        folders = sorted(Path(scratch).iterdir())
        for folder in folders:
            generate(folder)
        resumed_losses = {folder: train_and_save(folder) for folder in folders}
        run_peer("ort_interchange_peer", *folders)
        rows = {folder.name: differences(folder, resumed_losses[folder]) for folder in folders}
    print(f"{'network':<12}" + "".join(f"{column:>12}" for column in COLUMNS))
    for name, row in rows.items():
        print(f"{name:<12}" + "".join(f"{row[column]:>12.1e}" for column in COLUMNS))
    if not all(value <= TOLERANCE for row in rows.values() for value in row.values()):
        sys.exit(f"A difference is above {TOLERANCE}.")


if __name__ == "__main__":
    main()
