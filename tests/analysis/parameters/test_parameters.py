import numpy as np
import pytest

import workbench as wb
from tests.small_cnn import BATCH, DATA, MODEL, new_session, train
from tests.support import floats, make_proto, node
from workbench import nn
from workbench.analysis import Edits, parameter_tensor
from workbench.analysis.parameters.overview import picture_kind
from workbench.analysis.parameters.updates import ratios_in


def root_mean_square(x):
    return np.sqrt(np.mean(np.square(x, dtype=float)))


def test_the_map_tells_where_each_tensor_is_in_the_flat_buffer_and_its_kind():
    session = new_session(trainable="dense1.*")
    flat, spans = session.get_contiguous_parameters(), wb.analysis.parameter_map(session)
    for name, _, shape, start, size in spans:
        assert (flat[start:][:size].reshape(shape) == session.parameters[name].value).all()
    kinds = ["frozen"] * 4 + ["running statistic"] * 2 + ["trainable"] * 2
    assert [span.kind for span in spans] == kinds
    assert repr(spans).endswith("162 values, of which 34 train.")


def test_each_quantity_is_the_sessions_own_or_else_explained():
    session, name = new_session(trainable="dense1.*"), "dense1.weight"
    start = wb.analysis.Buffers(session)["initial"][name]
    value, grad = train(session, 1)[name], session.parameters[name].grad
    expected = {"values": value, "gradients": grad, "change": value - start}
    expected |= {"first_moment": 0.1 * grad, "second_moment": 0.001 * grad**2}
    for quantity, tensor in expected.items():
        np.testing.assert_allclose(parameter_tensor(session, name, quantity=quantity), tensor, 1e-4)
    for subject, name, quantity, why in [
        (session, "conv1.bias", "first_moment", "frozen, so it has no first moment"),
        (session, "batchnorm1.running_var", "gradients", "running statistic"),
        (session, "conv1.bias", "momentum", "no quantity"),
        (MODEL, "conv1.bias", "gradients", "Choose from: 'values'"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=why):
            parameter_tensor(subject, name, quantity=quantity)


def assert_ratios_foretell_the_step(session):
    before, ratios = session.get_parameters(), wb.analysis.update_ratios(session)
    gradients = {name: parameter.grad for name, parameter in session.parameters.items()}
    session.optimizer_step()
    assert [row.name for row in ratios] == [n for n, x in gradients.items() if x is not None]
    for name, *found in ratios:
        change = session.parameters[name].value - before[name]
        sizes = [root_mean_square(x) for x in (before[name], gradients[name], change)]
        assert found == pytest.approx([*sizes, sizes[2] / sizes[0]], rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": wb.SGD(lr=0.1, momentum=0.9), "clip_norm": 0.01},
        {"optimizer": wb.AdamW(lr=0.01, weight_decay=0.5), "schedule": wb.schedules.Cosine(5)},
    ],
)
def test_update_ratios_foretell_the_optimizers_step_for_tensors_of_any_age(options):
    session = new_session(**options)
    train(session, 2)
    session.freeze("conv1.*")
    session.unfreeze("conv1.weight")
    session.train_step(BATCH)
    assert_ratios_foretell_the_step(session)


def test_update_ratios_follow_an_optimizer_graph(outside_data):
    files = "checkpoint.ckpt", "training_model.onnx", "eval_model.onnx", "adamw.onnx"
    session = wb.TrainingSession.from_artifacts(*(outside_data / "ort-testdata" / f for f in files))
    features, labels = session.training_input_names
    session.train_step({features: floats(2, 784), labels: [1, 2]})
    assert_ratios_foretell_the_step(session)


def test_ratios_from_a_sample_are_close_and_say_so():
    session = wb.TrainingSession(nn.sequential((500,), [nn.Dense(9)]), optimizer=wb.SGD())
    session.train_step({"input": floats(9, 500), "labels": np.arange(9)})
    whole, sampled = wb.analysis.update_ratios(session), ratios_in(session._trainer.state, 2000)
    assert sampled.rows[0].ratio == pytest.approx(whole.rows[0].ratio, rel=0.1)
    assert ("sample" in repr(whole), "sample" in repr(sampled)) == (False, True)


def test_a_channel_is_dead_if_it_is_nowhere_positive():
    session = new_session()
    session.load_parameters({"batchnorm1.bias": [0, -99, 0, -99]})
    (row,) = wb.analysis.dead_units(session, DATA)
    assert (row.node, row.units, row.dead.tolist()) == ("relu1", 4, [1, 3])
    Edits(session).reinitialize("batchnorm1.*")
    assert "0 dead on all 32 samples" in repr(wb.analysis.dead_units(session, DATA))


@pytest.mark.parametrize(("activation", "dead"), [(nn.Tanh, [0, 1]), (nn.SiLU, [0])])
def test_a_unit_of_a_sequence_model_lives_if_one_sample_of_any_batch_wakes_it(activation, dead):
    session = wb.TrainingSession(nn.sequential((5, 1), [nn.Dense(3), activation()]))
    session.load_parameters({"dense1.weight": [[0], [0], [1]], "dense1.bias": [-9, 9, -9]})
    x = np.zeros((300, 5, 1))
    x[7, 2] = 10
    (row,) = wb.analysis.dead_units(session.to_model(), x)
    assert (row.units, row.dead.tolist()) == (3, dead)


def test_sixty_four_pixels_fold_into_an_image_but_as_many_tokens_do_not():
    nodes = [node("Gather", ["table", "ids"], ["h"]), node("Add", ["h", "positions"], ["y"])]
    tensors = {"table": floats(9, 4), "positions": floats(64, 4)}
    tokens = wb.load(make_proto(nodes, {"ids": np.zeros((1, 64), np.int64)}, ["y"], tensors))
    assert not picture_kind(tokens._graph, "positions")
    assert picture_kind(nn.sequential((64,), [nn.Dense(4)])._graph, "dense1.weight")
