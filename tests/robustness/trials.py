"""Each trial damages something valid, and uses it. Only a result or a refusal may come of that.

A kernel that read outside its buffer would give another result than NumPy, or one where NumPy
refuses. So every use runs on both engines.
"""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from tests.engine.test_graphs import NESTED, parsed
from tests.operators.cases import CASES
from tests.robustness.mutations import (
    mutated_bytes,
    mutated_feed,
    mutated_model,
    mutated_text,
)
from tests.support import floats, ints, small_batch, small_classifier
from workbench import nn
from workbench.compat import nntrainer, vespa

RANDOM_OPERATORS = (b"Random", b"Bernoulli", b"Multinomial", b"Dropout")


def outcome(use, *arguments):
    try:
        return use(*arguments)
    except wb.WorkbenchError as refusal:
        return refusal


def assert_engines_agree(source, use):
    """`use` takes the model, and returns a dict of results."""
    found, expected = (
        outcome(lambda engine: use(wb.load(source, engine=engine)), engine)
        for engine in ("auto", "reference")
    )
    refusals = [x for x in (found, expected) if isinstance(x, wb.WorkbenchError)]
    if refusals:
        # The engines need different amounts of memory.
        assert len(refusals) == 2 or "memory" in str(refusals[0]), f"one engine: {refusals[0]}"
        return None
    content = source if isinstance(source, bytes) else source.SerializeToString()
    if not any(name in content for name in RANDOM_OPERATORS):
        assert found.keys() == expected.keys()
        for name in expected:
            _assert_alike(found[name], expected[name])
    return expected


def _assert_alike(found, expected):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            _assert_alike(*pair)
    elif isinstance(expected, np.ndarray):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind != "f":
            assert found.tobytes() == expected.tobytes() or (found == expected).all()
        elif np.isfinite(expected).all():  # NaN spreads as the order of the arithmetic has it
            tolerance = 1e-2 * float(np.abs(expected).max(initial=1))
            np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=tolerance)


def run_and_differentiate(source, feeds):
    results = assert_engines_agree(source, lambda model: model.run(feeds))
    arrays = {name: y for name, y in (results or {}).items() if isinstance(y, np.ndarray)}
    if seeds := {name: floats(*y.shape) for name, y in arrays.items() if y.dtype == np.float32}:
        assert_engines_agree(source, lambda model: model.gradients(feeds, seeds))


def train(feeds, model):
    session = wb.TrainingSession(model, optimizer=wb.SGD(lr=0.1))
    before = session.get_contiguous_parameters()
    try:
        loss = session.step(feeds)
    except wb.WorkbenchError:
        assert session.get_contiguous_parameters().tobytes() == before.tobytes()
        raise
    return {"loss": np.array(loss), "parameters": session.get_contiguous_parameters()}


