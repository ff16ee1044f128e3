"""Learners that are told the rewards or the supports."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
from helpers import assert_same_run, masked_mdp, small_garnet
from scipy import optimize, special

import scaljax as sj
from scaljax import agents
from scaljax.agents import SCAL, UCRL2, Problem, SCALPlus, Statistics
from scaljax.agents.model_based import ModelBased
from scaljax.engine.checks.probe import pair_up, probe
from scaljax.planning.balls import bernstein_box, kl_ball, l1_ball
from scaljax.planning.iteration import Plan
from scaljax.planning.rows import Rows
from scaljax.study.classes import builtin_classes

pytestmark = pytest.mark.filterwarnings("ignore:.*true bias span")
BOTH = ("rewards", "support")
WITH_SETS = [
    UCRL2(),
    SCAL(99.0, sets="bernstein"),
    agents.UCRL2B(),
    agents.KLUCRL(),
    agents.UCRL3(),
]
SAMPLERS = [agents.PSRL(), agents.TSDE(), agents.DSPSRL()]
WITHOUT_SUPPORT = [
    SCALPlus(9.0),
    agents.SCCALPlus(9.0, 1.0),
    agents.FOCUS(9.0, 1e6),
    agents.TUCRL(),
]


def name_of(agent):
    return type(agent).__name__


def test_the_lists_above_have_every_model_based_learner():
    classes = builtin_classes(on_env=False)
    expected = {name for name, cls in classes.items() if issubclass(cls, ModelBased)}
    assert set(map(name_of, WITH_SETS + SAMPLERS + WITHOUT_SUPPORT)) == expected


@pytest.mark.usefixtures("x64")
def test_each_set_keeps_to_the_support():
    v, totals, radius = jnp.arange(4.0), jnp.array([[4, 0]]), jnp.full((1, 2), 0.4)
    counts = Rows(jnp.arange(4), jnp.array([[[2, 2, 0, 0], [0, 0, 0, 0]]]))

    def best(size):
        support = Rows(jnp.arange(4), jnp.broadcast_to(jnp.arange(4) < size, (1, 2, 4)))
        sets = (
            l1_ball(counts, totals, radius, support.top),
            bernstein_box(counts, totals, radius / 2, radius / 4, support),
            kl_ball(counts, totals, radius, support),
        )
        return jnp.concatenate([one(v) for one in sets])

    # On two states the KL ball is an interval. On three, its best point has q ∝ p̂/(2 − v).
    q = optimize.brentq(lambda q: special.rel_entr(0.5, [1 - q, q]).sum() - 0.4, 0.5, 1 - 1e-9)
    on_three = 2 - np.sqrt(2) * np.exp(-0.4)
    found = jax.jit(jax.vmap(best))(jnp.array([2, 3]))
    np.testing.assert_allclose(found[..., 0], [[0.7, 0.7, q], [0.9, 0.8, on_three]])
    np.testing.assert_allclose(found[..., 1], [[1] * 3, [2] * 3])


@pytest.mark.parametrize(
    "agent",
    [
        SCALPlus(0.2, known="rewards"),
        SCAL(0.2, known=BOTH, constants="experiment"),
        UCRL2(known="support"),
    ],
    ids=name_of,
)
def test_same_steps_as_plain_numpy(agent):
    env = small_garnet(reward_noise="bernoulli")
    steps, episodes, _ = plain.figure_1(agent, env, 7, 3000)
    options = {"seeds": [7], "keep": "episodes", "window": (0, 3000)}
    results = sj.run(agent, env, horizon=3000, **options).squeeze()
    np.testing.assert_array_equal(results.step_action, steps[:, 1])
    np.testing.assert_allclose(results.episode_gain, episodes[:, 1], rtol=1e-9)


def plans(agent, env, counts, *reward_sums):
    """One for each table of sums."""
    problem = Problem.of(env, known=BOTH)

    @jax.jit
    def plan(sums):
        stats = Statistics.of(counts, sums, sums)._replace(t=1e9)
        return agent.plan(problem, stats, jnp.zeros(env.num_states), jax.random.key(0))

    return [plan(sums) for sums in reward_sums]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("agent", WITH_SETS + SAMPLERS, ids=name_of)
def test_sure_moves_and_known_rewards_leave_nothing_to_learn(agent):
    env = sj.envs.DeepSea(3)
    assert set(env.transitions.flat) == {0, 1}
    counts = env.transitions * np.array([[0], [1]])  # One action is untried.
    (plan,) = plans(agent.replace(known=BOTH), env, counts, np.zeros(env.rewards.shape))
    assert plan.gain == pytest.approx(sj.solve(env).gain, abs=1e-4)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("agent", WITHOUT_SUPPORT, ids=name_of)
def test_known_rewards_take_the_place_of_those_seen(agent):
    env = sj.envs.RiverSwim()
    counts = np.round(1e12 * env.transitions)
    seen = np.zeros((6, 2)), counts.sum(2) / 2
    first, second = plans(agent.replace(known="rewards"), env, counts, *seen)
    assert first.gain == second.gain == pytest.approx(sj.solve(env).gain, abs=1e-3)
    with pytest.raises(ValueError, match="has no use for it; it can be told the 'rewards'"):
        agent.replace(known=BOTH)


@pytest.mark.usefixtures("x64")
def test_the_radii_shrink_with_the_support():
    env = sj.envs.RiverSwim()
    problem, sizes = Problem.of(env, known="support"), (env.transitions > 0).sum(2)
    stats = Statistics.of(np.round(100 * env.transitions), np.zeros((6, 2)))

    def widths(agent):
        return agent.widths(problem, stats, None, None)

    told, untold = (widths(agents.KLUCRL(known=known)).kl for known in ("support", ()))
    np.testing.assert_allclose(told, untold * sizes / 6)
    radius = np.sqrt(14 * sizes * np.log(2 * 12 * 1201 / 0.05) / 100)
    np.testing.assert_allclose(widths(UCRL2(known="support")).l1, np.where(sizes > 1, radius, 0))


def test_a_leaped_sweep_is_covered_stored_and_resumed(tmp_path, steps):
    def study(known, **options):
        options |= {"horizon": 1e8, "seeds": 3, "method": "leap", "metrics": sj.metrics.covered}
        return sj.sweep(UCRL2(), small_garnet(), {"known": known}, **options)

    results = study([(), ["support", "rewards"]], out=tmp_path)
    untold, told = results.gap_regret.isel(time=-1).mean("seed").squeeze()
    assert told < untold
    assert results.covered.min() == 1
    steps()
    again = study([BOTH], out=tmp_path)
    assert steps() == 0
    np.testing.assert_array_equal(again.regret[:, 0], results.regret[:, 1])
    assert_same_run(sj.merge([results]), results)


@dataclass(frozen=True)
class Peeking(agents.StepAgent):
    known: object = ()

    def init(self, problem):
        seen = {"rewards": problem.rewards, "support": problem.support and problem.support.dense()}
        return {name: jnp.asarray(x) for name, x in seen.items() if x is not None}

    def act(self, problem, memory, state, key):
        return 0

    def update(self, problem, memory, step):
        return memory


@pytest.mark.parametrize(
    ("known", "parts"), [("rewards", ["rewards"]), (["support"], ["support"]), ((), []), (10, [])]
)
def test_a_users_learner_sees_what_it_asks_for_and_no_more(known, parts):
    env = small_garnet()
    truth = {"rewards": env.rewards, "support": env.transitions > 0}
    memory = sj.testing.replay(Peeking(known), env, steps=1)
    np.testing.assert_equal(jax.tree.map(np.asarray, memory), {part: truth[part] for part in parts})


def test_a_users_learner_is_checked_on_counts_in_the_slots_of_the_support():
    class Own(agents.PSRL):
        pass

    assert probe(*pair_up(Own(known="support"), masked_mdp()))[0].code


def test_a_label_shows_it_only_when_set():
    assert repr(agents.UCRL2B()) == "UCRL2B(delta=0.05, bonus_scale=1.0, rule='doubling')"
    assert repr(agents.UCRL2B(known={"support", "rewards"})).endswith(f", known={BOTH})")


def test_what_cannot_be_told_is_refused():
    def run(agent, env):
        sj.run(agent, env, horizon=10, seeds=1)

    with pytest.raises(ValueError, match="known must be 'rewards', 'support' or a list of them"):
        UCRL2(known="reward")
    with pytest.raises(ValueError, match="Peeking: known must be 'rewards', 'support' or a list"):
        run(Peeking(["rewards", "transitions"]), small_garnet())
    with pytest.raises(ValueError, match="needs a finite MDP with a table, not MountainCar"):
        run(UCRL2(known="rewards"), sj.envs.MountainCar())
    lingering = sj.TabularMDP([[[0.5, 0.5]], [[0, 1]]], [[0], [1]])
    with pytest.raises(ValueError, match="reach one another, and '0' and '1' cannot"):
        run(agents.PSRL(known="support"), lingering)
    UCRL2(known="support").prepare(sj.envs.ThreeState(theta=0))
    stats = Statistics.of([[[1, 1]], [[0, 1]]], [[0], [1]])
    with pytest.raises(ValueError, match="which its problem lacks"):
        SCALPlus(1.0, known="rewards").bonus(Problem.of(lingering), stats)


@dataclass(frozen=True)
class Slots(agents.EpisodicAgent):
    known: object = ()

    def init(self, problem):
        return jnp.zeros(problem.shape, int)

    def begin_episode(self, problem, stats, memory, key):
        plan = Plan.playing(jnp.full(problem.shape, 0.5))
        return (stats.counts.successors >= 0).sum(-1), plan, agents.Stop(steps=10)


@pytest.mark.parametrize(("known", "slots"), [((), 0), ("support", 4)])
def test_unused_slots_give_no_support_away(known, slots):
    np.testing.assert_array_equal(sj.testing.replay(Slots(known), small_garnet(), steps=1), slots)
