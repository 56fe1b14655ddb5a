from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.engines import Step
from benchmarks.workloads import ADAMW, Workload


def prepare(workload: Workload, folder: Path) -> Step:
    arrays = list(np.load(folder / "weights.npz").values())
    # (features, units) is the layout that JAX models use.
    layers = [
        (jnp.array(w.T), jnp.array(b)) for w, b in zip(arrays[::2], arrays[1::2], strict=True)
    ]
    activation = getattr(jax.nn, workload.activation)
    optimizer = optax.adamw(
        ADAMW["lr"], *ADAMW["betas"], ADAMW["eps"], weight_decay=ADAMW["weight_decay"]
    )

    def loss_of(layers: optax.Params, x: jax.Array, y: jax.Array) -> jax.Array:
        for weight, bias in layers[:-1]:
            x = activation(x @ weight + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: tuple, x: jax.Array, y: jax.Array) -> tuple[tuple, jax.Array]:
        layers, moments = state
        loss, grads = jax.value_and_grad(loss_of)(layers, x, y)
        changes, moments = optimizer.update(grads, moments, layers)
        return (optax.apply_updates(layers, changes), moments), loss

    state = layers, optimizer.init(layers)

    def step(x: np.ndarray, y: np.ndarray) -> float:
        nonlocal state
        state, loss = update(state, x, y)
        return float(loss)

    return step
