import jax
import numpy as np
import pytest

from scaljax.core.xla import compile_for, fusing
from scaljax.planning.rows import Rows


def swept(rows, values):
    """The sum of a sweep, and its derivative along `values`, which implicit steps take."""
    sums, derivative = jax.linearize(rows.dot_for_sweeps(), values)
    return sums, derivative(values)


def test_filling_without_jit_as_a_replay_does():
    rows, values = Rows(np.array([[[1]]]), np.array([[[0.25]]])), jax.numpy.array([1.0, 4.0])
    with jax.disable_jit():
        worth = rows.fill(values, np.ones((1, 1)), everywhere=np.full((1, 1), 0.5))
    assert worth == 0.75 * 4 + 0.25 * 1


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("shape", [(512, 4, 16), (50, 2, 8)], ids=["large", "small"])
def test_the_sum_of_a_sweep_with_no_few_or_many_slots_in_use(shape):
    rng, program = np.random.default_rng(0), None
    values = rng.random(shape[0])
    for used in (0, 0.05, 0.9):
        weights = rng.integers(1, 9, size=shape) * (rng.random(shape) < used)
        weights[0, 0, 0] = weights[-1, -1, -1] = used > 0
        rows = Rows(np.where(weights, rng.integers(shape[0], size=shape), -1), weights)
        with fusing(True):
            cpu = jax.devices("cpu")[0]
            program = program or compile_for(cpu, swept, rows, values, donate=False)
        expected = (rows.weights * values[rows.successors]).sum(-1)
        np.testing.assert_allclose(program(rows, values), [expected] * 2, rtol=1e-13)
