from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.engines import Feeds, Job, Step
from benchmarks.workloads import ADAMW, DENSE_NETWORKS


def _network(job: Job) -> tuple[optax.Params, Callable]:
    if job.network not in DENSE_NETWORKS:
        raise NotImplementedError("only the dense networks are written in JAX")
    activation = getattr(jax.nn, DENSE_NETWORKS[job.network][1])

    def forward(layers: optax.Params, x: jax.Array) -> jax.Array:
        for weight, bias in layers[:-1]:
            x = activation(x @ weight + bias)
        return x @ layers[-1][0] + layers[-1][1]

    arrays = list(np.load(job.folder / "weights.npz").values())
    # (features, units) is the layout that JAX models use.
    pairs = zip(arrays[::2], arrays[1::2], strict=True)
    return [(jnp.array(weight.T), jnp.array(bias)) for weight, bias in pairs], forward


def trainer(job: Job) -> Step:
    layers, forward = _network(job)
    optimizer = optax.adamw(
        ADAMW["lr"], *ADAMW["betas"], ADAMW["eps"], weight_decay=ADAMW["weight_decay"]
    )

    def loss_of(layers: optax.Params, x: jax.Array, y: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(forward(layers, x), y).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: tuple, x: jax.Array, y: jax.Array) -> tuple[tuple, jax.Array]:
        layers, moments = state
        loss, grads = jax.value_and_grad(loss_of)(layers, x, y)
        changes, moments = optimizer.update(grads, moments, layers)
        return (optax.apply_updates(layers, changes), moments), loss

    state = layers, optimizer.init(layers)

    def step(feeds: Feeds) -> float:
        nonlocal state
        state, loss = update(state, feeds["input"], feeds["labels"])
        return float(loss)

    return step


def predictor(job: Job) -> Step:
    layers, forward = _network(job)
    jitted = jax.jit(forward)
    return lambda feeds: np.asarray(jitted(layers, feeds["input"]))
