"""A small tokenizer, encoder and decoder, laid out as exporters do."""

import json
import re

import numpy as np
import onnx.parser
from onnx import numpy_helper

from tests.support import floats

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "</s>", "<user>", "<bot>"]
WORDS = [
    "a",
    "the",
    "film",
    "plot",
    "was",
    "is",
    "good",
    "great",
    "bad",
    "awful",
    "not",
    "very",
    "##s",
    "##ly",
    "anna",
    "oslo",
    "in",
    "lives",
    "?",
    "yes",
    "no",
]
VOCABULARY = {token: number for number, token in enumerate([*SPECIAL, *WORDS])}
POSITIONS, WIDTH, _TOKENS = 24, 16, len(VOCABULARY)
REVIEWS = [
    (f"{start} {verb} {'very ' * (len(start) % 3)}{word}", 5 if word in ("good", "great") else 1)
    for start in ("a film", "the plot", "the films", "a plot")
    for verb in ("was", "is")
    for word in ("good", "great", "bad", "awful")
]
TAGGED = [
    (words.split(), tags.split())
    for words, tags in [
        ("anna lives in oslo", "name O O place"),
        ("films in oslo", "O O place"),
        ("anna", "name"),
    ]
]
CHAT = (
    "{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }} {{ m.content }} "
    "{{ eos_token }}\n{% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"
)


def write_tokenizer(folder, *, framed=True, words=VOCABULARY, **settings):
    """`framed` puts [CLS] and [SEP] around a text. Like many published ones, it pads to 12."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    frame = {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    padding = {"strategy": {"Fixed": 12}, "direction": "Right", "pad_token": "[PAD]"}
    definition = {
        "version": "1.0",
        "padding": padding | {"pad_id": 0, "pad_type_id": 0},
        "added_tokens": [
            {"id": i, "content": x, "special": True, **flags} for i, x in enumerate(SPECIAL)
        ],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": frame if framed else None,
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": model | {"max_input_chars_per_word": 100, "vocab": words},
    }
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def ids(text):
    return [VOCABULARY[token] for token in text.split()]


def _with_weights(text, **shapes):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> {text}')
    for seed, (name, shape) in enumerate(shapes.items()):
        proto.graph.initializer.append(
            numpy_helper.from_array(floats(*shape, seed=seed) / np.float32(3), name)
        )
    return proto


def encoder(length="tokens"):
    feeds = ", ".join(
        f"int64[batch, {length}] {x}" for x in ("input_ids", "attention_mask", "token_type_ids")
    )
    return _with_weights(
        f"""encoder ({feeds}) => (float[batch, {length}, {WIDTH}] hidden)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[2] middle = {{1, 2}}> {{
            shape = Shape(input_ids)
            length = Gather(shape, one)
            places = Range(zero, length, one)
            a = Gather(words, input_ids)
            b = Gather(kinds, token_type_ids)  c = Gather(order, places)
            x = Sum(a, b, c)  q = MatMul(x, query)
            real = Cast<to = 9>(attention_mask)  wide = Unsqueeze(real, middle)
            mixed = Attention<q_num_heads = 2, kv_num_heads = 2>(q, x, x, wide)
            sum = Add(x, mixed)  hidden = Tanh(sum)
        }}""",
        words=(len(VOCABULARY), WIDTH),
        kinds=(2, WIDTH),
        order=(POSITIONS, WIDTH),
        query=(WIDTH, WIDTH),
    )


def decoder(*, cache=True, positions=POSITIONS, vocabulary=_TOKENS):
    halves = [f"float[batch, 2, {{}}, {WIDTH // 2}] {{}}.0.{part}" for part in ("key", "value")]
    past = "".join(f", {x.format('past', 'past_key_values')}" for x in halves) * cache
    present = "".join(f", {x.format('total', 'present')}" for x in halves) * cache
    made, read = (f"{x}.0.key, {x}.0.value" for x in ("present", "past_key_values"))
    heads = "q_num_heads = 2, kv_num_heads = 2, is_causal = 1"
    attention = f"mixed{f', {made}' * cache} = Attention<{heads}>(q, x, x{f', , {read}' * cache})"
    text = f"""decoder (int64[batch, tokens] input_ids, int64[batch, tokens] position_ids{past})
        => (float[batch, tokens, {vocabulary}] logits{present}) {{
            a = Gather(words, input_ids)  b = Gather(order, position_ids)  x = Add(a, b)
            q = MatMul(x, query)  {attention}
            sum = Add(x, mixed)  hidden = Tanh(sum)  logits = MatMul(hidden, scores)
        }}"""
    return _with_weights(
        re.sub(r"(\w+\.0\.\w+)", r'"\1"', text),
        words=(vocabulary, WIDTH),
        order=(positions, WIDTH),
        query=(WIDTH, WIDTH),
        scores=(WIDTH, vocabulary),
    )
