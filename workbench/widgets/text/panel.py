"""What a language model writes, and where each token of a sample looks."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from workbench.analysis.generation import Writer
from workbench.analysis.text.attention import AttentionReader
from workbench.arrays import Array
from workbench.errors import ArgumentError, FeedError, ModelError, unknown_name, whole_number
from workbench.training.losses.next_token import NextToken
from workbench.training.step.supervised import Supervised
from workbench.widgets.echo.panel import as_arguments
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel

_MAX_TOKENS, _KEPT = 48, 5
_OPENING_WORDS, _MOST_ATTENDING = 5, 256
_NO_TEXTS = "This needs texts: Workbench(model, wb.data.Texts(texts, tokenizer=...))."


class TextPanel(Panel):
    """Has a language model write while it trains, and shows attention over a sample's tokens."""

    _esm, _css = script("text/text.js"), style("shared/charts/tokens.css", "text/text.css")
    _share = 0.05  # what it writes is the point of training it

    def _prepare(self) -> None:
        workspace = self._workspace
        self._texts = texts = workspace.samples.texts if workspace.samples else None
        fitting = {"writing": workspace.writes, "attention": texts}
        self._views = [view for view, fits in fitting.items() if fits]
        self._view = next(iter(self._views), "")
        self._prompt = self._first_prompt()
        self._written: list[Content] = []
        """For this prompt, newest first. The very first stays, for comparison."""
        self._written_for: object = None
        self._layer: int | None = None
        self._head: int | None = None
        self._attention: tuple[object, object, Array, int] | None = None

    def _first_prompt(self) -> str:
        if self._texts is None:
            return ""
        text = self._texts.written(0)[0]
        return text if self._texts.format.has_answers else " ".join(text.split()[:_OPENING_WORDS])

    @cached_property
    def _writer(self) -> Writer:
        workspace = self._workspace
        return Writer(workspace.probe.values, workspace.graph, workspace.schema)

    @cached_property
    def _reader(self) -> AttentionReader:
        assert self._workspace.samples
        return AttentionReader(self._workspace.probe, self._workspace.samples)

    # Commands

    def _commands(self) -> Commands:
        return {
            "view": self._show_view,
            "prompt": self._set_prompt,
            "layer": self._choose_layer,
            "head": self._choose_head,
            "sample": self._workspace.select_sample,
            "go_to": self._workspace.select_row,
        }

    def _show_view(self, view: str) -> None:
        if view not in self._views:
            raise unknown_name("view for this model", view, self._views)
        self._view = view

    def _set_prompt(self, text: str) -> None:
        if text != self._prompt:
            if text:
                self._writer.tokens(text)  # which refuses one that is too long
            self._prompt, self._written, self._written_for = text, [], None

    def _choose_layer(self, number: int | None) -> None:
        self._layer = _among("layer", number, self._attention[3] if self._attention else 0)

    def _choose_head(self, number: int | None) -> None:
        self._head = _among("head", number, len(self._attention[2]) if self._attention else 0)

    def _view_code(self) -> str:
        workspace, subject = self._workspace, self._workspace.subject_code
        if self._view == "writing":
            options = as_arguments(self._prompt, max_tokens=_MAX_TOKENS)
            if workspace.probe.schema.text is None and self._texts:  # it has not trained yet
                options += ", tokenizer=bench.data.text_format.tokenizer"
                form = self._texts.format
                options += ", chat=True" * bool(form.has_answers and form.tokenizer.chat)
            return f"wb.generate({subject}, {options})"
        options = as_arguments(self._row, layer=self._layer)
        heads = ".mean(0)" if self._head is None else f"[{self._head}]"
        return f"wb.analysis.attention_map({subject}, bench.data, {options}).weights{heads}"

    @property
    def _row(self) -> int:
        samples = self._workspace.samples
        return int(samples.rows[self._workspace.selection.sample]) if samples else 0

    # What it shows

    def _describe(self) -> Drafts:
        if not self._views:
            yield {"views": [], "hint": _NO_TEXTS}
            return
        workspace = self._workspace
        yield self._content()
        self.working = not workspace.moving
        work = self._writing() if self._view == "writing" else self._attending()
        try:
            yield from workspace.probe.steadily(work)
        except (FeedError, ModelError) as error:
            yield self._content() | {"hint": str(error)}
            return
        validator = workspace.validator
        if self._view == "writing" and validator and not workspace.moving:
            for score in validator.scoring():
                yield score and self._content()

    def _writing(self) -> Drafts:
        """A token at a time, so that a click gets its turn."""
        workspace, version = self._workspace, self._workspace.probe.version
        if not self._prompt or self._written_for == (version,):
            return
        step = len(workspace.trainer.state.losses) if workspace.trainer else None
        tokens: list[int] = []
        earlier = [entry for entry in self._written if entry["step"] != step]
        earlier = earlier[: _KEPT - 2] + earlier[_KEPT - 2 :][-1:]

        def entries() -> list[Content]:
            text = self._writer.text(tokens)
            return [{"step": step, "text": text, "cut": len(tokens) == _MAX_TOKENS}, *earlier]

        for token in islice(self._writer.tokens(self._prompt), _MAX_TOKENS):
            tokens.append(token)
            # Beside training, a text that grows anew each time could not be read.
            yield None if workspace.moving and earlier else self._content() | {"written": entries()}
        self._written, self._written_for = entries(), (version,)
        yield self._content()

    def _attending(self) -> Iterator[Content]:
        workspace = self._workspace
        subject, version = (self._row, self._layer), workspace.probe.results_version
        if not self._attention or self._attention[:2] != (subject, version):
            batch = workspace.sample()
            assert batch
            assert self._texts
            length = min(self._texts.lengths[self._row], _MOST_ATTENDING)
            weights, layers = self._reader.weights(batch, length, self._layer)
            self._attention = subject, version, weights.copy(), layers
            yield self._content()

    def _content(self) -> Content:
        content = {"views": self._views, "view": self._view}
        if self._view == "attention":
            return content | self._describe_attention()
        writing = {"prompt": self._prompt, "written": self._written}
        return content | writing | {"perplexity": self._perplexity()}

    def _perplexity(self) -> Content | None:
        """On the validation data: that of now if it is known, or else of the last epoch."""
        workspace = self._workspace
        score = workspace.validator and workspace.validator.known
        objective = workspace.trainer and workspace.trainer.objective
        losses = (
            [term.loss for term in objective.terms] if isinstance(objective, Supervised) else []
        )
        if score and losses == [NextToken()]:
            with np.errstate(over="ignore"):
                return {"value": np.exp(score.loss), "epoch": None}
        epochs = workspace.trainer.state.metrics if workspace.trainer else []
        if epochs and "val_perplexity" in epochs[-1]:
            return {"value": epochs[-1]["val_perplexity"], "epoch": len(epochs)}
        return None

    def _describe_attention(self) -> Content:
        samples, known = self._workspace.samples, self._attention
        assert samples
        assert self._texts
        tokens, weights = self._texts.tokens(self._row), None
        if known and known[0] == (self._row, self._layer):
            heads = np.nan_to_num(known[2])
            weights = (heads.mean(0) if self._head is None else heads[self._head]).tobytes()
        return {
            "sample": {
                "index": self._workspace.selection.sample,
                "count": len(samples),
                "row": self._row,
            },
            "tokens": [token._asdict() for token in tokens[:_MOST_ATTENDING]],
            "length": len(tokens),
            "weights": weights,
            "layer": self._layer,
            "layers": known[3] if known else 0,
            "head": self._head,
            "heads": len(known[2]) if known else 0,
        }


def _among(what: str, number: int | None, count: int) -> int | None:
    if number is not None and whole_number(f"A {what}", number, minimum=0) >= count:
        raise ArgumentError(f"There is no {what} {number} among these {count}.")
    return number
