"""A path that is found in stretches is the one that playing in order gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_run, random_mdp

import scaljax as sj
from scaljax.simulators import paths

BLOCK, STATES = 100, 5


@jax.jit
def path_in(table, steps):
    return paths.path_of(lambda state, i: table[i, state], jnp.int32(3), steps, BLOCK)


@pytest.mark.parametrize("meeting", [0, 0.02, 0.3, 1])
def test_walks_that_meet_soon_late_or_never(meeting):
    rng = np.random.default_rng(0)
    table = rng.permuted(np.tile(np.arange(STATES, dtype=np.int32), (BLOCK, 1)), axis=1)
    table[rng.random(BLOCK) < meeting] = 1
    true = [3]
    for row in table:
        true.append(row[true[-1]])
    for steps in range(BLOCK + 1):
        assert path_in(table, np.uint32(steps))[:steps].tolist() == true[1 : steps + 1]


@pytest.mark.filterwarnings("ignore:.*true bias span")
def test_a_large_dense_mdp_gives_the_steps_of_the_batched_path():
    env = random_mdp(states=64, actions=2, reward_noise="bernoulli")
    agents = [sj.agents.SCALPlus(span, constants="experiment") for span in (0.2, 1000.0)]
    options = {"horizon": 20_000, "seeds": 2, "record": 7, "keep": ["counts", "policy", "episodes"]}
    ahead, in_order = (
        sj.run(
            dict(zip("ab", agents, strict=True)),
            env,
            **options,
            execution=sj.Execution(batched=batched),
        )
        for batched in (False, True)
    )
    assert (ahead.policy.max("action") < 1).any(["seed", "state"]).values.tolist() == [True, False]
    assert_same_run(ahead, in_order)
