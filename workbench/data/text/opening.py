"""Reads a tokenizer, with what the files beside it say: from a folder, or from the Hub."""

import json
import os
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

from workbench.data.text.tokenizer import Chat, Tokenizer
from workbench.errors import ArgumentError, FileError
from workbench.files import PathLike, read_bytes
from workbench.graph.io.hub import HubFile, is_on_hub

TokenizerSource: TypeAlias = PathLike | Any
"""A name on the Hub, a path, or a `tokenizers.Tokenizer`."""

_DEFINITION = "tokenizer.json"
_ON_THE_HUB = re.compile(r"\w[\w.-]*/\w[\w.@-]*")
_USUAL_ENDS = "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"
_UNLIMITED = 10**9  # transformers writes 1e30 for no limit
_QUESTION, _ANSWER = "\ue000question\ue000", "\ue000answer\ue000"


def open_tokenizer(source: TokenizerSource) -> Tokenizer:
    if isinstance(source, Tokenizer):
        return source
    if hasattr(source, "to_str"):
        return _described(source.to_str(), lambda _: None)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(
            "tokenizer must be a name on the Hub, the path of a tokenizer.json, or a "
            f"tokenizers.Tokenizer, not a {type(source).__name__}."
        )
    name = os.fspath(source)
    is_local = Path(name).expanduser().exists() or name.endswith(".json")
    if is_on_hub(name) or (not is_local and _ON_THE_HUB.fullmatch(name)):
        address = f"hf://{name.removeprefix('hf://').rstrip('/')}"
        file = HubFile(address if name.endswith(".json") else f"{address}/{_DEFINITION}")
        return _described(_text(file.path), file.beside)
    path = Path(name).expanduser()
    path = path / _DEFINITION if path.is_dir() else path
    return _described(_text(path), lambda x: y if (y := path.with_name(x)).is_file() else None)


def tokenizer_near(model: str) -> str | None:
    """That of a model's repository on the Hub, or the file beside it or beside its onnx folder."""
    if found := re.fullmatch(r"hf://([^/]+/[^/]+)/[^@]+(@.+)?", model):
        return found[1] + (found[2] or "")
    folder = Path(model).expanduser().parent
    folders = [folder, *[folder.absolute().parent] * (folder.absolute().name == "onnx")]
    return next((str(x / _DEFINITION) for x in folders if (x / _DEFINITION).is_file()), None)


def _text(path: Path) -> str:
    return read_bytes(path).decode("utf-8-sig", "replace")


def _described(definition: str, beside: Callable[[str], Path | None]) -> Tokenizer:
    compiled, settings = Tokenizer(definition).compiled, {}
    if path := beside("tokenizer_config.json"):
        try:
            settings = dict(json.loads(_text(path)))
        except (TypeError, ValueError) as error:
            raise FileError(f"'{path}' is no JSON object: {error}.") from None
        if "chat_template" not in settings and (template := beside("chat_template.jinja")):
            settings["chat_template"] = _text(template)
    tokens = {
        name: x.get("content") if isinstance(x, dict) else x
        for name, x in settings.items()
        if name.endswith("_token")
    }
    ends = (x for x in (tokens.get("eos_token"), *_USUAL_ENDS) if isinstance(x, str))
    end = next((x for x in ends if compiled.token_to_id(x) is not None), None)
    longest = settings.get("model_max_length")
    longest = longest if isinstance(longest, int) and 0 < longest < _UNLIMITED else None
    return Tokenizer(definition, end, _chat(settings.get("chat_template"), tokens, end), longest)


def _chat(template: Any, tokens: dict[str, Any], end: str | None) -> Chat | None:
    """The template is filled in once, so that no stored file holds code."""
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    if isinstance(template, list):  # several, by name
        template = next((x.get("template") for x in template if x.get("name") == "default"), None)
    if not isinstance(template, str):
        return None
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    messages = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}]
    known = {**tokens, "strftime_now": datetime.now().strftime}
    try:
        # A tag of transformers' own marks the answer, and adds no text.
        form = environment.from_string(re.sub(r"{%-? *(end)?generation *-?%}", "", template))
        asking = form.render(messages=messages[:1], add_generation_prompt=True, **known)
        before, between = asking.split(_QUESTION)
        _, after = form.render(messages=messages, **known).split(_ANSWER)
    except (TemplateError, TypeError, ValueError) as error:
        raise FileError(
            f"The tokenizer's chat template cannot be filled in ({error}). To do without it, pass "
            "a copy of tokenizer.json that has no tokenizer_config.json beside it."
        ) from None
    return Chat(before, between, after.rstrip() or end or "")
