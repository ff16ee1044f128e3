import jax
import numpy as np
import pytest

from scaljax.core.xla import compile_for, fusing
from scaljax.planning.rows import Rows

STATES, ACTIONS, SLOTS = 512, 4, 16


@pytest.mark.usefixtures("x64")
def test_the_sum_of_a_sweep_with_no_few_or_many_wide_rows():
    rng, program = np.random.default_rng(0), None
    values, shape = rng.random(STATES), (STATES, ACTIONS, SLOTS)
    for wide in (0, 0.05, 0.9):
        rows = Rows(rng.integers(STATES, size=shape), rng.integers(3, size=shape))
        narrow = rng.random(shape[:2]) >= wide
        narrow[0, 0] = narrow[-1, -1] = wide == 0
        rows.weights[narrow, SLOTS // 2 :] = 0
        with fusing(True):
            program = program or compile_for(
                jax.devices("cpu")[0],
                lambda r, v: r.dot_for_sweeps()(v),
                rows,
                values,
                donate=False,
            )
        expected = (rows.weights * values[rows.successors]).sum(-1)
        np.testing.assert_allclose(program(rows, values), expected, rtol=1e-13)