@cache
def networks():
    """Classifiers, each with a batch."""
    dense = [nn.Dense(9), nn.BatchNorm(), nn.Tanh()]
    images = [nn.Conv2d(3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.AvgPool2d(2)]
    tokens = [nn.Embedding(7, 4), nn.LayerNorm(), nn.GRU(4)]
    found = []
    for layers, x in [
        (dense, floats(4, 6)),
        (images, floats(4, 2, 6, 6)),
        (tokens, ints(*range(12)).reshape(4, 3) % 7),
    ]:
        model = nn.sequential(x.shape[1:], [*layers, nn.Flatten(), nn.Dense(3)])
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.onnx"))
            found.append((onnx.load(path), {"input": x, "labels": ints(0, 2, 1, 2)}))
    return found


@cache
def graphs():
    return [(parsed(text), feeds) for text, feeds in NESTED.values()]


def operators(random):
    run_and_differentiate(*mutated_model(*random.choice(CASES).build(), random))


def subgraphs_and_functions(random):
    proto, feeds = mutated_model(*random.choice(graphs()), random)
    if not may_never_end(proto, feeds):
        run_and_differentiate(proto, feeds)


def may_never_end(proto, feeds):
    """A Loop is free to, unless it is fed a small count."""
    loops = [node for node in proto.graph.node if node.op_type == "Loop"]
    counts = [feeds.get(node.input[0], np.inf) if node.input else np.inf for node in loops]
    return any(count is None or np.any(count > 1000) for count in counts)


def training(random):
    proto, feeds = mutated_model(*random.choice(networks()), random)
    outcome(lambda: repr(wb.load(proto).summary()))
    assert_engines_agree(proto, partial(train, feeds))


def model_bytes(random):
    proto, feeds = random.choice([*networks(), graphs()[-1], random.choice(CASES).build()])
    content = mutated_bytes(proto.SerializeToString(), random)
    outcome(lambda: repr(wb.load(content).summary()))
    run_and_differentiate(content, {name: x for name, x in feeds.items() if name != "labels"})


def feeds(random):
    proto, batch = random.choice(networks())
    name = random.choice(list(batch))
    batch = {**batch, name: mutated_feed(batch[name], random)}
    run_and_differentiate(proto, {"input": batch["input"]})
    assert_engines_agree(proto, partial(train, batch))


LAYERS = [
    ("fully_connected", "unit=2", "4:1:1:3"),
    ("conv2d", "filters=2 kernel_size=2,3 stride=1,2 padding=1,0", "2:3:4:5"),
    ("embedding", "in_dim=4 out_dim=3", "2:1:1:6"),
    ("batch_normalization", "epsilon=0.001", "2:3:1:2"),
    ("lstm", "unit=3 return_sequences=true", "2:1:2:3"),
    ("multi_head_attention", "num_heads=2", "3:4,5:6,5:2"),
    ("upsample2d", "upsample=bilinear kernel_size=2,2", "1:2:2:3"),
]


def golden_files(random):
    layer, properties, shapes = random.choice(LAYERS)
    content = _golden_file(layer, properties, shapes)
    match random.randrange(4):
        case 0:
            properties = mutated_text(properties, random)
        case 1:
            shapes = mutated_text(shapes, random)
        case _:
            content = mutated_bytes(content, random)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "layer.nnlayergolden")).write_bytes(content)
        repr(outcome(nntrainer.check_golden, path, layer, properties.split(), shapes))


@cache
def _golden_file(layer, properties, shapes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "layer.nnlayergolden")
        nntrainer.write_golden(path, layer, properties.split(), shapes)
        return path.read_bytes()


LITERALS = [
    "tensor<float>(d0[2],d1[3]):[[1, 2, 3], [4, 5.5, -6e2]]",
    "tensor(y[2],x[2]):[1, 2, 3, 4]",
    "tensor(x[],y[]):[[1], [2]]",
    "tensor<int8>(x[3]):0A0BFF",
    "tensor<bfloat16>(x[2],y[2]):{{x:0,y:1}:1.0, {x:1,y:0}:2}",
    "tensor(key{},x[2]):{{key:'a b',x:0}:1, {key:c,x:1}:2}",
    "{{x:a}:1, {x:b}:2}",
    "tensor():{3.5}",
]


def tensor_literals(random):
    tensor = outcome(vespa.Tensor.parse, mutated_text(random.choice(LITERALS), random))
    if isinstance(tensor, vespa.Tensor) and "cells" not in repr(tensor):
        printed = str(tensor)
        assert str(vespa.Tensor.parse(printed)) == printed


def checkpoints(random):
    session, contents = _saved_session()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "weights")).write_bytes(
            mutated_bytes(random.choice(contents), random)
        )
        outcome(session.load_checkpoint, path)
        outcome(session.step, small_batch())


@cache
def _saved_session():
    session = wb.TrainingSession(small_classifier())
    session.step(small_batch())
    with tempfile.TemporaryDirectory() as folder:
        session.save_checkpoint(Path(folder, "own"))
        session.save_checkpoint(Path(folder, "ort"), format="ort")
        np.savez(Path(folder, "plain"), **session.get_parameters())
        np.savez_compressed(Path(folder, "packed"), **session.get_parameters())
        return session, [path.read_bytes() for path in sorted(Path(folder).iterdir())]
