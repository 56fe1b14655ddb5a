"""Small jobs, and accidents that happen to them at a known point."""

import os
import signal

import workbench as wb
from tests.support import floats


def network():
    """With all that makes a run hard to repeat: statistics and random numbers."""
    nn = wb.nn
    return nn.sequential((6,), [nn.Dense(9), nn.BatchNorm(), nn.Dropout(0.2), nn.Dense(3)])


def samples(count=40, seed=0):
    x = floats(count, 6, seed=seed)
    return wb.data.Dataset(x, x[:, :3].argmax(1))


def first_time(marker):
    """True for one caller only, in whichever process."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)
