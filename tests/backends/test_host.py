"""A session shares each parameter with its model until something writes to it."""

import numpy as np

import workbench as wb
from tests.support import assert_close, floats

BATCH = {"input": floats(4, 6), "labels": np.arange(4) % 3}


def test_a_frozen_parameter_is_the_models_own_until_it_changes():
    model = wb.nn.sequential((6,), [wb.nn.Dense(5), wb.nn.Tanh(), wb.nn.Dense(3)])
    before = {name: x.value for name, x in model.parameters.items()}
    session = wb.TrainingSession(model, trainable="dense2.*")

    def shared():
        own = session._trainer.state.parameters.borrow()
        return {n for n, x in model._graph.parameters.items() if np.shares_memory(x, own[n])}

    def assert_predicts_as_its_export():
        x = BATCH["input"]
        assert_close(session.predict(x), session.to_model().run(x))

    assert_predicts_as_its_export()  # which links an executable to the model's arrays
    session.step(BATCH)
    assert shared() == {"dense1.weight", "dense1.bias"}
    assert_predicts_as_its_export()
    session.parameters["dense1.bias"].value = floats(5)
    assert shared() == {"dense1.weight"}
    assert_predicts_as_its_export()
    session.unfreeze("dense1.weight")
    session.step(BATCH)
    assert not shared()
    assert_predicts_as_its_export()
    np.testing.assert_equal({name: x.value for name, x in model.parameters.items()}, before)
