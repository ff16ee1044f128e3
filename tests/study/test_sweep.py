import gc
import json
from collections import OrderedDict

import numpy as np
import pytest
from helpers import assert_same_run, compilations, small_garnet
from jax.extend.backend import get_backend

import scaljax as sj
from scaljax.agents import RVIQ, SCALPlus, Uniform
from scaljax.core import programs

SMALL = {"horizon": 400, "seeds": 2, "record": 4}


def test_the_dataset_of_a_run():
    results = sj.run({"mine": SCALPlus(9.0), "Q": RVIQ()}, small_garnet(), **SMALL)
    assert dict(results.regret.sizes) == {"agent": 2, "seed": 2, "time": 4}
    assert results.time.to_numpy().tolist() == [100, 200, 300, 400]
    assert type(results.regret.data) is np.ndarray
    assert results.true_gain == sj.solve(small_garnet()).gain
    np.testing.assert_allclose(
        results.regret + results.reward - results.time * results.true_gain, 0, atol=1e-12
    )
    assert results.episodes.notnull().all("seed").all("time").to_numpy().tolist() == [True, False]
    configuration = json.loads(results.attrs["configuration"])
    assert configuration["agents"]["mine"]["span"] == 9
    assert configuration["env"]["branching"] == 3
    assert results.attrs["scaljax_version"] == sj.__version__
    assert all(results.attrs[name] for name in ("jax_version", "device", "format_version"))


def test_the_log_ladder_does_not_depend_on_the_horizon():
    short, long = (
        sj.run(Uniform(), small_garnet(), horizon=t, seeds=1, record="log").time
        for t in (1234, 1e4)
    )
    assert set(short.to_numpy()) - set(long.to_numpy()) == {1234}
    assert (long > 1000).sum() == 20


def test_gap_regret_sums_the_gaps_of_the_pairs_played():
    env = small_garnet()
    run = sj.run(SCALPlus(9.0), env, horizon=2000, seeds=30, window=(0, 2000)).squeeze()
    pairs = tuple(run[name].to_numpy().astype(int) for name in ("step_state", "step_action"))
    expected = sj.solve(env).gaps[pairs].cumsum(1)[:, run.time - 1]
    np.testing.assert_allclose(run.gap_regret, expected)
    assert (run.gap_regret.diff("time") >= 0).all()
    assert run.gap_regret[:, -1].std() < run.regret[:, -1].std()


def test_each_cell_equals_its_own_run():
    grid = {"branching": [2, 3], "env_seed": [0, 5], "span": [8.0, 9.0]}
    results = sj.sweep([SCALPlus(1.0), RVIQ()], small_garnet(), grid, **SMALL)
    assert results.regret.dims == ("agent", "branching", "env_seed", "span", "seed", "time")
    assert results.true_gain.dims == ("branching", "env_seed")
    alone = sj.run([SCALPlus(8.0), RVIQ()], small_garnet(branching=2, seed=5), **SMALL)
    assert_same_run(results.sel(branching=2, env_seed=5, span=8.0, drop=True), alone)


@pytest.mark.parametrize(
    "grid",
    [
        {("branching", "span"): [(2, 8.0), (3, 9.0)]},
        {"branching": {"branching": [2, 3], "span": [8.0, 9.0]}},
    ],
)
def test_keys_that_move_together(grid):
    results = sj.sweep(SCALPlus(1.0), small_garnet(), grid, **SMALL)
    assert results.span.dims == ("branching",)
    alone = sj.run(SCALPlus(9.0), small_garnet(), **SMALL)
    assert_same_run(results.sel(branching=3, drop=True), alone)


def test_each_learner_has_its_own_grid():
    agents = {f"S{i}": SCALPlus(9.0 + i) for i in range(4)} | {f"Q{i}": RVIQ() for i in range(4)}
    own = {"S": {"bonus_scale": [0.1, 0.2, 0.3, 0.4, 1]}, "Q": {"initial_q": range(5)}}
    spaces = {label: own[label[0]] for label in agents}
    results = sj.sweep(agents, small_garnet(), {}, spaces=spaces, **SMALL)
    summary = sj.analysis.summary(results).set_index("agent")
    assert len(summary) == 40
    row = summary.loc["S2, bonus_scale=0.3"]
    assert (row.learner, row.bonus_scale, np.isnan(row.initial_q)) == ("S2", 0.3, True)
    alone = sj.run(SCALPlus(11.0, bonus_scale=0.3), small_garnet(), **SMALL)
    assert row["mean"] == pytest.approx(alone.regret.isel(time=-1).mean().item())
    assert sj.analysis.table(results).index.names == ["agent"]


def test_own_grids_go_with_the_grid_of_all_and_are_stored(tmp_path):
    spaces = {"SCALPlus": {("span", "delta"): [("true", 0.1), (9, 0.2), (8, 7)]}}
    options = {"spaces": spaces, "skip_invalid": True, "out": tmp_path, **SMALL}
    for _ in range(2):
        results = sj.sweep([SCALPlus(1.0), RVIQ()], small_garnet(), {"branching": [2]}, **options)
    assert results.span.to_numpy().tolist() == ["true", "9.0", "8", ""]
    assert results.reward.isnull().all(["branching", "seed", "time"]).argmax("agent") == 2
    assert results.identical(sj.load(tmp_path))
    assert not (tmp_path / "earlier").exists()


def test_a_changed_study_says_where_its_results_went(tmp_path, caplog):
    for span in (9.0, 9.0):
        sj.run(SCALPlus(span), small_garnet(), out=tmp_path, **SMALL)
    assert not caplog.messages
    sj.run(SCALPlus(10.0), small_garnet(), out=tmp_path, **SMALL)
    (message,) = caplog.messages
    assert f"its earlier results are now in {tmp_path / 'earlier' / '1'}, and all stored" in message


