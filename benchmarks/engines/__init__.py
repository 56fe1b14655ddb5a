"""One module per engine. Its `prepare(workload, folder)` returns a `Step`."""

from collections.abc import Callable

import numpy as np

Step = Callable[[np.ndarray, np.ndarray], float]
"""Takes inputs and labels, finishes the update, and returns the loss."""
