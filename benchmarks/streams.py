"""Streams of calls whose sizes vary, as people use published models.

Every engine's process imports this, so it needs only NumPy.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Literal, Self

import numpy as np

from benchmarks.engines import Feeds

CLASSES, PADDING_LABEL = 3, -100
LORA_RANK, LORA_TARGETS = 8, ("q_proj", "v_proj")
FINE_TUNING_RATE = 1e-4

Run = Callable[[Feeds], dict[str, np.ndarray]]
"""Gives a model's outputs by name. A training step's only one is its loss."""

_WARM_UP_DECODINGS = (7, 3), (11, 3)  # a prompt's length, and the tokens after it
_LAYERS, _CACHE_HEADS, _HEAD_WIDTH = 30, 3, 64  # SmolLM2-135M's
# "Here is a Python function that returns the largest number in a list:", and an empty line. In the
# answer, each token leads the next best by 0.2, so float16's rounding cannot change the choice.
_PROMPT = 4590, 314, 253, 5905, 1517, 338, 6765, 260, 3995, 1230, 281, 253, 1398, 42, 198, 198


@dataclass(frozen=True)
class Stream:
    """`feeds` makes those of one call, from a size in `sizes`. A decoder's is its prompt's."""

    name: str
    task: Literal["infer", "decode", "generate", "new head", "LoRA"]
    file: str
    """Its name in `benchmarks.published.FILES`."""
    feeds: Callable[[np.random.Generator, int], Feeds]
    sizes: range
    calls: int
    tolerance: float | None = None
    """For a model that magnifies rounding beyond the usual one."""
    seed: int = 0
    model: Path | None = None
    source: Path | None = None
    """The folder from which PyTorch takes the same weights."""

    @property
    def trains(self) -> bool:
        return self.task in ("new head", "LoRA")

    def shortened(self, share: float) -> Self:
        return replace(self, calls=ceil(share * self.calls))

    def play(self, run: Run, *, warm_up: bool) -> Iterator[np.ndarray]:
        """The first output of each call. If sizes vary, none of the warm-up comes again."""
        random = np.random.default_rng([self.seed, warm_up])
        if self.task in ("decode", "generate"):
            counted = [(int(random.choice(self.sizes)), self.calls)]
            for prompt, tokens in _WARM_UP_DECODINGS if warm_up else counted:
                feeds = self.feeds(random, prompt)
                yield from _decode(run, feeds, random, tokens, greedy=self.task == "generate")
            return
        early = self.sizes[len(self.sizes) // 3], self.sizes[2 * len(self.sizes) // 3]
        others = [size for size in self.sizes if size not in early]
        later = random.choice(others or self.sizes, self.calls)
        for size in early if warm_up else later.tolist():
            yield next(iter(run(self.feeds(random, size)).values()))


def _decode(
    run: Run, feeds: Feeds, random: np.random.Generator, tokens: int, *, greedy: bool
) -> Iterator[np.ndarray]:
    """Unless `greedy`, the tokens are given: a near tie could send two engines different ways."""
    takes_positions = "position_ids" in feeds
    for _ in range(1 + tokens):
        outputs = run(feeds)
        yield (logits := outputs.pop("logits")[:, -1])
        past = feeds["attention_mask"].shape[1]
        feeds = {name.replace("present", "past_key_values"): x for name, x in outputs.items()} | {
            "input_ids": logits.argmax(-1, keepdims=True) if greedy else _tokens(random, 1, 1),
            "attention_mask": np.ones((1, past + 1), np.int64),
        }
        if takes_positions:
            feeds["position_ids"] = np.array([[past]])


def fresh_weight(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """The same in every process."""
    return np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.02, shape).astype("f4")


def _tokens(random: np.random.Generator, batch: int, length: int) -> np.ndarray:
    return random.integers(1000, 30_000, (batch, length))


def _padded(random: np.random.Generator, batch: int, longest: int) -> Feeds:
    lengths = [longest, *random.integers(longest // 2, longest + 1, batch - 1)]
    mask = np.greater.outer(lengths, np.arange(longest)).astype(np.int64)
    return {"input_ids": _tokens(random, batch, longest) * mask, "attention_mask": mask}


def _sentences(random: np.random.Generator, length: int, batch: int = 1) -> Feeds:
    return _padded(random, batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def _labelled_sentences(random: np.random.Generator, length: int) -> Feeds:
    return _sentences(random, length, 16) | {"labels": random.integers(CLASSES, size=16)}


def _prompts(random: np.random.Generator, length: int, batch: int = 1) -> Feeds:
    names = [f"past_key_values.{i}.{part}" for i in range(_LAYERS) for part in ("key", "value")]
    return {
        **_padded(random, batch, length),
        "position_ids": np.tile(np.arange(length), (batch, 1)),
        **dict.fromkeys(names, np.zeros((batch, _CACHE_HEADS, 0, _HEAD_WIDTH), np.float32)),
    }


def _genai_prompts(random: np.random.Generator, length: int) -> Feeds:
    return {name: x for name, x in _prompts(random, length).items() if name != "position_ids"}


def _request(random: np.random.Generator, length: int) -> Feeds:
    return _prompts(random, length) | {"input_ids": np.array([_PROMPT[:length]])}


def _labelled_texts(random: np.random.Generator, length: int) -> Feeds:
    feeds = _prompts(random, length, 2)
    tokens = np.where(feeds["attention_mask"], feeds["input_ids"], PADDING_LABEL)
    following = np.pad(tokens[:, 1:], [(0, 0), (0, 1)], constant_values=PADDING_LABEL)
    return feeds | {"labels": following}


def _phonemes(random: np.random.Generator, length: int) -> Feeds:
    return {
        "input": random.integers(1, 130, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),  # noise, slowness, and the durations' noise
    }


def _letters(random: np.random.Generator, length: int) -> Feeds:
    return {"input_1": random.integers(1, 43, (1, length)).astype(np.float32)}


def _text_line(random: np.random.Generator, width: int) -> Feeds:
    return {"x": random.uniform(-1, 1, (1, 3, 48, width)).astype(np.float32)}


def image(random: np.random.Generator, side: int) -> Feeds:
    return {"input": random.standard_normal((1, 3, side, side), np.float32)}


STREAMS = [
    Stream("MiniLM", "infer", "minilm", _sentences, range(4, 129), 200),
    Stream("SmolLM2", "decode", "smollm2", _prompts, range(16, 17), 128),
    # ONNX Runtime's own waveform moves by 7e-4 if the weights change in their last bit.
    Stream("Piper", "infer", "piper", _phonemes, range(30, 121), 40, tolerance=2e-3),
    Stream("Nakdimon", "infer", "recurrent", _letters, range(20, 201), 60),
    Stream("RapidOCR", "infer", "convolutional", _text_line, range(100, 801), 100),
    Stream("MiniLM, new head", "new head", "minilm", _labelled_sentences, range(12, 65), 24),
    Stream("SmolLM2, LoRA", "LoRA", "smollm2", _labelled_texts, range(24, 97), 16),
]

_SENTENCES = _sentences, range(4, 129), 200
_IMAGES = image, range(224, 225), 100
_SIXTEEN = range(16, 17)
# Where activations are rounded, a change in a last bit moves some by a whole step, and later layers
# spread that. So tolerances are of the whole stream's relative RMS difference: one to 2.5 times
# that between ONNX Runtime and OpenVINO: 0.11, 0.06 and 0.013 for the texts, and 0.011 for ResNet.
DEPLOYED = [
    Stream("MiniLM int8", "infer", "minilm_int8", *_SENTENCES, tolerance=0.14),
    Stream("MiniLM float16", "infer", "minilm_fp16", *_SENTENCES, tolerance=2e-3),
    Stream("MiniLM 4 bits", "infer", "minilm_q4", *_SENTENCES),
    Stream("MiniLM fused", "infer", "minilm_fused", *_SENTENCES),
    Stream("SmolLM2 int8", "decode", "smollm2_int8", _prompts, _SIXTEEN, 128, tolerance=0.09),
    Stream("SmolLM2 int4", "decode", "smollm2_int4", _genai_prompts, _SIXTEEN, 128, tolerance=0.03),
    Stream("SmolLM2 float16", "generate", "smollm2_fp16", _request, _SIXTEEN, 48, tolerance=2e-3),
    Stream("ResNet-18 float16", "infer", "resnet_fp16", *_IMAGES, tolerance=1e-3),
    Stream("ResNet-18 QDQ", "infer", "resnet_qdq", *_IMAGES, tolerance=0.025),
    Stream("ResNet-18 QOperator", "infer", "resnet_qop", *_IMAGES, tolerance=0.025),
]
