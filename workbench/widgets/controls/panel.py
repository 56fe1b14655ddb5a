"""Starts, steps and steers training, and shows the numbers that say how it goes."""

import time
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from workbench.analysis.runs.rate_range import HIGH, LOW, RateRange, trying_rates
from workbench.analysis.scoring import Score
from workbench.backends.interface import GpuAdapter, adapter_of
from workbench.errors import ArgumentError, unknown_name
from workbench.training.curves.series import in_words
from workbench.training.loop.runner import Runner, stop_training, stopping
from workbench.training.optimizers import OPTIMIZERS, SGD, Optimizer
from workbench.training.status import gradient_norm, trainable_groups
from workbench.training.step.trainer import trainer_of
from workbench.widgets.echo.panel import as_arguments
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel
from workbench.widgets.shared.recovery import describe_divergence, recover
from workbench.widgets.shared.typed import typed_number

_NO_DATA = "To train, give the dashboard data: Workbench(model, data, validation)."
_MOMENTUM = "SGD with momentum"
_OPTIMIZERS: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name, {}) for name in OPTIMIZERS},
    _MOMENTUM: ("SGD", {"momentum": 0.9}),
}
_MAX_LAYERS = 200
_SHORTEST_LAP, _SHORT_STEP = 0.5, 0.03  # seconds


