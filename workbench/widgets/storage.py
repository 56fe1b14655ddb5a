"""Saving and loading checkpoints, and exporting the model."""

from workbench.analysis.probe import between_steps
from workbench.errors import ArgumentError
from workbench.widgets.buffers import effect_of
from workbench.widgets.panel import Commands, Content, Panel, script
from workbench.widgets.workspace import Training, Workspace


class StoragePanel(Panel):
    _esm = script("storage.js")

    def __init__(self, workspace: Workspace, training: Training) -> None:
        super().__init__(workspace)
        self._training = training
        self._paths = {"checkpoint": "checkpoint.safetensors", "model": "trained.onnx"}

    def commands(self) -> Commands:
        return {"save": self._save, "load": self._load, "export": self._export}

    def describe(self) -> Content:
        return dict(self._paths)

    def _save(self, path: str) -> str:
        with between_steps(self._training.session):
            self._training.session.save_checkpoint(path := self._use("checkpoint", path))
            return f"Saved {self._step()} to {path}."

    def _load(self, path: str) -> str:
        with between_steps(self._training.session):
            swap = self._training.buffers.load_checkpoint(path := self._use("checkpoint", path))
            return f"Loaded {self._step()} from {path}.{effect_of(swap)}"

    def _export(self, path: str) -> str:
        with between_steps(self._training.session):
            self._training.session.export(path := self._use("model", path))
            return f"Exported {self._step()} to {path}."

    def _use(self, kind: str, path: str) -> str:
        if not path.strip():
            raise ArgumentError(f"Give the {kind} a path, such as {self._paths[kind]}.")
        self._paths[kind] = path.strip()
        return self._paths[kind]

    def _step(self) -> str:
        return f"step {self._training.session.step_count:,}"
