"""Named parameter buffers: keep one, swap one in, and see what that does to the loss."""

from workbench.analysis.buffers import INITIAL, Swap
from workbench.analysis.progress import between_steps
from workbench.widgets.panel import Commands, Content, Panel, finite, script
from workbench.widgets.workspace import Training, Workspace


class BuffersPanel(Panel):
    _esm = script("buffers.js")

    def __init__(self, workspace: Workspace, training: Training) -> None:
        super().__init__(workspace)
        self._training = training

    def commands(self) -> Commands:
        return {"keep": self._keep, "swap": self._swap, "remove": self._remove}

    def _keep(self, name: str) -> str:
        return f"Kept the current parameters as “{self._training.buffers.keep(name.strip())}”."

    def _swap(self, name: str) -> str:
        with between_steps(self._training.session):  # so that the mark is on the very step
            swap = self._training.buffers.swap_in(name)
            self._training.progress.mark("swap", f"swapped in {name}")
        return f"Swapped in “{name}”.{effect_of(swap)}"

    def _remove(self, name: str) -> str:
        self._training.buffers.remove(name)
        return f"Removed “{name}”."

    def describe(self) -> Content:
        training = self._training
        samples, source = (
            training.scorer.samples,
            "validation" if training.validates else "training",
        )
        return {
            "basis": f"scored on {samples:,} {source} samples" if samples else "",
            "buffers": [
                {
                    "name": name,
                    "step": step,
                    "loss": finite(score.loss),
                    "accuracy": finite(score.accuracy),
                    "in_use": training.score is not None and training.score.digest == score.digest,
                    "removable": name != INITIAL,
                }
                for name, (_, step, score) in training.buffers.kept.items()
            ],
        }


def effect_of(swap: Swap) -> str:
    """Sentences to follow the one that says what was swapped in."""
    before, after, rescued_as = swap
    loss = "" if before.loss is None else f" Loss {before.loss:#.4g} → {after.loss:#.4g}."
    rescue = f" The parameters from before are kept as “{rescued_as}”." if rescued_as else ""
    return loss + rescue
