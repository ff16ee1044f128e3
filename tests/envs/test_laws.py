"""Reward laws: how they are written, and what a step pays under each."""

import pickle

import jax
import numpy as np
import pytest
from helpers import assert_same_run, random_mdp
from scipy import sparse, stats
from stepping import by_hand

import scaljax as sj
from scaljax.cli import printing
from scaljax.envs import Bernoulli, Discrete, Gaussian, RiverSwim, ThreeState
from scaljax.envs.finite import FiniteMDP
from scaljax.experiments.files import read_design
from scaljax.experiments.recipe import make_env
from scaljax.store.identity import describe, identity
from scaljax.study.classes import builtin_classes

LEVEL = 1e-4
STD = np.linspace(0.1, 3, 15).reshape(5, 3)
VALUES = np.linspace(0, 1, 75).reshape(5, 15).T.reshape(5, 3, 5)
CHANCES = np.random.default_rng(1).dirichlet(np.full(5, 5), (5, 3))
CHANCES[0] = [[0, 0, 1, 0, 0], [0.5, 0, 0, 0, 0.5], [0, 0.2, 0.3, 0.5, 0]]
LOTTERY = Discrete(VALUES, CHANCES)
GAUSSIAN = random_mdp(reward_noise=Gaussian(STD))
DISCRETE = sj.TabularMDP(GAUSSIAN.transitions, LOTTERY.means, reward_noise=LOTTERY)
ONE = [[[1.0]]]
REPEATS = """state,action,next_state,probability,reward
a,go,a,0.2,1
a,go,b,0.5,0.5
a,go,a,0.3,0
b,go,a,1,0.25
"""


def assert_gaussian(s, a, rewards):
    assert stats.kstest((rewards - GAUSSIAN.rewards[s, a]) / STD[s, a], "norm").pvalue > LEVEL


def assert_discrete(s, a, rewards):
    distance = np.abs(VALUES[s, a] - rewards[:, None])
    assert distance.min(1).max() < 1e-7
    seen = np.zeros(CHANCES.shape)
    np.add.at(seen, (s, a, distance.argmin(1)), 1)
    expected = seen.sum(-1, keepdims=True) * CHANCES
    assert not seen[CHANCES == 0].any()
    assert stats.chisquare(seen[CHANCES > 0], expected[CHANCES > 0], ddof=14).pvalue > LEVEL


LAWS = pytest.mark.parametrize(
    ("env", "check"),
    [(GAUSSIAN, assert_gaussian), (DISCRETE, assert_discrete)],
    ids=["Gaussian", "Discrete"],
)


@LAWS
@pytest.mark.parametrize("x64", [False, True])
def test_steps_by_hand_follow_the_law(env, check, x64):
    with jax.enable_x64(x64):
        following, rewards = by_hand(env, 2000)
    assert rewards.dtype == (np.float64 if x64 else np.float32)
    s, a, _ = np.indices(rewards.shape).reshape(3, -1)
    check(s, a, rewards.ravel())
    assert stats.pearsonr(following[3, 1], rewards[3, 1]).pvalue > LEVEL


@LAWS
@pytest.mark.filterwarnings("ignore:.*guarantee assumes")
def test_the_engine_follows_the_law_alone_and_batched(env, check):
    agent = sj.agents.UCRL2B(bonus_scale=0.1)
    run = sj.run(agent, env, horizon=3000, seeds=2, window=(0, 3000))
    s, a, rewards = (run[f"step_{x}"].to_numpy().ravel() for x in ("state", "action", "reward"))
    check(s.astype(int), a.astype(int), rewards)
    np.testing.assert_allclose(run.reward.isel(time=-1), run.step_reward.sum("step"))
    alone, batched = (
        sj.run(agent, env, horizon=3000, seeds=2, record=3, keep="counts", execution=execution)
        for execution in (None, sj.Execution(batched=True, block=64, workers=1))
    )
    assert_same_run(alone, batched)


def test_a_prize_too_rare_for_32_bits_can_be_won(x64):
    law = Discrete([0, 2.0**39], [1 - 2.0**-40, 2.0**-40])
    env = sj.TabularMDP(ONE, [[0.5]], reward_noise=law)
    noise, zero = env.sampler.reward_noise, np.uint32(0)
    words = np.array([2**64 - 2**24 - 2**14, 2**64 - 2**24 + 2**14], np.uint64)
    assert [noise.pay(0.5, zero, zero, noise.draw(w)).item() for w in words] == [0, 2**39]
    assert not env.bounded_rewards
    assert DISCRETE.bounded_rewards


