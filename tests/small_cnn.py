"""A small convolutional network with running statistics, and data that it can learn."""

import numpy as np

import workbench as wb
from workbench import nn

IMAGES = np.random.default_rng(0).normal(size=(32, 3, 4, 4)).astype(np.float32)
DATA = IMAGES, (IMAGES[:, 0].mean((1, 2)) > 0).astype(int)
BATCH = {"input": DATA[0], "labels": DATA[1]}
MODEL = nn.sequential(
    (3, 4, 4), [nn.Conv2d(4, 3), nn.BatchNorm(), nn.ReLU(), nn.Flatten(), nn.Dense(2)]
)
OPTIMIZER = wb.Adam(lr=0.02)


def new_session(optimizer=OPTIMIZER, **options):
    return wb.TrainingSession(MODEL, optimizer=optimizer, **options)


def train(session, steps):
    for _ in range(steps):
        session.step(BATCH)
    return session.get_parameters()


def loss_of(values):
    """By a session of its own, which has nothing to do with buffers."""
    _JUDGE.load_parameters(values)
    return _JUDGE.evaluate(DATA)["loss"]


def assert_holds(found, expected):
    np.testing.assert_equal(dict(found), dict(expected))


_JUDGE = new_session()
