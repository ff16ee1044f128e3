"""MDPs that change and learners that restart, against plain versions, step for step."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import plain
import pytest
import xarray as xr
from helpers import assert_same_run, random_mdp, small_garnet

import scaljax as sj
from scaljax.agents import RVIQUCB, TSDE, UCRL2, Restarted, Uniform
from scaljax.envs import Discrete, Gaussian, Switching

pytestmark = pytest.mark.filterwarnings("ignore:.*this learner has no")
HORIZON, CHANGES, RESTARTS = 1200, [300, 301, 900], [1, 301, 650]
FIRST, SECOND, THIRD = (small_garnet(seed=seed) for seed in range(3))
GARNETS = Switching([FIRST, SECOND, THIRD, FIRST], CHANGES)
COINS = Switching([random_mdp(seed, reward_noise="bernoulli") for seed in range(4)], CHANGES)
EPISODIC, STEPWISE = UCRL2(constants="experiment"), RVIQUCB(8.0)
EVERY_STEP = {"horizon": HORIZON, "record": HORIZON, "window": (0, HORIZON)}
LANES, INLINE = sj.Execution(inline_plans=False), sj.Execution(inline_plans=True, block=64)


def assert_steps(results, env, steps):
    """The steps are these, and each is measured against the MDP that was in force for it."""
    found = np.column_stack([results.step_state, results.step_action, results.step_reward])
    np.testing.assert_array_equal(found, steps)
    solutions = [sj.solve(mdp) for mdp in env.envs]
    stage = np.searchsorted(env.at, np.arange(len(steps)), "right")
    s, a = steps[:, :2].T.astype(int)
    gains = np.array([solution.gain for solution in solutions])[stage]
    gaps = np.array([solution.gaps for solution in solutions])[stage, s, a]
    np.testing.assert_allclose(results.regret, np.cumsum(gains - steps[:, 2]), atol=1e-9)
    np.testing.assert_allclose(results.gap_regret, np.cumsum(gaps), atol=1e-9)
    by_pair = np.zeros(results.counts.shape)
    np.add.at(by_pair, (s, a), gaps)
    np.testing.assert_allclose(results.gap_regret_by_pair, by_pair, atol=1e-9)


@pytest.mark.parametrize(
    ("restarts", "execution"), [([], LANES), (RESTARTS, LANES), (RESTARTS, INLINE)]
)
def test_same_steps_as_figure_1(restarts, execution):
    agent, keep = Restarted(EPISODIC, restarts), ["episodes", "counts"]
    results = sj.run(agent, GARNETS, seeds=[7, 8], keep=keep, execution=execution, **EVERY_STEP)
    for seed in (7, 8):
        steps, episodes, _ = plain.figure_1(EPISODIC, GARNETS, seed, HORIZON, restarts)
        own = results.sel(seed=seed).squeeze().dropna("episode", subset=["episode_start"])
        assert_steps(own, GARNETS, steps)
        np.testing.assert_array_equal(own.episode_start, episodes[:, 0])
        np.testing.assert_allclose(own.episode_gain, episodes[:, 1], rtol=1e-9)


def test_same_steps_as_plain_posterior_sampling():
    """TSDE has a memory and limits the steps of an episode, and these rewards are noisy."""
    steps, _ = plain.posterior_sampling(TSDE(), COINS, 7, HORIZON, RESTARTS)
    results = sj.run(Restarted(TSDE(), RESTARTS), COINS, seeds=[7], keep="counts", **EVERY_STEP)
    assert_steps(results.squeeze(), COINS, steps)


@pytest.mark.parametrize("restarts", [[], RESTARTS])
def test_same_steps_as_plain_q_learning(restarts):
    agent = Restarted(STEPWISE, restarts)
    results = sj.run(agent, GARNETS, seeds=[3, 4], keep=["values", "counts"], **EVERY_STEP)
    for seed in (3, 4):
        steps, q = plain.q_learning(STEPWISE, GARNETS, seed, HORIZON, restarts)
        own = results.sel(seed=seed).squeeze()
        assert_steps(own, GARNETS, steps)
        np.testing.assert_allclose(own["values"], q.max(1), rtol=1e-9)


@pytest.mark.parametrize("agent", [EPISODIC, STEPWISE], ids=["episodic", "stepwise"])
def test_cases_with_other_times_share_a_batch_and_keep_their_numbers(agent):
    grid = {("env_at", "agent_at"): [(CHANGES, RESTARTS), ([5, 600, 700], [90, 600, 999])]}
    study = Restarted(agent, RESTARTS), GARNETS, grid
    options = {"horizon": HORIZON, "seeds": 2, "record": 7, "keep": "counts"}
    batch = sj.Execution(batched=True, workers=1, block=64)
    apart = sj.sweep(*study, **options)
    rounded = ["reward", "regret", "gap_regret", "gap_regret_by_pair", "planned_gain"]
    assert_same_run(sj.sweep(*study, **options, execution=batch), apart, [*rounded, "planned_span"])
    assert (apart.counts[0, 0] != apart.counts[0, 1]).any()


def test_replay_plays_the_run():
    study = Restarted(STEPWISE, [2, 5, 7]), GARNETS.replace(at=[1, 2, 6])
    memory = sj.testing.replay(*study, steps=9)
    results = sj.run(*study, horizon=9, seeds=1, keep="memory").squeeze()
    np.testing.assert_allclose(results.memory_q, memory.q, atol=1e-12)


def test_simulation_plays_the_run(x64):
    agent = Restarted(STEPWISE, RESTARTS)
    init, step = sj.simulation(agent, GARNETS)
    state, step = jax.jit(jax.vmap(init))(jnp.arange(2)), jax.jit(jax.vmap(step, (0, None)))
    while state.position.t[0] < HORIZON:
        state, info = step(state, HORIZON)
    results = sj.run(agent, GARNETS, horizon=HORIZON, seeds=2, record=1)
    np.testing.assert_allclose(info.gap_regret, results.gap_regret.squeeze(), rtol=1e-12)


def test_the_shared_slots_hold_each_mdps_own_law():
    """The plain versions take their alias columns from the package, so these are checked here."""
    sampler = GARNETS.sampler
    states, actions, slots = sampler.shape
    width, successors = int(sampler.columns), sampler.successors
    successors = np.arange(slots) if successors is None else successors.reshape(-1, slots)
    successors = np.broadcast_to(successors, (states * actions, slots))[:, :width]
    pairs = np.arange(states * actions)[:, None]
    for entries, mdp in zip(sampler.entries.reshape(3, -1, slots), GARNETS.envs, strict=False):
        keeps = (entries[:, :width] >> 32) / 2**32
        aliases = (entries[:, :width] % 2 ** (slots - 1).bit_length()).astype(int)
        law = np.zeros((states * actions, states))
        np.add.at(law, (pairs, successors), keeps / width)
        np.add.at(law, (pairs, successors[pairs, aliases]), (1 - keeps) / width)
        np.testing.assert_allclose(law.reshape(states, actions, -1), mdp.transitions, atol=1e-8)


def ring(move, pay, states=20, **options):
    """Its one action goes `move` states on. With 20 states, the slots are sparse."""
    p = np.roll(np.eye(states), move, 1)[:, None]
    return sj.TabularMDP(p, pay * np.arange(states) / states, **options)


@pytest.mark.parametrize("method", ["step", "leap"])
def test_the_change_comes_at_the_very_step(method):
    at = [10**4 + 1, 10**4 + 2] if method == "step" else [10**12 + 1, 10**12 + 2]
    env, horizon = Switching([ring(1, 1.0), ring(7, 0.5), ring(3, 0.25)], at), at[1] + 3
    options = {"horizon": horizon, "seeds": 2, "method": method, "keep": "counts"}
    results = sj.run(Uniform(), env, record=1, **options).squeeze()
    # After whole rounds: state 0 in the first MDP, 1 in the second, and 8, 11 and 14 in the third.
    rounds = at[0] // 20
    visits = rounds + np.isin(np.arange(20), [0, 1, 8, 11, 14])
    np.testing.assert_array_equal(results.counts, [visits] * 2)
    paid = 9.5 * rounds + 0.5 * 1 / 20 + 0.25 * 33 / 20
    np.testing.assert_allclose(results.reward, paid, rtol=1e-15)
    optimal = 0.475 * (at[0] + 0.5 + 3 * 0.25)
    np.testing.assert_allclose(results.regret, optimal - paid, atol=1e-15 * horizon)


def bandit(*means, **options):
    return sj.TabularMDP([[[1.0]] * len(means)], [means], **options)


@pytest.mark.parametrize("method", ["step", "leap"])
@pytest.mark.parametrize(
    ("laws", "variances"),
    [
        ((None, Gaussian(0.5), Gaussian(0.25)), (0, 0.25, 0.0625)),
        (("bernoulli", None, Discrete([0.5, 1.0], [0.5, 0.5])), (0.1875, 0, 0.0625)),
    ],
    ids=["gaussian", "prizes"],
)
def test_each_stage_pays_by_its_own_law(laws, variances, method):
    means = 0.25, 0.5, 0.75
    envs = [bandit(mean, reward_noise=law) for mean, law in zip(means, laws, strict=True)]
    options = {"horizon": 300, "seeds": 400, "record": 3, "method": method}
    results = sj.run(Uniform(), Switching(envs, [100, 200]), **options)
    sums = np.diff(results.reward[0], prepend=0)
    assert (abs(sums.mean(0) - 100 * np.array(means)) <= 4 * np.sqrt(variances) / 2).all()
    np.testing.assert_allclose(sums.var(0), 100 * np.array(variances), rtol=0.3)


def test_leaps_have_the_law_of_steps():
    agent, options = Restarted(EPISODIC, RESTARTS), {"horizon": HORIZON, "record": 2, "seeds": 300}
    stepped, leaped = (
        sj.run(agent, GARNETS, method=method, keep=["counts", "episodes"], **options)
        for method in ("step", "leap")
    )
    for name in ("reward", "gap_regret", "counts", "episodes"):
        error = np.sqrt((stepped[name].var("seed") + leaped[name].var("seed")) / 300)
        assert (abs(stepped[name].mean("seed") - leaped[name].mean("seed")) <= 4 * error).all()
    assert (leaped.episode_start.isin(RESTARTS).sum("episode") == 3).all()
    by_pair = leaped.gap_regret_by_pair.sum(["state", "action"])
    np.testing.assert_allclose(by_pair, leaped.gap_regret[..., -1], rtol=1e-12)


@pytest.mark.parametrize(
    ("agent", "method"), [(EPISODIC, "step"), (EPISODIC, "leap"), (STEPWISE, "step")]
)
def test_a_switch_between_equal_mdps_gives_the_numbers_of_no_switch(agent, method):
    def numbers(env):
        return sj.run(agent, env, horizon=HORIZON, seeds=3, record=7, keep="counts", method=method)

    xr.testing.assert_equal(numbers(Switching([FIRST, small_garnet()], 300)), numbers(FIRST))
    longer = Switching(
        [FIRST, small_garnet(), SECOND, THIRD, THIRD, FIRST], [9, 300, 301, 500, 900]
    )
    xr.testing.assert_equal(numbers(longer), numbers(GARNETS))


def test_a_seed_meets_the_first_mdps_noise_until_the_change():
    options = {"horizon": 300, "seeds": 2, "record": 1, "window": (0, 300)}
    changing, still = (sj.run(TSDE(), env, **options) for env in (COINS, COINS.envs[0]))
    names = ["step_state", "step_action", "step_reward"]
    xr.testing.assert_equal(changing[names], still[names])


METRICS = {
    "best": sj.Metric(lambda e: e.truth.gain),
    "drift": sj.Metric(lambda e: e.truth.dot(jnp.arange(12.0))[0, 0]),
    "clock": sj.Metric(lambda e: e.stats.t),
    "seen": sj.Metric(lambda e: e.stats.counts.weights.sum() + e.stats.visits.sum()),
    "paid": sj.Metric(lambda e: e.stats.reward_sums.sum()),
}


def assert_metrics(found, steps, t, since, paid):
    """Those of the MDPs of these `steps`, for a learner that has lived from `since` to `t`."""
    mdps = [GARNETS.envs[stage] for stage in np.searchsorted(CHANGES, steps)]
    np.testing.assert_allclose(found["best"], [sj.solve(mdp).gain for mdp in mdps])
    np.testing.assert_allclose(found["drift"], [mdp.transitions[0, 0] @ range(12) for mdp in mdps])
    np.testing.assert_array_equal(found["clock"], t - since + 1)
    np.testing.assert_array_equal(found["seen"], 2 * (t - since))
    np.testing.assert_array_equal(found["paid"], np.r_[0, paid][t] - np.r_[0, paid][since])


def test_a_plans_metrics_see_the_next_steps_mdp_and_the_learners_own_statistics():
    metrics = METRICS | {"played": sj.Metric(lambda e: e.played.sum())}
    metrics = {name: dataclasses.replace(x, keep="episodes") for name, x in metrics.items()}
    agent = Restarted(EPISODIC, RESTARTS)
    results = sj.run(agent, GARNETS, seeds=1, metrics=metrics, **EVERY_STEP).squeeze()
    t = results.episode_start.to_numpy().astype(int)
    since = np.r_[0, RESTARTS][np.searchsorted(RESTARTS, t, "right")]
    found = {name: results[f"episode_{name}"] for name in metrics}
    assert_metrics(found, t + 1, t, since, results.reward)
    np.testing.assert_array_equal(found["played"], np.diff(t, prepend=0))


def test_a_per_step_learners_metrics_see_the_last_steps_mdp():
    agent = Restarted(STEPWISE, RESTARTS)
    results = sj.run(agent, GARNETS, seeds=1, metrics=METRICS, **EVERY_STEP).squeeze()
    t = results.time.to_numpy()
    assert_metrics(results, t, t, np.r_[0, RESTARTS][np.searchsorted(RESTARTS, t)], results.reward)


class Witness(sj.agents.StepAgent):
    """Remembers how it was begun, and its last clock."""

    def init(self, problem):
        return jnp.array([problem.start, jax.random.uniform(problem.key), 0])

    def act(self, problem, memory, state, key):
        return problem.any_action(state, key)

    def update(self, problem, memory, step):
        return memory.at[2].set(step.t)

    def diagnostics(self, problem, memory):
        return {"first": memory[0], "luck": memory[1], "clock": memory[2], "told": problem.start}


def test_a_users_learner_begins_where_it_stands_with_a_new_key():
    results = sj.run(Restarted(Witness(), RESTARTS), FIRST, seeds=3, **EVERY_STEP).squeeze()
    since = np.r_[0, RESTARTS][np.searchsorted(RESTARTS, results.time)]
    assert (results.clock == results.time - since).all()
    np.testing.assert_array_equal(results["first"], results.step_state[:, since])
    np.testing.assert_array_equal(results.told, results["first"])
    assert len(np.unique(results.luck)) == 3 * 4


def test_a_restart_forgets_successors_while_their_slots_grow(tmp_path):
    agent, env = Restarted(sj.agents.SCCALPlus(1.0, 1.0), [20, 700]), sj.envs.SmoothDrift(12)
    options = {
        "seeds": 2,
        "record": "log",
        "metrics": {"seen": METRICS["seen"], "t": lambda e: e.t},
    }
    tight = {"execution": sj.Execution(slots=1), "out": tmp_path}
    sj.run(agent, env, horizon=100, **options, **tight)
    results = sj.run(agent, env, horizon=1000, **options, **tight)
    since = np.array([0, 20, 700])[np.searchsorted([20, 700], results["t"], "right")]
    np.testing.assert_array_equal(results.seen, 2 * (results["t"] - since))
    roomy = sj.run(agent, env, horizon=1000, **options, execution=sj.Execution(slots=12))
    assert_same_run(results, roomy)


def test_each_stage_pays_by_its_own_transitions():
    rng = np.random.default_rng(0)
    p, paid = rng.dirichlet(np.ones(5), (5, 3)), rng.random((3, 5, 3, 5))
    paid[1] = paid[1, ..., :1]
    env = Switching([sj.TabularMDP(p, r) for r in (paid[0], paid[1, ..., 0], paid[2])], [1, 2])
    pairs, keys = np.arange(15), jax.random.split(jax.random.key(0), 15)

    @jax.jit
    def played(table):
        mdp = env.sampler.in_force(table)
        return jax.vmap(lambda i, key: mdp.step(i // 3, i % 3, mdp.noise(key)))(pairs, keys)

    for table in range(3):
        following, rewards = played(np.int32(table))
        np.testing.assert_allclose(rewards, paid[table, pairs // 3, pairs % 3, following], 1e-6)
