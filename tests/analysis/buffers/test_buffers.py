import gc
import weakref

import numpy as np
import pytest

import workbench as wb
from tests.small_cnn import DATA, MODEL, assert_holds, loss_of, new_session, train
from workbench.analysis import Buffers
from workbench.analysis.buffers.landscape import plane_for


@pytest.fixture(scope="module")
def run():
    session = new_session()
    return session, session.snapshot()


@pytest.fixture
def session(run):
    """Shared for its compiled steps, but as new: at step 0, and with only "initial"."""
    session, start = run
    session.restore(start)
    for name in list(Buffers(session))[1:]:
        Buffers(session).remove(name)
    return session


def test_a_session_has_one_set_of_buffers_which_does_not_keep_it_alive():
    session = new_session()
    Buffers(session).keep("mine")
    assert repr(Buffers(session)) == "Buffers('initial', 'mine')"
    assert list(Buffers(new_session())) == ["initial"]
    reference = weakref.ref(session)
    del session
    gc.collect()
    assert reference() is None


def test_a_swap_brings_the_running_statistics_and_keeps_unkept_work_once(session):
    buffers, start, trained = Buffers(session), session.get_parameters(), train(session, 3)
    moments = session.snapshot().optimizer_state
    assert (trained["batchnorm1.running_mean"] != start["batchnorm1.running_mean"]).all()

    assert buffers.swap_in("initial") == "step 3"
    assert_holds(session.get_parameters(), start)
    assert buffers.swap_in("step 3") == "initial"
    assert_holds(session.get_parameters(), trained)
    assert_holds(session.snapshot().optimizer_state, moments)
    assert list(buffers) == ["initial", "step 3"]
    assert [(m.step, m.label) for m in session.history.marks] == [(3, "swapped in step 3")]


def test_a_swap_of_some_layers_leaves_the_others(session):
    start, trained = session.get_parameters(), train(session, 2)
    Buffers(session).swap_in("initial", only="dense1.*")
    swapped = {name: start[name] for name in ("dense1.weight", "dense1.bias")}
    assert_holds(session.get_parameters(), trained | swapped)


def test_parameters_that_differ_only_in_their_last_value_are_rescued_and_nan_only_once():
    session = wb.TrainingSession(wb.nn.sequential((100,), [wb.nn.Dense(2)]))
    buffers, weight = Buffers(session), session.get_parameters()["dense1.weight"]
    weight[-1, -1] = np.nan
    for _ in range(2):
        session.load_parameters({"dense1.weight": weight})
        assert buffers.swap_in("initial") == "step 0"


def test_buffers_are_read_only_and_share_what_did_not_change():
    session = new_session(trainable="dense1.*")
    buffers = Buffers(session)
    train(session, 1)
    first, second = buffers["initial"], buffers[buffers.keep()]
    assert first["conv1.weight"] is second["conv1.weight"]
    assert not any(tensor.flags.writeable for tensor in [*first.values(), *second.values()])

    buffers.blend("initial", "step 1", 0.3)
    assert (session.parameters["conv1.weight"].value == first["conv1.weight"]).all()


def test_a_buffer_comes_from_the_past_or_from_any_file_without_touching_the_session(
    session, tmp_path
):
    buffers, timeline = Buffers(session), wb.Timeline(session)
    then = train(session, 2)
    paths = [tmp_path / name for name in ("a.safetensors", "a.ckpt", "a.npz", "a.onnx")]
    session.save_checkpoint(paths[0])
    session.save_checkpoint(paths[1], format="ort")
    np.savez(paths[2], **{name: x.astype(np.float64) for name, x in then.items()})
    session.export(paths[3])
    sources = [timeline.keep(), session.snapshot(), *paths]
    now = train(session, 1)
    timeline.close()

    names = [buffers.keep(source=source) for source in sources]
    assert names == ["step 2", "step 2 (2)", *(path.name for path in paths)]
    for name in names:
        assert_holds(buffers[name], then)
    assert_holds(session.get_parameters(), now)


def test_a_file_that_lacks_tensors_is_completed_only_on_request(session, tmp_path):
    buffers, now = Buffers(session), train(session, 1)
    np.savez(path := tmp_path / "head.npz", **{"dense1.bias": [5, 6], "other": [1]})
    with pytest.raises(wb.WorkbenchError, match="strict=False"):
        buffers.keep(source=path)
    assert_holds(buffers[buffers.keep(source=path, strict=False)], now | {"dense1.bias": [5, 6]})


def test_an_export_with_merged_adapters_gives_a_buffer_of_the_same_function(tmp_path):
    session = wb.TrainingSession(MODEL.with_lora(rank=2), optimizer=wb.SGD(lr=0.5))
    train(session, 2)
    expected = session.predict(DATA[0])["output"]
    session.export(tmp_path / "merged.onnx")
    buffers = Buffers(session)
    buffers.swap_in(buffers.keep(source=tmp_path / "merged.onnx", strict=False))
    np.testing.assert_allclose(session.predict(DATA[0])["output"], expected, atol=1e-5)