@pytest.mark.parametrize(
    ("law", "spellings"),
    [
        (Gaussian(2), [2, 2.0, np.float32(2), np.array(2.0), {"name": "Gaussian", "std": 2}]),
        (Bernoulli(), ["bernoulli", "Bernoulli", np.array("bernoulli"), {"name": "Bernoulli"}]),
        (Gaussian(np.ones((6, 2))), [{"name": "gaussian", "std": [[1, 1]] * 6}]),
    ],
)
def test_spellings_give_one_mdp(law, spellings):
    env = RiverSwim(reward_noise=law)
    for other in [*(RiverSwim(reward_noise=x) for x in spellings), pickle.loads(pickle.dumps(env))]:
        assert (other, hash(other), describe(other)) == (env, hash(env), describe(env))
    assert env != RiverSwim()


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (RiverSwim(), "5a2416f7bd6f5ba5d7735ecb"),
        (ThreeState(), "bc52ecb4bea5053a8f6a885e"),
        (ThreeState(reward_noise=Bernoulli()), "bc52ecb4bea5053a8f6a885e"),
        (sj.TabularMDP(ONE, [[0.5]]), "0bb38e40f93259cc2b9dfa4b"),
        (sj.TabularMDP(ONE, [[0.5]], reward_noise="bernoulli"), "d995b7730f4b0a9e3f78d5c9"),
        (sj.TabularMDP(ONE, [[0.5]], reward_noise=Bernoulli()), "d995b7730f4b0a9e3f78d5c9"),
    ],
)
def test_stored_work_keeps_its_identity(env, name):
    assert identity(sj.agents.PSRL(), env, "", "step") == (name, [])


def test_each_law_has_its_own_identity_and_label():
    wide = [Gaussian(np.full((20, 2), std)) for std in (1, 2)]
    envs = [RiverSwim(20, reward_noise=law) for law in (None, "bernoulli", 1, 2, *wide)]
    assert len({identity(None, env, "", "step")[0] for env in envs}) == 6
    assert len({repr(env) for env in envs if repr(env).isprintable()}) == 6
    assert repr(envs[0]) == "RiverSwim(states=20)"
    assert repr(envs[2]) == "RiverSwim(states=20, reward_noise=Gaussian(std=1.0))"
    assert repr(ThreeState()) == "ThreeState(theta=0.005)"


def test_every_built_in_mdp_takes_a_law_and_keeps_its_means():
    classes = builtin_classes(on_env=True)
    for name in classes.keys() - {"TabularMDP", "Cloned"}:
        if issubclass(classes[name], FiniteMDP):
            plain, noisy = classes[name](), classes[name](reward_noise=0.5)
            assert (plain.bounded_rewards, noisy.bounded_rewards) == (True, False)
            np.testing.assert_array_equal(noisy.rewards, plain.rewards)
    assert ThreeState().sampler.bernoulli
    assert ThreeState(reward_noise=None).sampler.fixed_rewards
    assert RiverSwim(reward_noise=0).sampler.fixed_rewards


def test_a_law_keeps_a_copy_of_its_arrays():
    std = np.ones((6, 2))
    law = Gaussian(std)
    std[0] = 5
    assert law.std.max() == 1


def test_a_discrete_law_sets_the_means_to_its_own():
    env = sj.TabularMDP(ONE, [[0.333333]], reward_noise=Discrete([0, 1], [2 / 3, 1 / 3]))
    assert sj.solve(env).gain == 1 / 3
    fair = Discrete([-0.3, 0.1], [0.25, 0.75])  # In float64 its mean is not quite 0.
    assert sj.TabularMDP(ONE, [[0]], reward_noise=fair).rewards.item() == 0


def test_a_pair_that_is_not_allowed_needs_no_law():
    law = Discrete([[[9, 9], [0, 1], [9, 9]]], [[[0, 0], [0.5, 0.5], [1, 0]]])
    env = sj.TabularMDP([[[1]] * 3], [[0, 0.5, 0]], allowed=[[0, 1, 0]], reward_noise=law)
    assert env.bounded_rewards
    assert [set(paid) for paid in by_hand(env, 50)[1][0]] == [{0}, {0, 1}, {0}]


