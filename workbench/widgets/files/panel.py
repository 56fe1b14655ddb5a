"""Checkpoints, exports and quantised models, in the kernel's folders or through the browser."""

from pathlib import Path
from typing import Literal, TypeAlias

from workbench import file_kinds
from workbench.analysis.buffers.named import Buffers
from workbench.errors import ArgumentError, CheckpointError, FileError, quoted, unknown_name
from workbench.files import as_path, require_replaceable
from workbench.training.io.artifacts.objective import Supplied
from workbench.training.io.loading import ort_holds
from workbench.training.io.saving import KINDS, Format, default_format, left_out_by_ort, save
from workbench.training.step.trainer import trainer_of
from workbench.widgets.files.quantizing import Quantizing
from workbench.widgets.shared.browsing.folders import listing
from workbench.widgets.shared.browsing.form_words import in_the_forms_words
from workbench.widgets.shared.browsing.transfer import Download, Upload
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel, Reply

Kind: TypeAlias = Literal["checkpoint", "model", "quantized"]

_SUFFIXES = {"safetensors": ".safetensors", "ort": ".ckpt"}


class FilesPanel(Panel):
    """Saves, loads, exports, quantises, downloads and uploads. It asks before replacing a file."""

    _esm, _css = (
        script("files/files.js"),
        style("shared/browsing/transfer.css", "shared/browsing/folders.css", "files/files.css"),
    )

    def _prepare(self) -> None:
        self._paths = {
            "checkpoint": "checkpoint.safetensors",
            "model": "trained.onnx",
            "quantized": "quantized.onnx",
        }
        self._quantizing = Quantizing(self._workspace)
        self._format: Format = "safetensors"
        self._asking: Kind | None = None
        self._offered, self._partly = "", False
        if session := self._workspace.session:
            Buffers(session)  # so that "initial" is from before any training
            if isinstance(objective := trainer_of(session).objective, Supplied):
                self._paths["checkpoint"] = str(Path(objective.folder or "", "checkpoint.ckpt"))
                self._format = "ort"
        self._upload, self._download = Upload(), Download()
        self._closing.callback(self._upload.cancel)
        self._closing.callback(self._download.withdraw)

    def _commands(self) -> Commands:
        return {
            **self._upload.commands(),
            **self._quantizing.commands(),
            "fetch": self._download.fetch,
            "list": lambda path: Reply(listing(path)),
            "path": self._set_path,
            "format": self._set_format,
            "write": self._write_unless_there,
            "answer": self._answer,
            "load": self._load,
            "partly": lambda on: setattr(self, "_partly", on),
            "uploaded": self._load_upload,
            "download": self._offer,
            "downloaded": self._withdraw,
        }

    def _version(self) -> object:
        return self._quantizing.is_outdated

    def _describe(self) -> Drafts:
        yield self._content()
        for has_news in self._quantizing.working():
            yield self._content() if has_news else None

    def _content(self) -> Content:
        return {
            "obstacle": self._workspace.obstacle,
            "paths": dict(self._paths),
            "format": self._format,
            "asking": self._asking,
            "partly": self._partly,
            "quantizing": self._quantizing.content(),
        }

    def _set_path(self, kind: Kind, path: str) -> None:
        self._paths[kind], self._asking = path.strip(), None

    def _set_format(self, format: Format) -> None:
        if format not in _SUFFIXES:
            raise unknown_name("format", format, _SUFFIXES)
        if (path := self._paths["checkpoint"]).endswith(old := _SUFFIXES[self._format]):
            self._set_path("checkpoint", path.removesuffix(old) + _SUFFIXES[format])
        self._format = format

    # Writing

    def _write_unless_there(self, kind: Kind) -> str | None:
        path = as_path(self._path_of(kind))
        if path.is_dir():
            raise FileError(f"'{path}' is a folder. Add the name of a file to it.")
        require_replaceable(
            path, KINDS[self._format] if kind == "checkpoint" else file_kinds.Kind.MODEL
        )
        self._asking = kind
        return None if path.exists() else self._answer(replace=True)

    def _answer(self, replace: bool) -> str | None:
        kind, self._asking = self._asking, None
        if not (kind and replace):
            return None
        path = self._path_of(kind)
        what, remark = self._write(kind, path, path)
        if kind == "checkpoint":
            return f"Saved {what} to {path}.{remark}"
        if kind == "model":
            remark = " It scales raw features itself." * bool(self._trainer.schema.scaling)
        return f"Exported {what} to {path}.{remark}"

    def _offer(self, kind: Kind) -> Reply:
        name = Path(self._path_of(kind)).name

        def write(path: Path) -> None:
            what, remark = self._write(kind, path, name)
            self._offered = f"{what} as {path.name}.{remark}"

        return self._download.offer(name, write)

    def _withdraw(self, whole: bool) -> str | None:
        self._download.withdraw()
        return f"Downloaded {self._offered}" if whole else None

    def _write(self, kind: Kind, path: Path | str, echoed: str) -> tuple[str, str]:
        """Returns what it wrote, and a remark on what the format left out."""
        if kind == "quantized":
            self._quantizing.model.save(path)
            self._workspace.echo = f"bench.quantized.save({echoed!r})"
            return f"“{self._quantizing.chosen}”", ""
        session, trainer = self._session, self._trainer
        with trainer.lock:
            state = trainer.state
            what, remark = f"step {session.step_count:,}", ""
            if kind == "model":
                session.export(path)
                line = f"export({echoed!r})"
            else:
                save(trainer, path, self._format)
                is_usual = self._format == default_format(trainer, echoed)
                line = f"save_checkpoint({echoed!r}{f', format={self._format!r}' * (not is_usual)})"
                if self._format == "ort":
                    remark = f" {left_out_by_ort(state)} safetensors keeps everything."
                    what = (
                        what if ort_holds(session.optimizer) else f"only the parameters of {what}"
                    )
        self._workspace.echo = f"bench.session.{line}"
        return what, remark

    # Loading

    def _load_upload(self) -> str:
        self._set_path("checkpoint", str(self._upload.finish()[0]))
        return self._load()

    def _load(self) -> str:
        session, path, self._asking = self._session, self._path_of("checkpoint"), None
        probe, scorer = self._workspace.probe, self._workspace.scorer
        left_out: list[str] = []

        def load() -> None:
            mismatch = session.load_checkpoint(path, strict=not self._partly)
            left_out.extend([*mismatch.missing, *mismatch.misshapen])

        with self._trainer.lock:
            state = self._trainer.state
            before = probe.parameters() if scorer and not state.awaits_parameters else None
            try:
                rescued = Buffers(session).rescuing(load)
            except CheckpointError as error:
                raise CheckpointError(in_the_forms_words(str(error))) from None
            after, step = probe.parameters() if before else None, session.step_count
        self._workspace.echo = (
            f"bench.session.load_checkpoint({path!r}{', strict=False' * self._partly})"
        )
        sentences = [f"Loaded {path}, and now at step {step:,}."]
        if left_out:
            sentences.append(f"It had nothing that fits {quoted(left_out)}.")
        if scorer and before:
            losses = (f"{scorer.score(parameters).loss:#.4g}" for parameters in (before, after))
            sentences.append(f"Loss {' → '.join(losses)}.")
        if rescued:
            sentences.append(f"The parameters from before are in the buffer “{rescued}”.")
        return " ".join(sentences)

    def _path_of(self, kind: Kind) -> str:
        if not self._paths[kind]:
            noun = "smaller model" if kind == "quantized" else kind
            raise ArgumentError(f"The {noun} has no path. Type one into its field.")
        return self._paths[kind]
