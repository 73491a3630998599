"""Train the surrogate's tuner, by differentiating the estimator's own code with JAX.

    python -m bench.accuracy_train TASKS_FOLDER OUT.npz [--seconds 100]

`accuracy_tasks.py` writes the tasks. JAX is needed only here, and a GPU is about 50 times faster.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient

from apportion.games.aggregators import BanzhafAggregator, ShapleyAggregator
from apportion.games.surrogate import diagnostics, kernels, posterior, prior, tuner
from apportion.games.surrogate.frame import frame_of

# (players, evaluations): tasks in a batch, the weight of its gradient, and the steps between its turns.
BATCHES = {
    (14, 56): (96, 1.0, 1),
    (14, 224): (24, 0.8, 1),
    (45, 180): (24, 0.8, 2),
    (81, 324): (8, 0.5, 4),
    (45, 720): (4, 0.4, 4),
    (14, 22): (64, 0.4, 4),
    (200, 800): (4, 0.4, 8),
}
RATE, DECAY = 0.005, 0.3


def invert(covariance, payoffs):
    """Only the weights carry a gradient, which costs a matrix-vector product."""
    factor = jnp.linalg.cholesky(stop_gradient(covariance))
    root = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(payoffs)), lower=True)
    precision, weights = root.T @ root, root.T @ (root @ payoffs)
    return precision, weights + precision @ (payoffs - covariance @ weights)


def untrained_layers():
    """Damped MacKay updates, with random hidden layers that do not yet reach the output."""
    rng, width, own, shared = (
        np.random.default_rng(0),
        tuner.WIDTH,
        prior.PLAYER_WIDTH,
        prior.SHARED_WIDTH,
    )
    seen_players, seen_shared, seen_rows = 22, 39, 8
    hidden = {
        "players_in": seen_players + own + 4 + width,
        "shared_in": seen_shared + shared + 3 + 3 * width,
        "players_mix": 2 * width,
        "rows_in": seen_rows + 5 + width,
        "errors_in": 2 * width + 6,
    }
    outputs = {
        "players_start": (4, own),
        "shared_start": (2, shared),
        "players_out": (seen_players + width, own),
        "shared_out": (seen_shared + width, shared),
        "rows_out": (width, 1),
        "errors_out": (width, 3),
    }
    layers = {name: rng.normal(size=(inputs + 1, width)) / inputs**0.5 for name, inputs in hidden.items()}
    layers |= {name: np.zeros((inputs + 1, count)) for name, (inputs, count) in outputs.items()}
    layers["players_out"][prior.PLAYER_VARIANCES, prior.PLAYER_VARIANCES] = 0.6 * np.eye(6)
    layers["shared_out"][prior.PART_VARIANCES, prior.PART_VARIANCES] = 0.7 * np.eye(8)
    return layers


def loss(layers, frames, rows, payoffs, truth, floor, estimand):
    """The log error of the last fit, a little of the earlier ones', and the error bars' log score."""
    frame = jax.tree.map(lambda both: both[estimand.astype(int)], frames)

    def advance(state, _):
        fit = tuner.fit_with(frame, state.tuned, rows, payoffs)
        seen = stop_gradient(diagnostics.diagnose(fit))
        sources = stop_gradient(tuner.variance_sources(fit, seen))
        state = tuner.step(layers, frame, rows, state, seen)
        return state, (fit.values, tuner.standard_errors(layers, state, seen, sources))

    _, (values, errors) = jax.lax.scan(advance, tuner.start(layers, frame, rows), length=tuner.STEPS + 1)
    log_errors = jnp.log(((values - truth) ** 2).sum(axis=1) / (truth @ truth) + floor)
    miss, reach = stop_gradient(jnp.abs(values[-1] - truth)), 1.96 * errors[-1] + 1e-4
    # Student's t with five degrees of freedom, scaled so that `reach` holds 95% of it.
    score = jnp.mean(jnp.log(reach) + 3 * jnp.log1p((2.57 * miss / reach) ** 2 / 5))
    total = log_errors[-1] + 0.2 * log_errors[1:-1].mean() + 0.03 * log_errors[0] + 0.3 * score
    return total, jnp.array([log_errors[-1], (miss < reach).mean()])


def compile_gradient(folder, shape, start, unravel):
    (n, m), (batch, weight, _) = shape, BATCHES[shape]
    stored, rng = np.load(folder / f"{n}x{m}.npz"), np.random.default_rng(m)
    rows = np.unpackbits(stored["rows"], axis=-1, count=n)
    tasks = [
        jnp.asarray(one) for one in (rows, *(stored[k] for k in ("payoffs", "truth", "floor", "estimand")))
    ]
    frames = jax.tree.map(lambda *both: jnp.stack(both), *(frame_of(n, one) for one in ESTIMANDS))

    def gradient(flat, chosen, tasks):
        one_task = jax.grad(lambda flat, *task: loss(unravel(flat), frames, *task), has_aux=True)
        each, report = jax.vmap(lambda *task: one_task(flat, *task))(
            *(one[chosen].astype(float) for one in tasks)
        )
        norms = jnp.linalg.norm(each, axis=1, keepdims=True)
        clipped = jnp.nan_to_num(each * jnp.minimum(1, 2 * jnp.nanmedian(norms) / norms))
        return weight * clipped.mean(axis=0), jnp.nanmean(report, axis=0)

    compiled = jax.jit(gradient).lower(start, np.zeros(batch, int), tasks).compile()
    return lambda flat: compiled(flat, rng.integers(len(rows), size=batch), tasks)


def train(folder, seconds):
    """Adam, decaying towards the untrained layers: without that the network memorizes the games."""
    start, unravel = ravel_pytree(untrained_layers())
    with ThreadPoolExecutor(len(BATCHES)) as pool:
        gradients = list(pool.map(lambda shape: compile_gradient(folder, shape, start, unravel), BATCHES))
    flat = average = np.asarray(start)
    mean, square, step, began = 0.0, 0.0, 0, time.time()
    while (progress := (time.time() - began) / seconds) < 1:
        step += 1
        due = [
            one(flat)
            for one, (*_, every) in zip(gradients, BATCHES.values(), strict=True)
            if step % every == 0
        ]
        gradient = np.sum([one for one, _ in due], axis=0)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
        rate = RATE * min(1, step / 20, 1.5 * (1.02 - progress))
        flat = flat - rate * (direction + DECAY * (flat - np.asarray(start)))
        average = 0.97 * average + 0.03 * flat
        if step % 200 == 0:
            print(
                step,
                "log error and coverage",
                np.round([report for _, report in due], 2).tolist(),
                flush=True,
            )
    return {name: np.float32(layer) for name, layer in unravel(average).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, default=100)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    for module in (diagnostics, kernels, posterior, prior, tuner):
        module.np = jnp
    posterior.invert = invert
    np.savez(arguments.out, **train(arguments.tasks, arguments.seconds))


ESTIMANDS = (ShapleyAggregator(), BanzhafAggregator())

if __name__ == "__main__":
    main()
