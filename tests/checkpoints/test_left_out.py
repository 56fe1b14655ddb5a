import numpy as np
import pytest
import safetensors

import workbench as wb
from tests.support import (
    floats,
    make_proto,
    node,
    small_artifacts,
    small_batch,
    small_classifier,
    state_of,
)

DATA = small_batch(50)
WEIGHT = "dense1.weight"


def adapted(seed=0, adapters=0):
    return wb.TrainingSession(small_classifier(seed).with_lora(2, seed=adapters))


def stored_in(path, group="parameters/"):
    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        version = file.metadata()["version"]
    return {name.removeprefix(group) for name in names if name.startswith(group)}, version


def trainable(session):
    return {name for name, parameter in session.parameters.items() if parameter.trainable}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.fixture
def trained(path):
    session = adapted()
    session.fit(DATA, batch_size=10, progress=False)
    session.save_checkpoint(path, include_frozen=False)
    return session


def test_a_run_continues_bit_for_bit_from_its_adapters(trained, path):
    assert stored_in(path) == (trainable(trained), "2")
    resumed = adapted(adapters=1)
    resumed.load_parameters({WEIGHT: np.zeros(resumed.parameters[WEIGHT].shape)})
    assert not resumed.load_checkpoint(path)
    assert state_of(resumed) == state_of(trained)
    trained.fit(DATA, batch_size=10, progress=False)
    resumed.fit(DATA, epochs=2, batch_size=10, checkpoint=path, resume=True, progress=False)
    assert state_of(resumed) == state_of(trained)


def test_by_default_a_checkpoint_is_whole_and_in_the_first_format(trained, path):
    trained.save_checkpoint(path)
    assert stored_in(path) == (set(trained.parameters), "1")


def test_a_model_with_other_bits_is_refused_and_nothing_changes(trained, path):
    model = small_classifier()
    nudged = model.parameters[WEIGHT].value.copy()
    nudged.view(np.uint32)[0, 0] ^= 1
    other = wb.TrainingSession(model.with_parameters({WEIGHT: nudged}).with_lora(2))
    before = state_of(other)
    for load in other.load_checkpoint, lambda x: wb.analysis.Buffers(other).keep(source=x):
        with pytest.raises(wb.WorkbenchError, match=f"other values or none for '{WEIGHT}'"):
            load(path)
    assert state_of(other) == before

    assert other.load_checkpoint(path, strict=False).missing == [WEIGHT]
    np.testing.assert_array_equal(other.parameters[WEIGHT].value, nudged)
    for name in trainable(trained):
        np.testing.assert_array_equal(other.parameters[name].value, trained.parameters[name].value)


def test_frozen_parameters_that_no_file_has_are_stored(path):
    session = adapted()
    factors = trainable(session)
    session.freeze("*.lora_A")
    session.load_parameters({WEIGHT: 2 * session.parameters[WEIGHT].value})
    session.save_checkpoint(path, include_frozen=False)
    assert stored_in(path)[0] == {*factors, WEIGHT}
    (resumed := adapted(adapters=1)).load_checkpoint(path)
    assert state_of(resumed) == state_of(session)


def test_the_best_parameters_leave_them_out_too(path):
    def finish(session, *others, **options):
        callbacks = [wb.EarlyStopping(mode="max", patience=9), *others]
        session.fit(DATA, epochs=3, validation=DATA, callbacks=callbacks, progress=False, **options)

    class Saving(wb.Callback):
        def on_step(self, session, loss):
            session.save_checkpoint(path, include_frozen=False)

    finish(session := adapted(), Saving())
    assert stored_in(path, "best/0/")[0] == trainable(session)
    finish(resumed := adapted(), checkpoint=path, resume=True)
    np.testing.assert_array_equal(
        resumed.get_contiguous_parameters(), session.get_contiguous_parameters()
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_weights_of_another_type_are_left_out_too(path, dtype):
    x, weight = floats(2, 3).astype(dtype), floats(3, 4).astype(dtype)
    proto = make_proto([node("MatMul", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": weight})
    saving, loading = (wb.TrainingSession(wb.load(proto).with_lora(1)) for _ in range(2))
    saving.save_checkpoint(path, include_frozen=False)
    assert "w" not in stored_in(path)[0]
    assert not loading.load_checkpoint(path)


def test_it_is_refused_where_the_weights_could_not_be_found_again(trained, path, tmp_path):
    before = path.read_bytes()
    with pytest.raises(wb.WorkbenchError, match="needs format='safetensors'"):
        trained.save_checkpoint(path, format="ort", include_frozen=False)
    with pytest.raises(wb.WorkbenchError, match="True or False"):
        trained.save_checkpoint(path, include_frozen=None)
    small_artifacts(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="hold no weights"):
        wb.TrainingSession.from_artifacts(tmp_path).save_checkpoint(path, include_frozen=False)
    assert path.read_bytes() == before