@pytest.mark.parametrize(
    ("law", "spread"),
    [(Gaussian(3), 3), (Discrete([[[-7, 1], [5, 13]]], [0.5, 0.5]), 4)],
    ids=["Gaussian", "Discrete"],
)
def test_rescale_takes_a_law_in_the_units_of_the_rewards(law, spread):
    env = sj.TabularMDP([[[1], [1]]], [[-3, 9]], reward_noise=law, rescale=True, r_max=2)
    offset, scale = env.table.reward_map
    assert (offset, scale) == ((-3, 6) if spread == 3 else (-7, 10))
    assert env.bounded_rewards == (spread == 4)
    paid = offset + scale * by_hand(env, 10_000)[1][0]
    np.testing.assert_allclose(paid.mean(-1), [-3, 9], atol=0.15)
    np.testing.assert_allclose(paid.std(-1), spread, rtol=0.03)
    assert sj.solve(env).unscaled_gain == pytest.approx(9)


def test_hidden_states_take_their_laws_with_them():
    p, visible = np.tile([0, 0.5, 0.5], (3, 1, 1)), {"start": 1, "hide_unreachable": True}
    law = Discrete([[[0, 0.1]], [[0.2, 0.4]], [[0.5, 1]]], [0.5, 0.5])
    discrete = sj.TabularMDP(p, law.means, reward_noise=law, **visible)
    paid = by_hand(discrete.for_learner(), 2000)[1]
    np.testing.assert_allclose([np.unique(x) for x in paid], law.values[1:, 0], rtol=1e-6)
    gaussian = discrete.replace(reward_noise=Gaussian([[9], [1], [2]]))
    paid = by_hand(gaussian.for_learner(), 2000)[1]
    np.testing.assert_allclose(paid.std(-1), [[1], [2]], rtol=0.06)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(-1), "std must be greater than or equal to 0, not -1"),
        (lambda: Gaussian(np.inf), "std must be a finite number"),
        (lambda: Gaussian("0.5"), "std must be a number, not '0.5'"),
        (lambda: Gaussian([0.1, 0.5]), r"a number or \[S, A\], not of shape \(2,\)"),
        (lambda: Gaussian([[1, -2]]), "std must be 0 or more, not -2"),
        (lambda: Gaussian([[1, np.nan]]), "std must be finite numbers, not nan"),
        (lambda: Gaussian(np.ones((2, 6))), r"shape \[S, A\] = \(6, 2\), not \(2, 6\)"),
        (lambda: Discrete([0, 1], [1]), r"not \(2,\) and \(1,\)"),
        (lambda: Discrete([], []), r"must each have shape"),
        (lambda: Discrete([[0, 1]], [[0, 1]]), r"must each have shape"),
        (lambda: Discrete([0, 1], [1.5, -0.5]), "0 or more, not -0.5"),
        (lambda: Discrete([0, 1], [0, 0]), "the probabilities sum to 0, not 1"),
        (lambda: Discrete([0, 1], [[[1, 0], [0.5, 0.4]]]), "state 0, action 1 sum to 0.9"),
        (lambda: Discrete([0], np.zeros((6, 2, 1))), "state 0, action 0 sum to 0"),
        (lambda: Discrete([0], np.ones((5, 2, 1))), r"\(6, 2\), not \(5, 2, 1\)"),
        (lambda: Discrete([0, 1], [0.5, 0.5]), "action 0 is 0.5, but its reward is 0.005"),
        (lambda: Discrete(RiverSwim().rewards[..., None] - 1e-7, [1]), "-1e-07, outside"),
        (lambda: True, "reward_noise must be .* not True"),
        (lambda: -1, "RiverSwim: reward_noise: Gaussian: std must be"),
        (lambda: Gaussian, "call it to make one"),
        (lambda: {"std": 1}, "needs name ="),
        (lambda: {"name": "Gausian", "std": 1}, "did you mean 'Gaussian'"),
        (lambda: {"name": "Gaussian", "sd": 1}, "did you mean 'std'"),
        (lambda: {"name": "Gaussian"}, "Gaussian needs 'std'"),
    ],
)
def test_a_bad_law_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        sj.solve(RiverSwim(reward_noise=make()))


def test_laws_in_an_experiment_file(tmp_path):
    (tmp_path / "laws.toml").write_text("""
        horizon = 10
        agents.PSRL.name = "PSRL"
        envs.river = {name = "RiverSwim", reward_noise = {name = "Gaussian", std = 0.5}}
        [envs.coin]
        name = "TabularMDP"
        transitions = [[[1]]]
        rewards = [[0.5]]
        reward_noise = {name = "Discrete", values = [-1, 2], probabilities = [0.5, 0.5]}
    """)
    river, coin = read_design(tmp_path / "laws.toml").envs.values()
    assert river == RiverSwim(reward_noise=Gaussian(0.5))
    assert coin.reward_noise == Discrete([-1, 2], [0.5, 0.5])
    assert make_env(describe(river), tmp_path) == river


