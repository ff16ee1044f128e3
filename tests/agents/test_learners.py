import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_same_run, masked_mdp, small_garnet
from scipy import stats

import scaljax as sj
from scaljax import agents
from scaljax.agents import RVIQ, Problem, SCALPlus, SCCALPlus, Schedule, Statistics
from scaljax.agents.psrl import dirichlet
from scaljax.study.classes import builtin_classes

EVERY = {
    "SCALPlus": SCALPlus(7.0),
    "SCCALPlus": SCCALPlus(7.0, 1.0),
    "SCAL": agents.SCAL(7.0),
    "SCAL, Bernstein": agents.SCAL(7.0, sets="bernstein"),
    "UCRL2": agents.UCRL2(),
    "UCRL2B": agents.UCRL2B(),
    "KLUCRL": agents.KLUCRL(),
    "PSRL": agents.PSRL(),
    "TSDE": agents.TSDE(),
    "DSPSRL": agents.DSPSRL(),
    "OptimisticQLearning": agents.OptimisticQLearning(constants="experiment"),
    "RVIQ": RVIQ(7.0),
    "RVIQUCB": agents.RVIQUCB(7.0),
    "Uniform": agents.Uniform(),
    "Optimal": agents.Optimal(),
}


def test_the_list_above_is_whole():
    in_test_baselines = {"UCRL3", "TUCRL", "FOCUS", "IMEDRL", "DifferentialQ"}
    on_boxes = {"UCCRL", "LinearQ"}
    elsewhere = in_test_baselines | on_boxes | {"Restarted"}
    assert builtin_classes(on_env=False).keys() <= EVERY.keys() | elsewhere


@pytest.mark.parametrize("name", EVERY)
def test_check_agent_passes_on_an_mdp_with_a_mask(name):
    """The check watches every step and plan for an action that is not allowed."""
    env = masked_mdp()
    assert sj.testing.check_agent(EVERY[name], env, steps=2000, seeds=2) is None


@pytest.mark.parametrize(
    "name", ["SCAL, Bernstein", "UCRL2B", "KLUCRL", "PSRL", "OptimisticQLearning"]
)
def test_sublinear_regret_on_riverswim(name):
    results = sj.run(EVERY[name], sj.envs.RiverSwim(), horizon=4e6, seeds=4, record=[4e5])
    early, late = results.gap_regret.mean("seed").squeeze().to_numpy()
    assert late < 10**0.6 * early
    assert results.regret[..., -1].max() < 0.05 * 4e6 * results.true_gain


def test_the_reference_lines():
    env = sj.envs.RiverSwim()
    results = sj.run([agents.Optimal(), agents.Uniform()], env, horizon=1e5, seeds=20, record=1)
    assert not results.gap_regret.sel(agent="Optimal").any()
    stationary = np.linalg.matrix_power(env.transitions.mean(1), 1000)[0]
    rates = results.reward.mean("seed").squeeze() / 1e5
    assert rates.to_numpy() == pytest.approx([0.428622, stationary @ env.rewards.mean(1)], rel=0.03)


@pytest.mark.parametrize("agent", [SCALPlus("true"), agents.SCAL("true"), agents.UCRL2()], ids=repr)
def test_the_planned_gain_is_optimistic(agent):
    """Lemma 1, in every episode, up to the planner's tolerance."""
    results = sj.run(agent, small_garnet(), horizon=1e6, seeds=10, keep="episodes")
    tolerance = 1 / np.sqrt(results.episode_start + 1)
    assert (results.episode_gain + tolerance / 2 - results.true_gain).min() >= 0


def test_the_papers_learners_run_everywhere():
    paper = [agents.UCRL2(), agents.SCAL(2.0), SCALPlus(2.0)]
    on_cells = sj.run(paper, sj.envs.SmoothDrift(3), horizon=500, seeds=1, keep="counts")
    others = [RVIQ(), agents.RVIQUCB(9.0), SCCALPlus(9.0, 1.0)]
    on_states = sj.run(others, masked_mdp(), horizon=500, seeds=1, keep="counts")
    for results in (on_cells, on_states):
        assert (results.counts.sum(["state", "action"]) == 500).all()


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        # 2.5·sqrt(ln(20·3584·99/0.05)/99) + 1.5/100, and then + 2.5·5·(√3/8)^α.
        (SCALPlus(1.5), 1.1036),
        (SCCALPlus(1.5, 5.0), 1.1036 + 2.7063),
        (SCCALPlus(1.5, 5.0, 0.5), 1.1036 + 5.8163),
        # 2.5·sqrt(ln(3584·100)/(4·99)), and then + 2.5·5/512.
        (SCALPlus(1.5, constants="experiment"), 0.44928),
        (SCCALPlus(1.5, 5.0, constants="experiment"), 0.44928 + 0.024414),
    ],
    ids=repr,
)
def test_the_bonus_against_worked_values(agent, expected):
    seen = Statistics(jnp.array(1e4), jnp.array([[99]]), None, None, None, 1.0)
    bonus = agent.bonus(Problem.of(sj.envs.ShipSteering()), seen)
    assert bonus.item() == pytest.approx(expected, abs=1e-4)


class Doubled(SCALPlus):
    def bonus(self, problem, stats):
        return 2 * super().bonus(problem, stats)


class Flat(SCALPlus):
    def bonus(self, problem, stats):
        return jnp.ones_like(stats.n)


@pytest.mark.parametrize(
    ("agent", "unscaled"),
    [
        (SCALPlus(1.5), 1.1036),
        (SCCALPlus(1.5, 5.0), 3.8099),
        (Doubled(1.5), 2.2072),
        (Flat(1.5), 1),
    ],
    ids=repr,
)
def test_a_bonus_holds_its_scale_once(agent, unscaled):
    seen = Statistics(jnp.array(1e4), jnp.array([[99]]), None, None, None, 1.0)
    bonus = agent.replace(bonus_scale=0.03).bonus(Problem.of(sj.envs.ShipSteering()), seen)
    assert bonus.item() == pytest.approx(0.03 * unscaled, rel=1e-4)


