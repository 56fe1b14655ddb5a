"""Compares gradients and training with PyTorch's: `python -m benchmarks.agreement`."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import workbench as wb
from benchmarks.environment import ROOT, peers_python
from benchmarks.workloads import AGREEMENT_OPTIMIZERS

_GRADIENT_TOLERANCE, _LOSS_TOLERANCE = 1e-4, 1e-3


def gradient_error(session: wb.TrainingSession, recorded: dict[str, np.ndarray]) -> float:
    """Relative to the largest gradient. Exporters rename, transpose and join weights, but keep
    their values, so sorting by value pairs them up.
    """
    trained = [p for p in session.parameters.values() if p.trainable]
    ours = [
        np.concatenate([getattr(p, part).ravel() for p in trained]) for part in ("value", "grad")
    ]
    (values, grads), (their_values, their_grads) = (
        np.array(pair)[:, np.lexsort(pair[::-1])]
        for pair in (ours, [recorded["values"], recorded["grads"]])
    )
    if not np.array_equal(values, their_values):
        return np.inf  # other weights were found than PyTorch has
    return abs(grads - their_grads).max() / abs(their_grads).max()


def compare(path: Path) -> tuple[float, float]:
    recorded, model = dict(np.load(path.with_name("recorded.npz"))), wb.load(path)
    feeds = {"input": recorded["x"], "labels": recorded["y"]}
    session = wb.TrainingSession(model)
    session.train_step(feeds)
    loss_errors = []
    for name, theirs in json.loads(path.with_name("losses.json").read_text()).items():
        run = wb.TrainingSession(model, optimizer=getattr(wb, name)(**AGREEMENT_OPTIMIZERS[name]))
        loss_errors += [abs(run.step(feeds) / loss - 1) for loss in theirs]
    return gradient_error(session, recorded), max(loss_errors)


def main(folder: Path) -> None:
    command = [peers_python(), "-m", "benchmarks.agreement_sources", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    print("| Network | Exporter | Gradients | Losses |\n|---|---|--:|--:|")
    agree = True
    for path in sorted(folder.glob("*/*.onnx")):
        gradients, losses = compare(path)
        print(f"| {path.parent.name} | {path.stem} | {gradients:.0e} | {losses:.0e} |", flush=True)
        agree &= gradients < _GRADIENT_TOLERANCE and losses < _LOSS_TOLERANCE
    sys.exit(0 if agree else "Some results differ from PyTorch's.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