def test_a_sweep_of_the_standard_deviation_scales_the_same_noise():
    grid = {"reward_noise": [0.5, 1, 4]}
    results = sj.sweep(sj.agents.Uniform(), random_mdp(), grid, horizon=100, seeds=2)
    assert results.reward_noise.to_numpy().tolist() == [0.5, 1, 4]
    half, one, four = results.reward.transpose("reward_noise", ...).to_numpy()
    assert np.abs(one - half).max() > 1
    np.testing.assert_allclose(four - one, 6 * (one - half), atol=1e-10)


def test_the_command_lists_the_laws():
    rows = [line.split(maxsplit=1) for line in printing.catalogue().splitlines()]
    for row in (["Bernoulli"], ["Discrete", "values, probabilities"], ["Gaussian", "std"]):
        assert row in rows


def test_rows_with_one_successor_and_different_rewards(tmp_path):
    (path := tmp_path / "mdp.csv").write_text(REPEATS)
    mean = sj.TabularMDP.from_file(path, as_written=False)
    assert mean.replace(start="b").table.outcome_rewards.tolist() == [0.4, 0.5, 0.25]
    assert mean.table.noise is None

    written = make_env({"file": "mdp.csv"}, tmp_path)
    assert describe(written) == describe(written.replace(as_written=True)) != describe(mean)
    assert (sj.solve(written).gain, written.bounded_rewards) == (sj.solve(mean).gain, True)
    following, paid = by_hand(written, 10_000)
    outcomes, seen = np.unique(np.c_[following[0, 0], paid[0, 0]], axis=0, return_counts=True)
    assert outcomes.tolist() == [[0, 0], [0, 1], [1, 0.5]]
    assert stats.chisquare(seen, [3000, 2000, 5000]).pvalue > LEVEL
    assert (paid[1] == 0.25).all()


def test_a_law_does_not_average_rows_unasked(tmp_path):
    (path := tmp_path / "mdp.csv").write_text(REPEATS)
    written = sj.TabularMDP.from_file(path)
    message = "state 'a', action 'go' leads to state 'a' with the rewards 1 and 0.*as_written"
    with pytest.raises(ValueError, match=message):
        written.replace(reward_noise=0.5)
    member = sj.envs.family(lambda: written)()
    for source in (written, member, sj.envs.Cloned(member, 2, 1)):
        with pytest.raises(ValueError, match=message):
            sj.envs.Cloned(source, 2, 1, reward_noise=0.5)
    with pytest.raises(ValueError, match="set only one"):
        written.replace(reward_noise="bernoulli", as_written=True)
    assert not written.replace(reward_noise=0.5, as_written=False).bounded_rewards
    # A coin with each row's mean is a coin with their mean.
    coin = written.replace(reward_noise="bernoulli")
    assert describe(coin) == describe(coin.replace(as_written=False))
    assert describe(coin.replace(reward_noise=None)) == describe(written)


def coin_from_sparse_matrices(rewards=(0.0, 1.0), places=([0, 0], [0, 0])):
    chances = sparse.coo_array(([0.75, 0.25], ([0, 0], [0, 0])))
    return sj.TabularMDP([chances], [sparse.coo_array((rewards, places))])


def test_sparse_matrices_that_repeat_a_transition_list_its_outcomes():
    assert coin_from_sparse_matrices().rewards.item() == 0.25
    assert coin_from_sparse_matrices([0.75, 0.75]).rewards.item() == 0.75
    with pytest.raises(ValueError, match="each entry needs its own reward"):
        coin_from_sparse_matrices([0, 0.5, 0.5], ([0] * 3, [0] * 3))


@pytest.mark.parametrize("method", ["step", "leap"])
def test_repeated_rows_keep_their_variance_in_a_run(tmp_path, method):
    (path := tmp_path / "coin.csv").write_text(REPEATS.split()[0] + "\ns,a,s,0.75,0\ns,a,s,0.25,1")
    envs = {"table": sj.TabularMDP.from_file(path), "arrays": coin_from_sparse_matrices()}
    study = {"horizon": 2000, "seeds": 1, "record": np.arange(1, 201) * 10, "method": method}
    totals = sj.run(sj.agents.Uniform(), envs, **study).reward.squeeze().to_numpy()
    for wins in np.diff(totals, prepend=0):
        assert (wins == wins.round()).all()
        assert (wins.mean(), wins.var()) == pytest.approx((2.5, 10 * 0.25 * 0.75), rel=0.3)