def test_the_plan_adds_the_bonus_that_is_reported():
    """With one pair, the planned gain is r̄ + b."""
    agent, problem = Flat(1.5, bonus_scale=0.03), Problem.of(sj.TabularMDP([[[1]]], [[0.5]]))
    problem = problem.replace(implicit_steps=False)
    arguments = problem, Statistics.of([[[10]]], [[5.0]]), jnp.zeros(1), jax.random.key(0)
    assert jax.jit(Flat.plan)(agent, *arguments).gain == pytest.approx(0.53)


def test_theorem_2_cells():
    assert agents.theorem_2_cells(2e8, 2, 1.0) == 100
    assert agents.theorem_2_cells(4e6, 4, 2.0, 0.5) == 100
    assert agents.theorem_2_cells(10, 2, 0.0) == 1


def test_posterior_draws_are_finite_and_follow_the_dirichlet(x64):
    draw = jax.jit(lambda w: dirichlet(jnp.uint64(3), jnp.tile(w, (20_000, 1))))
    for weights in ([0.01, 0.01, 0.01], [0.01, 1, 1e7], [1e7, 1e7, 1e7], [0.5, 2, 30]):
        p = np.asarray(draw(np.array(weights, float)))
        assert np.isfinite(p).all()
        np.testing.assert_allclose(p.sum(1), 1)
        marginal = stats.beta(weights[1], weights[0] + weights[2])
        below = (p[:, 1, None] < marginal.ppf([0.1, 0.3, 0.5])).mean(0)
        assert below == pytest.approx([0.1, 0.3, 0.5], abs=0.015)


def test_a_schedule_as_data_as_a_function_and_as_a_constant():
    arguments = {"init_value": 1.0, "end_value": 0.1, "transition_steps": 50}
    rates = {
        "data": Schedule("linear_schedule", **arguments),
        "table": {"name": "linear_schedule", **arguments},
        "function": optax.linear_schedule(**arguments),
        "flat": Schedule("constant_schedule", value=0.25),
        "constant": 0.25,
    }
    learners = {name: RVIQ(step_size=rate, epsilon=rate) for name, rate in rates.items()}
    results = sj.run(learners, masked_mdp(), horizon=2000, seeds=1, keep="values")
    run = {name: results.sel(agent=name, drop=True) for name in rates}
    assert_same_run(run["data"], run["table"])
    assert_same_run(run["data"], run["function"])
    assert_same_run(run["flat"], run["constant"])
    assert not run["data"].equals(run["flat"])


def test_nested_schedules_as_an_experiment_file_gives_them():
    cycle = {"init_value": 0.0, "peak_value": 0.5, "warmup_steps": 2, "decay_steps": 4}
    scales = {"10": 0.5, "2": 0.25}
    parts = [
        {"name": "sgdr_schedule", "cosine_kwargs": [cycle, cycle | {"peak_value": 1.0}]},
        {"name": "piecewise_constant_schedule", "init_value": 1, "boundaries_and_scales": scales},
    ]
    rate = RVIQ(epsilon={"name": "join_schedules", "schedules": parts, "boundaries": [8]}).epsilon
    expected = [0, 0.25, 0.5, 0.25, 0, 0.5, 1, 0.5, 1, 1, *[0.25] * 8, 0.125]
    np.testing.assert_allclose(jax.jit(jax.vmap(rate))(np.arange(19)), expected, atol=1e-6)


def test_a_boundary_is_never_rounded():
    def halving(at):
        return Schedule(
            "piecewise_constant_schedule", init_value=1, boundaries_and_scales={at: 0.5}
        )

    assert halving(1e3) == halving(1000)
    with pytest.raises(ValueError, match=r"a boundary must be a whole number, not 2\.5"):
        halving(2.5)


def test_a_rule_that_means_something_else_is_refused():
    class Greedy(agents.EpisodicAgent):
        rule = "greedy"

        def plan(self, problem, stats, values, key):
            return sj.planning.Plan.playing(jnp.full(problem.shape, 1 / problem.num_actions))

    with pytest.raises(ValueError, match=r"Greedy: rule .* not 'greedy'; rename"):
        sj.run(Greedy(), small_garnet(), horizon=1, seeds=1)


def test_a_span_bound_under_the_true_span_gets_a_warning():
    with pytest.warns(UserWarning, match=r"span = 1 is under the MDP's true bias span 6\.31"):
        sj.run(agents.RVIQUCB(1.0), sj.envs.RiverSwim(), horizon=1, seeds=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SCALPlus(-1), "span .* not -1"),
        (lambda: SCALPlus(np.nan), "span .* not nan"),
        (lambda: SCALPlus(1, delta=1), "delta .* not 1"),
        (lambda: SCALPlus(1, constants="paper"), "constants .* not 'paper'"),
        (lambda: RVIQ(epsilon=2), "epsilon .* not 2"),
        (lambda: Schedule("linear_shedule"), "did you mean 'linear_schedule'"),
        (lambda: agents.OptimisticQLearning(1.0), "need span and horizon"),
        (lambda: sj.run(agents.Optimal(), sj.envs.ShipSteering(), horizon=1), "finite MDP"),
        (lambda: sj.run(SCALPlus("true"), sj.envs.ShipSteering(), horizon=1), "is unknown"),
        (lambda: sj.run(agents.PSRL(), sj.envs.ShipSteering(60), horizon=1), "PSRL .* TB"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
