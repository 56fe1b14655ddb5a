"""Named parameter buffers: keep one, swap it in, and see what lies between them."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from workbench.analysis.buffers.landscape import scan_of
from workbench.analysis.buffers.named import INITIAL, Buffers, BufferStore, ParameterSet, title
from workbench.analysis.parameters.uses import layers_of
from workbench.analysis.scoring import Score
from workbench.data.owners import graph_of
from workbench.errors import ArgumentError
from workbench.training.timeline.branches import Moment
from workbench.training.timeline.timeline import Timeline
from workbench.widgets.buffers.views import Comparisons
from workbench.widgets.echo.panel import as_arguments
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel

_BUFFERS = "wb.analysis.Buffers(bench.session)"


class _Effect(NamedTuple):
    """A swap whose notice still lacks the losses."""

    sentence: str
    before: ParameterSet
    after: ParameterSet


class BuffersPanel(Panel):
    """Keeps, swaps, blends and compares the session's `wb.analysis.Buffers`."""

    _esm, _css = (
        script("buffers/buffers.js"),
        style("shared/charts/meters.css", "buffers/buffers.css"),
    )

    def _prepare(self) -> None:
        self._view = "kept"
        if (session := self._workspace.session) is None:
            return
        self._timeline = Timeline(session)
        self._buffers, self._layers = Buffers(session), layers_of(graph_of(session))
        self._store = BufferStore(self._trainer)
        self._comparisons = Comparisons(self._workspace, self._store)
        self._scores: WeakKeyDictionary[ParameterSet, Score] = WeakKeyDictionary()
        self._current: Score | None = None
        self._in_use: list[str] = []
        self._effect: _Effect | None = None

    def _version(self) -> object:
        workspace = self._workspace
        if workspace.session is None:
            return None
        follows = self._view == "kept" or not workspace.moving
        news = (workspace.probe.results_version, self._timeline.moments) if follows else None
        return list(self._store.kept.items()), workspace.moving, news

    def _commands(self) -> Commands:
        comparisons = self._comparisons
        return {
            "view": self._turn_to,
            "keep": self._keep,
            "swap": self._swap,
            "remove": self._remove,
            "choose": self._choose,
            "slide": lambda share: setattr(comparisons, "share", share),
            "apply": self._apply,
            "span": comparisons.span,
            "redirect": lambda: setattr(comparisons, "seed", comparisons.seed + 1),
        }

    def _view_code(self) -> str:
        return self._comparisons.code(self._view)

    def _turn_to(self, view: str) -> None:
        self._view = view
        self._comparisons.catch_up()

    def _choose(self, role: str, name: str) -> None:
        self._comparisons.choices[role] = name or None
        self._comparisons.catch_up()

    def _keep(self, name: str, moment: str = "", path: str | None = None, fit: bool = False) -> str:
        source: Moment | str | None = None
        what, options = "the current parameters", ""
        if path is not None:
            if not (source := path.strip()):
                raise ArgumentError("Type the path of a checkpoint, .npz or .onnx file.")
            what, options = f"the weights in {source}", f", source={source!r}"
            options += ", strict=False" * fit
        elif moment:
            moments = self._timeline.moments
            if moment not in (labels := _labels(moments)):
                raise ArgumentError("That snapshot has made room for others. Choose another.")
            source, what = moments[index := labels.index(moment)], f"the parameters of {moment}"
            options = f", source=wb.Timeline(bench.session).moments[{index}]"
        name = self._buffers.keep(name.strip(), source=source, strict=not fit)
        self._workspace.echo = f"{_BUFFERS}.keep({name!r}{options})"
        return f"Kept {what} as “{name}”."

    def _swap(self, name: str, layers: list[str] | None = None) -> str:
        if layers is None:
            return self._load(f"Swapped in “{name}”.", "swap_in", name)
        only = [parameter for layer in layers for parameter in self._layers[layer]]
        some = layers[0] if len(layers) == 1 else f"{len(layers)} layers"
        return self._load(f"Swapped in {some} of “{name}”.", "swap_in", name, only=only)

    def _apply(self) -> str:
        """Afterwards the ends are what they were, so that the same curve stays in view."""
        comparisons = self._comparisons
        if not self._workspace.moving:
            comparisons.catch_up()
        for role in ("first", "second"):
            if comparisons.choices[role] is None:
                comparisons.choices[role] = self._store.name_for(comparisons.buffer(role))
        first, second = comparisons.choices["first"], comparisons.choices["second"]
        share = comparisons.share
        sentence = f"Blended {share:.0%} of “{title(second)}” into “{title(first)}”."
        return self._load(sentence, "blend", first, second, share)

    def _load(self, sentence: str, method: str, *arguments: Any, **options: Any) -> str:
        with self._trainer.lock:  # so that no step comes between the load and its copy
            outgoing = getattr(self._buffers, method)(*arguments, **options)
            incoming = self._store.find(None)
        self._workspace.echo = f"{_BUFFERS}.{method}({as_arguments(*arguments, **options)})"
        self._current, self._in_use = None, []
        if outgoing is not None:
            sentence += f" The parameters from before are kept as “{outgoing}”."
            self._effect = _Effect(sentence, self._store.find(outgoing), incoming)
        return sentence

    def _remove(self, name: str) -> str:
        self._buffers.remove(name)
        self._workspace.echo = f"{_BUFFERS}.remove({name!r})"
        return f"Removed “{name}”."

    def _describe(self) -> Drafts:
        if self._workspace.session is None:
            yield {"hint": f"Buffers need a session. {self._workspace.obstacle}"}
            return
        comparisons, samples = self._comparisons, self._workspace.samples
        comparisons.drop_removed()
        frame = {
            "view": self._view,
            "basis": f"Losses on {self._workspace.coverage}" if samples else "",
            "names": list(Buffers(self._session)),  # which keeps "initial", once there are values
            "choices": {role: name or "" for role, name in comparisons.choices.items()},
        }
        views = {
            "kept": self._kept,
            "blend": comparisons.blend,
            "difference": comparisons.difference,
            "landscape": comparisons.landscape,
        }
        self.working = self._view != "kept" or bool(self._effect) or not self._workspace.moving
        for draft in views[self._view]():
            yield draft and frame | draft
            yield from self._telling_the_effect()

    def _kept(self) -> Drafts:
        kept, workspace = dict(self._store.kept), self._workspace
        state = self._trainer.state

        def draft() -> Content:
            return {
                "current": (len(state.losses), self._current),
                "buffers": [
                    {
                        "name": name,
                        "step": buffer.step,
                        "score": self._scores.get(buffer),
                        "in_use": name in self._in_use,
                        "removable": name != INITIAL,
                    }
                    for name, buffer in kept.items()
                ],
                "moments": _labels(self._timeline.moments)[::-1],
                "layers": list(self._layers),
            }

        yield draft()
        self._in_use = [] if workspace.moving else list(self._store.holding(state.values.borrow()))
        if workspace.scorer:
            for score in workspace.probe.steadily(workspace.scorer.scoring()):
                self._current = score or self._current
                yield None
            for buffer in kept.values():
                if buffer not in self._scores:
                    yield draft()
                    yield from self._scoring(buffer)
        yield draft()

    def _scoring(self, buffer: ParameterSet) -> Drafts:
        if (scorer := self._workspace.scorer) and buffer not in self._scores:
            scan = scan_of(scorer, buffer.parameters)
            for scored in scan.visiting([()]):
                if scored:
                    self._scores[buffer] = scan.scores[()]
                yield None

    def _telling_the_effect(self) -> Drafts:
        effect = self._effect
        if effect and self._workspace.scorer and self.notice.get("text") == effect.sentence:
            for buffer in (effect.before, effect.after):
                yield from self._scoring(buffer)
            before, after = self._scores[effect.before].loss, self._scores[effect.after].loss
            text = f"Loss {before:#.4g} → {after:#.4g}. {effect.sentence}"
            self.notice = {"text": text, "error": False}
        self._effect = None


def _labels(moments: list[Moment]) -> list[str]:
    """All different, though the same edit may be made twice at one step."""
    seen: Counter[str] = Counter()
    labels = []
    for label in map(_label, moments):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return labels


def _label(moment: Moment) -> str:
    what = f", {moment.label}" if moment.label else ", kept" * moment.kept
    return f"step {moment.step:,} of {moment.branch.name}{what}"
