from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import workbench as wb
from tests.operators.ort.contrib import (
    Draw,
    Use,
    assert_agrees,
    assert_differentiates,
    contrib,
    contrib_proto,
)
from tests.support import assert_close, ints, node, run_onnxruntime
from workbench.engine import cache
from workbench.errors import FeedError, ModelError

F = np.float32


def tables(draw, pairs):
    angles = 3 * draw.floats(40, pairs)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


def rotary(draw):
    batch, length, heads, size = draw.pick(1, 3), draw.pick(1, 5), draw.pick(1, 3), draw.pick(8, 12)
    width = draw.maybe(4)
    x = draw.pick(draw.floats(batch, length, heads * size), draw.floats(batch, heads, length, size))
    at = draw.pick(ints(7), draw.ints(0, 39, batch, length, dtype=np.int64))
    attributes = {"interleaved": draw.maybe(1), "rotary_embedding_dim": width}
    attributes["num_heads"] = heads if width else draw.maybe(heads)
    return Use(
        "RotaryEmbedding", {"x": x, "at": at, **tables(draw, (width or size) // 2)}, attributes
    )


def grouped_query(draw):
    shared, group, size = draw.pick(1, 2), draw.pick(1, 3), draw.pick(16, 32)
    batch, length, cached = draw.pick((1, 6, 0), (3, 5, 0), (1, 1, 9), (3, 1, 7), (1, 4, 5))
    heads, total, spare = shared * group, cached + length, draw.pick(0, 0, length, length + 3)
    last = draw.ints(0 if batch > 1 else total - 1 - cached // 3, total - 1, batch)
    parts = [draw.floats(batch, length, n * size) for n in (heads, shared, shared)]
    parts = draw.pick(parts, [np.concatenate(parts, 2), None, None])
    inputs = dict(zip("qkv", parts, strict=True))
    has_past = cached + spare or draw.pick(True, False)
    for name in ("past_k", "past_v"):
        inputs[name] = draw.floats(batch, shared, cached + spare, size) if has_past else None
    turns = draw.pick(1, 1, None)
    inputs |= {"last": last, "total": np.int32(total)}
    inputs |= tables(draw, draw.pick(8, size // 2)) if turns else {"cos": None, "sin": None}
    inputs["at"] = turns and draw.maybe(draw.ints(0, 30, batch, length, dtype=np.int64))
    inputs["bias"] = draw.maybe(
        draw.floats(draw.pick(1, batch), draw.pick(1, heads), length, total)
    )
    inputs["sink"] = draw.pick(None, None, draw.floats(heads))
    attributes = {
        "num_heads": heads,
        "kv_num_heads": shared,
        "do_rotary": turns,
        "rotary_interleaved": draw.maybe(1),
        "scale": draw.maybe(0.4),
        "softcap": draw.pick(None, None, 1.5),
        "smooth_softmax": draw.pick(None, None, 1),
        **draw.pick({}, {}, {"local_window_size": draw.pick(1, 3)}, {"causal": 0}),
    }
    constants = ("total",) if spare else draw.pick((), ("total",))
    return Use("GroupQueryAttention", inputs, attributes, (F, F, F), constants)


def padding_masks(draw, batch, queries, keys):
    ends = draw.ints(1, keys, batch)
    raw = draw.ints(0, 1, batch, queries, keys)
    raw[..., 0] = 1  # ONNX Runtime rounds the scores of a row that is all padding
    return None, ends, raw[:, 0], raw


def attention(draw):
    batch, length, heads, size = draw.pick(1, 3), draw.pick(1, 6), draw.pick(1, 3), draw.pick(4, 8)
    cached = draw.pick(0, 0, 4)
    sizes = [heads * size, heads * size, heads * (size if cached else draw.pick(size, 5))]
    keys, causal = cached + length, draw.maybe(1)
    masks = padding_masks(draw, batch, length, keys)
    both_ends = np.concatenate([masks[1], masks[1] // 2 * (not causal)])
    bias = draw.floats(draw.pick(1, batch), draw.pick(1, heads), length, keys)
    inputs = {
        "x": draw.floats(batch, length, 10),
        "weights": draw.floats(10, sum(sizes)) / 3,
        "bias": draw.floats(sum(sizes)),
        "mask": draw.pick(*masks, both_ends),
        "past": draw.floats(2, batch, heads, cached, size) if cached else None,
        "attention_bias": None if cached else draw.maybe(bias),
    }
    attributes = {
        "num_heads": heads,
        "qkv_hidden_sizes": sizes if sizes[2] != sizes[0] else draw.maybe(sizes),
        "unidirectional": causal,
        "scale": draw.maybe(0.7),
        "mask_filter_value": draw.maybe(-3.0),
    }
    return Use("Attention", inputs, attributes, (F, F) if cached else (F,))


def multi_head(draw):
    batch, length, heads, size = draw.pick(1, 3), draw.pick(1, 6), draw.pick(1, 3), draw.pick(4, 8)
    form = draw.pick("self", "cached", "cross", "heads")
    new, cached = length if form in ("self", "cached") else 7, 4 * (form == "cached")
    value_size, keys = size if form in ("cached", "heads") else draw.pick(size, 5), cached + new
    k, v = (
        draw.floats(batch, heads, new, n) if form == "heads" else draw.floats(batch, new, heads * n)
        for n in (size, value_size)
    )
    bias = draw.floats(draw.pick(1, batch), draw.pick(1, heads), length, keys)
    inputs = {"q": draw.floats(batch, length, heads * size), "k": k, "v": v}
    inputs["bias"] = draw.maybe(draw.floats(heads * (2 * size + value_size)))
    inputs["mask"] = draw.pick(*padding_masks(draw, batch, length, keys))
    inputs["attention_bias"] = draw.maybe(bias)
    for name in ("past_k", "past_v"):
        inputs[name] = draw.floats(batch, heads, cached, size) if cached else None
    attributes = {"num_heads": heads, "scale": draw.maybe(0.7)}
    attributes["mask_filter_value"] = draw.maybe(-3.0)
    attributes["unidirectional"] = draw.maybe(1) if new == length else None
    return Use("MultiHeadAttention", inputs, attributes, (F, F, F) if cached else (F,))


def skip_normalization(draw, operator="SkipLayerNormalization"):
    width = draw.pick(5, 32)
    shape = draw.pick((3, 4, width), (1, 1, width), (6, width))
    skips = [shape, (1, *shape[1:]), shape[1:]] if len(shape) == 3 else [shape]
    inputs = {"x": draw.floats(*shape), "skip": draw.floats(*draw.pick(*skips))}
    inputs["gamma"] = draw.floats(width)
    for name in ("bias",) if "Simplified" in operator else ("beta", "bias"):
        inputs[name] = draw.maybe(draw.floats(width))
    outputs = draw.pick((F,), (F, None, None, F))
    return Use(operator, inputs, {"epsilon": draw.maybe(0.1)}, outputs)


def skip_simplified_normalization(draw):
    return skip_normalization(draw, "SkipSimplifiedLayerNormalization")


def embedding(draw):
    shape, width, segments = (draw.pick(1, 3), draw.pick(1, 6)), draw.pick(5, 32), draw.maybe(1)
    inputs = {
        "ids": draw.ints(0, 19, *shape),
        "segment_ids": segments and draw.ints(0, 1, *shape),
        "words": draw.floats(20, width),
        "places": draw.floats(9, width),
        "segments": segments and draw.floats(2, width),
        "gamma": draw.floats(width),
        "beta": draw.floats(width),
        "mask": draw.maybe(draw.ints(0, 1, *shape)),
        "at": draw.maybe(draw.ints(0, 8, draw.pick(1, shape[0]), shape[1])),
    }
    outputs = draw.pick((F, np.int32), (F, np.int32, F))
    return Use("EmbedLayerNormalization", inputs, {"epsilon": draw.maybe(0.1)}, outputs)


def gelu(draw):
    x, bias = 2 * draw.floats(3, 4, 7), draw.floats(7)
    return draw.pick(
        Use("Gelu", {"x": x}),
        Use("BiasGelu", {"x": x, "bias": bias}),
        Use("FastGelu", {"x": x, "bias": draw.maybe(bias)}),
        Use("QuickGelu", {"x": x}, {"alpha": draw.maybe(1.0)}),
    )


SEEDS = {
    grouped_query: 40,
    attention: 20,
    multi_head: 20,
    rotary: 10,
    embedding: 8,
    skip_normalization: 6,
    skip_simplified_normalization: 6,
    gelu: 10,
}


def each(share):
    rows = [(make, seed) for make, count in SEEDS.items() for seed in range(int(share * count))]
    return pytest.mark.parametrize(("make", "seed"), rows)


@each(1)
def test_results_are_onnxruntimes(make, seed):
    assert_agrees(make(Draw(seed)))


@each(0.4)
def test_gradients_match_finite_differences(make, seed):
    assert_differentiates(make(Draw(seed)))


@each(0.2)
def test_float16_stays_float16(make, seed):
    use = make(Draw(seed))
    expected = {name: y.astype("e") if y.dtype == F else y for name, y in use.run().items()}
    assert_close(use.run(np.float16), expected, 1e-2)


def first(make, wanted):
    return next(use for seed in range(999) if wanted(use := make(Draw(seed))))


@pytest.mark.parametrize("stage", [1, 2])
def test_grouped_query_attention_shows_its_scores(stage):
    use = first(grouped_query, lambda use: use.inputs["q"].shape[:2] == (3, 1))
    use.inputs["last"][:] = use.inputs["total"] - 1  # ONNX Runtime leaves padding unspecified
    attributes = {**use.attributes, "qk_output": stage, "local_window_size": None}
    assert_agrees(replace(use, attributes=attributes, outputs=(F, F, F, F)))


def test_multi_head_attention_shows_its_scores():
    use = first(multi_head, lambda use: len(use.outputs) == 3 and use.inputs["mask"] is not None)
    assert_agrees(replace(use, outputs=(F, F, F, F)))


def test_what_onnxruntime_runs_only_on_a_gpu_equals_a_form_that_it_runs_anywhere():
    draw = Draw(0)
    qkv, lengths = draw.floats(2, 5, 3, 3, 4), np.int32([5, 3])
    q, k, v = (qkv[:, :, :, part].reshape(2, 5, 12) for part in range(3))

    def use(q, k=None, v=None, mask=lengths):
        inputs = {"q": q, "k": k, "v": v, "bias": None, "mask": mask}
        return Use("MultiHeadAttention", inputs, {"num_heads": 3})

    expected = use(q, k, v).expected()
    assert_agrees(use(qkv), expected)
    assert_agrees(use(q, qkv[:, :, :, 1:]), expected)
    assert_agrees(use(q, k, v, np.int32([5, 3, 0, 5, 8, 0, 5, 8])), expected)

    cached = first(
        attention, lambda use: use.inputs["past"] is not None and use.inputs["x"].shape[1] > 1
    )
    square = draw.ints(0, 1, len(cached.inputs["x"]), 1, 12, 12) | np.eye(12, dtype=np.int32)
    cached.inputs["mask"] = square[:, 0, 4:10, :10]
    assert_agrees(replace(cached, inputs={**cached.inputs, "mask": square}), cached.expected())


@pytest.mark.parametrize("width", [None, 4])
def test_attention_turns_queries_and_keys_as_rotary_embedding_does(width):
    draw, pairs = Draw(0), (width or 8) // 2
    x, past = draw.floats(2, 5, 48), draw.floats(2, 2, 2, 3, 8)
    angles = np.arange(8)[:, None] / 10000 ** (np.arange(pairs) / pairs)
    feeds = {"x": x, "past_k": past[0], "past_v": past[1], "at": ints(3)}
    feeds |= {"cos": np.cos(angles).astype(F), "sin": np.sin(angles).astype(F)}
    turning = {"num_heads": 2, "rotary_embedding_dim": 2 * pairs}
    operands = ["rq", "rk", "v", "", "", "", "past_k", "past_v"]
    nodes = [
        node("Split", ["x"], ["q", "k", "v"], axis=2, num_outputs=3),
        *(contrib("RotaryEmbedding", [n, "at", "cos", "sin"], [f"r{n}"], **turning) for n in "qk"),
        contrib("MultiHeadAttention", operands, ["y0", "pk", "pv"], num_heads=2),
    ]
    inputs = {"x": x, "weights": np.eye(48, dtype=F), "bias": None, "mask": None, "past": past}
    use = Use("Attention", inputs, {"num_heads": 2, "do_rotary": 1, "rotary_embedding_dim": width})
    assert_agrees(use, run_onnxruntime(contrib_proto(nodes, feeds, ["y0"]), feeds))


@pytest.fixture
def traces(monkeypatch):
    """Grows by one with each trace."""
    made, compile_ = [], cache.compile_call
    monkeypatch.setattr(cache, "compile_call", lambda *given: made.append(1) or compile_(*given))
    return made


def decoder_feeds(layers, batch, length, cached, spare=0):
    draw, total = Draw(cached), cached + length
    feeds = {"x0": draw.floats(batch, length, 64), "mask": np.ones((batch, total), F)}
    feeds["last"] = np.int32([total - 1, *draw.ints(0, total - 1, batch - 1)])
    feeds["fed_total"] = np.array(total, np.int32)
    for name in (f"{kind}{layer}" for layer in range(layers) for kind in "kv"):
        feeds[name] = draw.floats(batch, 1, cached + spare, 16)
    return feeds


def decoder(layers, total):
    """As GenAI's builder writes it, if `total` is the one from the mask's shape."""
    nodes = [
        node("Shape", ["mask"], ["shape"]),
        node("Gather", ["shape", "one"], ["columns"]),
        node("Cast", ["columns"], ["total"], to=6),
    ]
    for i in range(layers):
        inputs = [f"x{i}", "", "", f"k{i}", f"v{i}", "last", total, "cos", "sin"]
        outputs, heads = [f"y{i}", f"pk{i}", f"pv{i}"], {"num_heads": 2, "kv_num_heads": 1}
        nodes.append(contrib("GroupQueryAttention", inputs, outputs, do_rotary=1, **heads))
        nodes.append(node("Concat", [f"y{i}", f"y{i}"], [f"x{i + 1}"], axis=2))
    outputs = [f"y{layers - 1}", *(f"p{kind}{i}" for i in range(layers) for kind in "kv")]
    constants = {"one": np.int64(1), **tables(Draw(0), 8)}
    proto = contrib_proto(nodes, decoder_feeds(layers, 2, 2, 2), outputs, constants)
    axes = {"x": ["batch", "length"], "m": ["batch", "total"], "l": ["batch"], "f": []}
    for value in proto.graph.input:
        names = axes.get(value.name[0], ["batch", None, "past"])
        for dim, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
            if name:
                dim.dim_param = name
    return proto


@pytest.mark.parametrize(
    ("total", "sizes"),
    [
        ("total", [(2, 1, 5), (3, 1, 3), (2, 1, 16), (5, 1, 33)]),
        ("total", [(1, 1, 5), (1, 1, 6), (1, 1, 16), (1, 1, 33)]),
        ("fed_total", [(2, 1, 5), (3, 1, 3), (2, 1, 16), (5, 1, 33)]),
        ("total", [(2, 3, 0), (3, 9, 0), (4, 16, 0), (2, 33, 0)]),
        ("total", [(1, 3, 4), (1, 9, 2), (1, 16, 16)]),
        ("total", [(2, 1, 4, 30), (3, 1, 5, 29), (2, 1, 16, 4)]),
    ],
    ids=["batches", "one sequence", "fed total", "prompts", "later prompts", "fixed cache"],
)
def test_one_executable_decodes_at_all_sizes(total, sizes, traces):
    model = wb.load(proto := decoder(2, total))
    for size in sizes:
        feeds = decoder_feeds(2, *size)
        assert_close(model.run(feeds), run_onnxruntime(proto, feeds))
    assert len(traces) == 1
    assert not model.profile(feeds).numpy_steps


@pytest.mark.parametrize("sizes", [[(2, 1, 4, 30), (3, 1, 5, 29), (2, 1, 16, 1)], [(2, 3, 0, 9)]])
def test_a_fed_total_leaves_a_cache_at_the_length_that_the_file_declares(sizes, traces):
    proto = decoder(2, "fed_total")
    for value in proto.graph.output[1:]:
        value.CopyFrom(helper.make_tensor_value_info(value.name, 1, ["batch", 1, "past", 16]))
    model = wb.load(proto)
    for size in sizes:
        feeds = decoder_feeds(2, *size)
        assert_close(model.run(feeds), run_onnxruntime(proto, feeds))
    assert len(traces) == 1
    with pytest.raises(FeedError, match="must fit into the cache"):
        model.run(feeds | {"fed_total": np.int32(18)})


def test_layers_share_their_masks_and_angles():
    def steps(layers):
        rows = wb.load(decoder(layers, "total")).profile(decoder_feeds(layers, 1, 1, 9)).rows
        return [row for row in rows if "Concat" not in row.node and row.node != "results"]

    # One to turn queries and keys, two for each cache, and two to attend.
    assert len(steps(3)) - len(steps(2)) == 7


def test_one_executable_encodes_at_all_sizes(traces):
    draw = Draw(0)
    constants = {"words": draw.floats(20, 8), "places": draw.floats(40, 8), "ones": np.ones(8, F)}
    constants |= {"weights": draw.floats(8, 24) / 3, "bias": draw.floats(24)}
    embedded = ["ids", "", "words", "places", "", "ones", "ones", "mask"]
    nodes = [
        contrib("EmbedLayerNormalization", embedded, ["x", "lengths"]),
        contrib("Attention", ["x", "weights", "bias", "lengths"], ["a"], num_heads=2),
        contrib("SkipLayerNormalization", ["a", "x", "ones"], ["b"]),
        contrib("MultiHeadAttention", [*"bbx", "", "mask"], ["y"], num_heads=2, unidirectional=1),
    ]

    def feeds(batch, length):
        mask = np.arange(length) < draw.ints(1, length, batch, 1)
        return {"ids": draw.ints(0, 19, batch, length), "mask": mask.astype(np.int32)}

    model = wb.load(proto := contrib_proto(nodes, feeds(2, 2), ["y"], constants, free=2))
    for given in (feeds(2, 5), feeds(3, 8), feeds(4, 4), feeds(8, 33)):
        assert_close(model.run(given), run_onnxruntime(proto, given))
    assert len(traces) == 1
    assert sum(row.step == "attention" for row in model.profile(given).rows) == 2


@pytest.mark.parametrize(
    ("total", "change", "message"),
    [
        ("total", {"last": np.int32([3, 6])}, "seqlens_k 6 .* outside the range 0 to 5"),
        ("fed_total", {"fed_total": np.int32(4)}, "the cache's length plus that of the query"),
    ],
)
def test_lengths_that_do_not_fit_the_cache_are_refused(total, change, message):
    with pytest.raises(FeedError, match=message):
        wb.load(decoder(1, total)).run(decoder_feeds(1, 2, 1, 5) | change)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (grouped_query, "k_quant_type", "PER_TENSOR"),
        (grouped_query, "sliding_window_cache", 1),
        (grouped_query, "local_window_size", 0),
        (attention, "past_present_share_buffer", 1),
        (rotary, "scale", 2.0),
        (rotary, "is_packed_batching", 1),
    ],
)
def test_an_attribute_that_is_not_implemented_is_refused(make, name, value):
    use = make(Draw(0))
    with pytest.raises(ModelError, match=f"not supported: {name}={value!r}"):
        replace(use, attributes={**use.attributes, name: value}).run()


def test_an_input_that_is_not_implemented_is_refused():
    use = multi_head(Draw(0))
    with pytest.raises(ModelError, match="not supported: the input past_sequence_length"):
        replace(use, inputs={**use.inputs, "cached": np.int32([2])}).run()
