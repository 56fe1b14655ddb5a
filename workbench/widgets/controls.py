"""Train, Pause, Step, the learning rate, and the numbers that say how training goes."""

from workbench.widgets.panel import Commands, Drafts, Panel, script, style


class ControlsPanel(Panel):
    _esm, _css = script("controls.js"), style("controls.css")

    def _commands(self) -> Commands:
        return {"train": self._train, "pause": self._pause}

    def _train(self) -> None:
        assert self._workspace.runner
        self._workspace.runner.start()
        self._workspace.echo = "bench.runner.start()"

    def _pause(self) -> None:
        assert self._workspace.runner
        self._workspace.runner.pause()
        self._workspace.echo = "bench.runner.pause()"

    def _describe(self) -> Drafts:
        workspace = self._workspace
        step = workspace.session.step_count if workspace.session else 0
        content = {"obstacle": workspace.obstacle, "running": workspace.training, "step": step}
        yield content
        if workspace.scorer and not workspace.moving:
            for score in workspace.scorer.scoring():
                yield score and content | {"validation_loss": score.loss}