def test_a_load_rescues_the_outgoing_parameters_unless_it_fails(session, tmp_path):
    session.save_checkpoint(path := tmp_path / "run.safetensors")
    buffers, trained = Buffers(session), train(session, 2)
    with pytest.raises(wb.WorkbenchError):
        buffers.rescuing(lambda: session.load_checkpoint(tmp_path / "missing"))
    assert list(buffers) == ["initial"]
    assert buffers.rescuing(lambda: session.load_checkpoint(path)) == "step 2"
    assert session.step_count == 0
    assert_holds(buffers["step 2"], trained)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda s: Buffers(MODEL), "TrainingSession"),
        (lambda s: Buffers(s).keep("initial"), "already"),
        (lambda s: Buffers(s).keep(s.snapshot()), "source="),
        (lambda s: Buffers(s).keep(source=3), "Moment"),
        (lambda s: Buffers(s).remove("initial"), "stays"),
        (lambda s: Buffers(s).swap_in("inital"), "Did you mean 'initial'"),
        (lambda s: Buffers(s).swap_in("initial", only=[]), "at least one"),
        (lambda s: Buffers(s).swap_in("initial", only="dense1"), "whole name"),
        (lambda s: Buffers(s).blend("initial", None, 30), "from 0 to 1"),
        (lambda s: wb.analysis.loss_landscape(s, DATA, through=["initial", None]), "or three"),
        (lambda s: wb.analysis.loss_landscape(s, DATA, through=["initial", None, None]), "line"),
        (lambda s: wb.analysis.blend_losses(s, "initial", None, DATA, points=1), "at least 2"),
    ],
)
def test_a_refusal_changes_nothing(session, call, advice):
    trained = train(session, 1)
    with pytest.raises(wb.WorkbenchError, match=advice):
        call(session)
    assert_holds(session.get_parameters(), trained)
    assert list(Buffers(session)) == ["initial"]


def test_the_losses_of_buffers_and_blends_are_those_of_a_session_with_their_values(session):
    start, end = session.get_parameters(), train(session, 5)
    Buffers(session).keep("end")
    version = session._trainer.state.version
    found = wb.analysis.blend_losses(session, "initial", None, DATA, points=5)
    blends = [{n: x + share * (end[n] - x) for n, x in start.items()} for share in found.shares]
    assert found.shares.tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert found.loss == pytest.approx([loss_of(blend) for blend in blends], rel=1e-5)
    assert [row.loss for row in wb.analysis.buffer_losses(session, DATA)] == [*found.loss[::4]]
    assert found.accuracy[-1] == session.evaluate(DATA)["accuracy"]
    assert session._trainer.state.version == version

    assert Buffers(session).blend("initial", None, 0.25) == "end"
    assert session.evaluate(DATA)["loss"] == found.loss[1]


def test_the_difference_of_a_layer_is_that_of_its_joined_tensors(session):
    start, end = session.get_parameters(), train(session, 3)
    rows = {row.layer: row for row in wb.analysis.buffer_difference(session, "initial", None)}
    assert list(rows) == ["conv1", "batchnorm1", "batchnorm1 (statistics)", "dense1"]
    a, b = (np.append(x["dense1.weight"], x["dense1.bias"]) for x in (start, end))
    norm = np.linalg.norm
    expected = norm(b - a), norm(b - a) / norm(a), abs(b - a).max(), a @ b / norm(a) / norm(b)
    assert rows["dense1"][1:] == pytest.approx(expected, rel=1e-5)


def test_a_random_plane_moves_each_filter_by_its_own_length(session):
    centre = train(session, 3)
    plane = plane_for(session._trainer, [centre], seed=0)
    moved = {name: plane.at(0, 1, name) for name in centre}
    for name, x in centre.items():
        rows = [np.linalg.norm(v.reshape(len(x), -1), axis=1) for v in (moved[name] - x, x)]
        np.testing.assert_allclose(rows[0], rows[1] * (x.ndim > 1), rtol=1e-5)

    found, other = (wb.analysis.loss_landscape(session, DATA, points=3, seed=n) for n in (0, 1))
    assert found.loss[1, 1] == other.loss[1, 1] == loss_of(centre)
    assert found.loss[2, 1] == loss_of(moved) != other.loss[2, 1]


def test_a_plane_through_three_buffers_meets_them_at_their_true_distances(session):
    buffers = Buffers(session)
    names = ["initial", *(train(session, steps) and buffers.keep() for steps in (2, 20))]
    corners = [buffers[name] for name in names]
    found = wb.analysis.loss_landscape(session, DATA, through=names, points=3)
    plane = plane_for(session._trainer, corners, seed=0)
    for corner, place in zip(corners, found.places.values(), strict=True):
        for name, tensor in corner.items():
            np.testing.assert_allclose(plane.at(*place, name), tensor, atol=1e-6)

    second, third = (
        np.concatenate([x.ravel() for name, x in corner.items() if "running" not in name])
        for corner in corners[1:]
    )
    apart = np.subtract(found.places["step 2"], found.places["step 22"])
    assert np.linalg.norm(apart) == pytest.approx(np.linalg.norm(third - second))
    assert found.loss[0, 2] == loss_of({n: plane.at(found.x[2], found.y[0], n) for n in corners[0]})
    assert (plane.at(0, 1e4, "batchnorm1.running_var") > 0).all()
    assert (plane.at(0, -1e4, "batchnorm1.running_var") > 0).all()