class ControlsPanel(Panel):
    """Train, pause and step; the learning rate, the optimizer, the batch size and frozen layers."""

    _esm, _css = script("controls/controls.js"), style("controls/controls.css")

    def _prepare(self) -> None:
        self._expanded = False
        self._reported: tuple[Exception, object] | None = None
        """The runner's error, and the record that it stopped."""
        self._lap: tuple[float, int] | None = None
        self._speed: float | None = None
        self._rate_test: Iterator[RateRange] | None = None
        """While it is under way."""
        self._rate_range: RateRange | None = None

    @property
    def _runner(self) -> Runner:
        if self._workspace.runner is None:
            raise ArgumentError(self._workspace.obstacle or _NO_DATA)
        return self._workspace.runner

    # Commands

    def _commands(self) -> Commands:
        return {
            "train": self._train,
            "pause": self._pause,
            "step": self._step,
            "run": self._run,
            "train_step": self._train_step,
            "optimizer_step": self._optimizer_step,
            "reset_grad": self._reset_grad,
            "evaluate": self._evaluate,
            "set_learning_rate": self._set_learning_rate,
            "test_rates": self._test_rates,
            "close_rates": self._close_rates,
            "set_optimizer": self._set_optimizer,
            "set_batch_size": self._set_batch_size,
            "set_layer": self._set_layer,
            "set_pattern": self._set_trainable,
            "expand": self._expand,
            "recover": lambda: recover(self._workspace),
        }

    def _train(self) -> None:
        self._runner.start()
        self._workspace.echo = "bench.runner.start()"

    def _pause(self) -> None:
        stop_training(self._trainer, patience=_SHORT_STEP)
        self._workspace.echo = "bench.runner.pause()"

    def _step(self) -> None:
        stop_training(self._trainer)
        self._runner.step()
        self._workspace.echo = "bench.runner.step()"

    def _run(self, text: str) -> None:
        steps = typed_number("The number of steps", text, int, example="100")
        self._runner.start(steps=steps)
        self._workspace.echo = f"bench.runner.start(steps={steps})"

    def _train_step(self) -> None:
        stop_training(self._trainer)
        self._runner.train_step()
        self._workspace.echo = "bench.runner.train_step()"

    def _optimizer_step(self) -> None:
        pausing = self._workspace.pause()
        self._session.optimizer_step()
        self._workspace.echo = f"{pausing}bench.session.optimizer_step()"

    def _reset_grad(self) -> None:
        pausing = self._workspace.pause()
        self._session.reset_grad()
        self._workspace.echo = f"{pausing}bench.session.reset_grad()"

    def _evaluate(self) -> str:
        results = self._runner.evaluate()
        self._workspace.echo = "bench.runner.evaluate()"
        data = "training" if self._workspace.validation is None else "validation"
        return f"On all {data} data: {in_words(results)}."

    def _set_learning_rate(self, text: str) -> None:
        rate = typed_number("The learning rate", text, float, example="0.001 or 1e-3")
        self._session.learning_rate = rate
        self._workspace.echo = f"bench.session.learning_rate = {rate!r}"

    def _test_rates(self) -> None:
        size, data = self._runner.batch_size, self._workspace.data
        assert data is not None
        if isinstance(data, Iterator):
            raise ArgumentError("The test would use up the generator. Pass a list of feeds.")
        pausing = self._workspace.pause()
        self._rate_test, self._rate_range = (
            trying_rates(self._session, data, batch_size=size),
            None,
        )
        options = f", batch_size={size}" * bool(size)
        call = f"wb.plots.learning_rate_range(bench.session, bench.data{options})"
        self._workspace.echo = pausing + call

    def _close_rates(self) -> None:
        self._rate_test = self._rate_range = None

    def _set_optimizer(self, name: str) -> None:
        if name not in _OPTIMIZERS:
            raise unknown_name("optimizer", name, _OPTIMIZERS)
        kind, extra = _OPTIMIZERS[name]
        settings = {"lr": self._session.optimizer.lr, **extra}
        self._session.optimizer = OPTIMIZERS[kind](**settings)
        self._workspace.echo = f"bench.session.optimizer = wb.{kind}({as_arguments(**settings)})"

    def _set_batch_size(self, text: str) -> None:
        self._runner.batch_size = size = typed_number("The batch size", text, int, example="64")
        self._workspace.echo = f"bench.runner.batch_size = {size}"

    def _set_layer(self, name: str, trainable: bool) -> None:
        self._set_trainable(self._layers[name], trainable)

    def _set_trainable(self, patterns: str | list[str], trainable: bool) -> None:
        change = self._session.unfreeze if trainable else self._session.freeze
        change(patterns)
        self._workspace.echo = f"bench.session.{'un' * trainable}freeze({patterns!r})"

    def _expand(self, expanded: bool) -> None:
        self._expanded = expanded

    # What it shows

    def _version(self) -> object:
        workspace, runner = self._workspace, self._workspace.runner
        return workspace.version(), workspace.training, runner and (runner.error, runner.batch_size)

    def _describe(self) -> Drafts:
        workspace, runner = self._workspace, self._workspace.runner
        device = _in_a_sentence(adapter_of(workspace.probe.backend))
        if workspace.session is None:
            yield {"obstacle": workspace.obstacle, "device": device}
            return
        if last_step := stopping(trainer_of(workspace.session)):
            self.working = True
            yield self.content | {"pausing": True}
            last_step.join()
            workspace.changed()
        moving, state = workspace.moving, self._trainer.state
        step, position = len(state.losses), state.position
        epoch = position.epoch + position.part_of_epoch
        last_epoch = state.metrics[-1] if state.metrics else {}
        rate, scheduled = self._session.learning_rate, state.recipe.schedule
        self._report_error()
        content = {
            "obstacle": "" if runner else _NO_DATA,
            "device": device,
            "running": workspace.training,
            "learning_rate": float(f"{rate:.3g}") if scheduled else rate,
            "step": step,
            "epoch": epoch,
            "loss": state.batch_loss if state.batches else None,
            "epoch_loss": last_epoch.get("loss"),
            "speed": self._measure_speed(step, moving),
            "validates": workspace.validation is not None or "val_loss" in last_epoch,
            "validation_loss": last_epoch.get("val_loss"),
            "validation_accuracy": last_epoch.get("val_accuracy"),
            "validated_epoch": int(epoch) if "val_loss" in last_epoch else None,
            "divergence": describe_divergence(workspace),
            "more": self._describe_more(moving) if self._expanded else None,
        }
        yield from self._trying_rates(content)
        content["rates"] = self._describe_rates()
        yield from [content] if moving else self._validating(content, _validation_readings)

    def _trying_rates(self, content: Content) -> Drafts:
        """It goes on after any click, and ends when training starts."""
        due = 0.0
        while self._rate_test:
            if is_due := time.monotonic() >= due:
                due = time.monotonic() + _SHORTEST_LAP
            yield self.content | content | {"rates": self._describe_rates()} if is_due else None
            test, self._rate_test = self._rate_test, None  # which an error leaves so
            if self._workspace.training:
                self._rate_range = None  # half a curve would suggest too low a rate
            elif found := next(test, None):
                self._rate_test, self._rate_range = test, found

    def _describe_rates(self) -> Content | None:
        found, testing = self._rate_range, self._rate_test is not None
        if found is None:
            return {"testing": True, "points": []} if testing else None
        return {
            "testing": testing,
            "points": list(zip(found.rates, found.losses, found.smoothed, strict=True)),
            "range": (LOW, HIGH),
            "limits": found.limits,
            "suggestion": None if testing else found.suggestion,
        }

    def _describe_more(self, moving: bool) -> Content:
        session, runner = self._session, self._workspace.runner
        training, optimizer = trainer_of(session).state.gradients, session.optimizer
        return {
            "optimizer": _name_of(optimizer),
            "optimizers": sorted(_OPTIMIZERS),
            "settings": str(optimizer),
            "batch_size": runner and runner.batch_size,
            "gradient_norm": None if moving else gradient_norm(self._trainer),
            "layers": [
                (layer, sum(name in training for name in names) / len(names))
                for layer, names in islice(self._layers.items(), _MAX_LAYERS)
            ],
            "layer_count": len(self._layers),
        }

    @cached_property
    def _layers(self) -> dict[str, list[str]]:
        return trainable_groups(self._trainer)

    def _report_error(self) -> None:
        """Once. It goes when the runner starts again, or the session goes back in time."""
        error = self._workspace.runner.error if self._workspace.runner else None
        record = self._trainer.state.losses
        if error and not (self._reported and self._reported[0] is error):
            self._reported = error, record
            self._show_error(error)
        elif self._reported:
            reported, stopped = self._reported
            over = error is None or stopped is not record
            if over and self.notice.get("text", "").endswith(str(reported)):
                self.notice = {}

    def _measure_speed(self, step: int, moving: bool) -> float | None:
        now = time.monotonic()
        if not moving:
            self._lap = self._speed = None
        elif self._lap is None or step < self._lap[1]:
            self._lap = now, step
        elif step > self._lap[1] and now - self._lap[0] >= _SHORTEST_LAP:
            self._speed, self._lap = (step - self._lap[1]) / (now - self._lap[0]), (now, step)
        return self._speed


def _validation_readings(score: Score) -> Content:
    return {
        "validation_loss": score.loss,
        "validation_accuracy": score.accuracy,
        "validated_epoch": None,
    }


def _in_a_sentence(adapter: GpuAdapter | None) -> str:
    if adapter is None:
        return ""
    return f"Runs on {adapter}{', which is far slower than the CPU' * adapter.is_software}."


def _name_of(optimizer: Optimizer) -> str:
    if isinstance(optimizer, SGD) and optimizer.momentum:
        return _MOMENTUM
    name = type(optimizer).__name__
    return name if name in OPTIMIZERS else "From the artifacts"