def test_the_true_span_is_each_mdps_own():
    results = sj.sweep(SCALPlus("true"), small_garnet(), {"env_seed": [0, 1]}, **SMALL)
    for seed in (0, 1):
        env = small_garnet(seed=seed)
        alone = sj.run(SCALPlus(sj.solve(env).span), env, **SMALL)
        assert_same_run(results.sel(env_seed=seed, drop=True), alone)


def test_cells_that_differ_in_numbers_share_a_compilation():
    sj.run(SCALPlus(9.0), small_garnet(), **SMALL)
    grid = {"span": [8.0, 20.0], "delta": [0.1, 0.2], "env_seed": [3, 4], "branching": [2, 3]}
    with compilations() as seen:
        sj.sweep(SCALPlus(9.0), small_garnet(), grid, **SMALL)
    assert not seen


def test_a_grid_of_many_shapes_compiles_each_once_and_lets_old_programs_go(monkeypatch):
    monkeypatch.setattr(programs, "_programs", OrderedDict())
    monkeypatch.setattr(programs, "_KEPT", 3)

    def cost(grid):
        with compilations() as seen:
            sj.sweep(RVIQ(), sj.envs.RiverSwim(), grid, execution=sj.Execution(workers=1), **SMALL)
        gc.collect()
        return len(seen), len(get_backend().live_executables())

    cost({"states": [3]})
    each, held = cost({"states": [4]})
    assert each > 0
    assert cost({"initial_q": [0.0, 1.0], "states": [5, 6]}) == (2 * each, held)


def test_an_impossible_cell_is_named_first_or_left_out():
    grid = {"branching": [3, 40]}
    with compilations() as seen, pytest.raises(ValueError, match=r"not 40.*branching=40"):
        sj.sweep(SCALPlus(9.0), small_garnet(states=17), grid, **SMALL)
    assert not seen
    results = sj.sweep(SCALPlus(9.0), small_garnet(), grid, skip_invalid=True, **SMALL)
    assert results.regret.isnull().mean(["agent", "seed", "time"]).to_numpy().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon .* not 0"),
        ({"horizon": 10.5}, "horizon .* not 10.5"),
        ({"horizon": "1e7"}, "horizon .* not '1e7'"),
        ({"seeds": 0}, "seeds .* not 0"),
        ({"seeds": [1, 2, 1]}, "1 is repeated"),
        ({"seeds": [-1]}, "seed .* not -1"),
        ({"seeds": 10**12}, "would need about .* reduce seeds"),
        ({"record": [500]}, "time 500 is beyond the horizon 400"),
        ({"keep": "polcy"}, "did you mean 'policy'"),
        ({"keep": "trajectory"}, "needs window"),
        ({"window": (0, 401)}, r"window .* not \(0, 401\)"),
        ({"grid": {"brancing": [2]}}, "did you mean 'branching'"),
        ({"grid": {"seed": [2]}}, "write 'env_seed'"),
        ({"grid": {"span": 2}}, "needs a list"),
        ({"grid": {"span": [2, 2]}}, "repeats the value 2"),
        ({"grid": {"delta": [0.1, 7]}}, "delta .* not 7"),
        ({"spaces": {"SCAL+": {"span": [9]}}}, "did you mean 'SCALPlus'"),
        ({"spaces": {"SCALPlus": {"states": [9]}}}, "SCALPlus: unknown grid key 'states'"),
        ({"spaces": {"SCALPlus": [9]}}, "SCALPlus: grid must map keys"),
        ({"spaces": {"SCALPlus": {"delta": [0.1, 7]}}}, "SCALPlus, delta=7: .*not 7"),
        ({"spaces": {"SCALPlus": {"span": [9]}}, "grid": {"span": [8]}}, "in the grid too"),
        ({"agents": SCALPlus}, "call it to make one"),
        ({"agents": {}}, "must not be empty"),
        ({"executor": 4}, "concurrent.futures.Executor"),
    ],
)
def test_bad_arguments_are_named_before_anything_compiles(changes, message):
    arguments = {"agents": SCALPlus(9.0), "env": small_garnet(states=18), "grid": {}, **SMALL}
    with compilations() as seen, pytest.raises(ValueError, match=message):
        sj.sweep(**arguments | changes)
    assert not seen


def test_work_that_cannot_fit_is_refused_without_building_it():
    with pytest.raises(ValueError, match=r"would need about .* of memory"):
        sj.run(SCALPlus(1.0), sj.envs.Garnet(10**9, 3, 5), horizon=1)
    env = sj.envs.Garnet(200_000, 3, 5)
    with pytest.raises(ValueError, match=r"would need about .* of memory"):
        sj.run(sj.agents.PSRL(), env, horizon=1)
    assert "table" not in vars(env)


def test_a_plan_that_did_not_converge_fails_its_seed():
    class Impatient(SCALPlus):
        def plan(self, problem, stats, values, key):
            return problem.solve(
                stats.mean_rewards, stats.counts.dot, values, key, tol=-1.0, max_sweeps=2
            )

    with pytest.warns(UserWarning, match="after 0 steps, the learner's plan did not converge"):
        results = sj.run(Impatient(9.0), small_garnet(), **SMALL)
    assert (results.failed_at == 0).all()
    assert results.reward.isnull().all()


def test_the_progress_bar(capsys):
    import ipykernel  # noqa: F401 (A script that has imported it is still no notebook.)

    sj.run(Uniform(), small_garnet(), **SMALL)
    assert not capsys.readouterr().err
    sj.run(Uniform(), small_garnet(), progress=True, **SMALL)
    assert "800/800" in capsys.readouterr().err
