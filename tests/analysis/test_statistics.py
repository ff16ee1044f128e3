import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import small_garnet
from scipy import stats

import scaljax as sj
from scaljax import analysis


def results(values, **coords):
    dims = [*coords, "seed", "time"]
    coords |= {"seed": np.arange(values.shape[-2]), "time": 2 ** np.arange(values.shape[-1])}
    return xr.Dataset({"regret": (dims, values)}, coords)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_summary():
    values = normal(1, 50, 1)
    row = analysis.summary(results(values, agent=["a"])).iloc[0]
    assert row["mean"] == pytest.approx(values.mean())
    assert row["iqm"] == pytest.approx(stats.trim_mean(values.ravel(), 0.25))
    interval = stats.ttest_1samp(values.ravel(), 0).confidence_interval()
    assert [row["low"], row["high"]] == pytest.approx(interval, abs=0.03)
    assert row.equals(analysis.summary(results(values, agent=["a"])).iloc[0])


def test_one_seed_yields_no_interval():
    one = results(1 + normal(2, 1, 8) ** 2, agent=["a", "b"])
    for table in (analysis.summary(one), analysis.compare(one, "a", "b"), analysis.exponent(one)):
        assert table[["low", "high"]].isna().all(axis=None)
    assert not analysis.compare(one, "a", "b")["different"].any()


def test_missing_runs_are_left_out():
    values = np.array([[[1.0], [3], [np.nan]], [[np.nan]] * 3])
    table = analysis.summary(results(values, agent=["a", "b"]))
    assert table["n"].tolist() == [2, 0]
    np.testing.assert_array_equal(table["mean"], [2, np.nan])


def test_a_comparison_is_paired():
    values = 100 * normal(1, 20, 1) + normal(2, 20, 1) + np.array([2, 0])[:, None, None]
    row = analysis.compare(results(values, agent=["a", "b"]), "a", "b").iloc[0]
    test = stats.ttest_rel(*values[..., 0])
    assert row["different"]
    assert row["p_value"] == pytest.approx(test.pvalue)
    assert [row["low"], row["high"]] == pytest.approx(test.confidence_interval())


@pytest.mark.parametrize("seeds", [3, 50])
def test_equal_learners_are_called_different_one_time_in_twenty(seeds):
    skewed = np.exp(0.5 * normal(2, 1000, seeds, 1))
    table = analysis.compare(results(skewed, agent=["a", "b"], trial=range(1000)), "a", "b")
    assert 0.03 < table["different"].mean() < 0.07


def test_a_learner_against_itself_on_fresh_seeds():
    run = sj.run(sj.agents.SCALPlus(9.0), small_garnet(), horizon=500, seeds=1800, record=1)
    halves = results(
        run.regret.to_numpy().reshape(2, 300, 3, 1), agent=["a", "b"], trial=range(300)
    )
    assert 0.02 < analysis.compare(halves, "a", "b")["different"].mean() < 0.09


def test_resampling_over_mdp_draws():
    values = 10 * normal(1, 8, 1, 1) + normal(1, 8, 30, 1)
    study = results(values, agent=["a"], env_seed=range(8))
    row = analysis.summary(study, over="env_seed").iloc[0]
    interval = stats.ttest_1samp(values.mean(2).ravel(), 0).confidence_interval()
    assert row["n"] == 8
    assert row["high"] - row["low"] == pytest.approx(interval.high - interval.low, rel=0.15)
    assert len(analysis.summary(study)) == 8


def test_exponents():
    branching, time = np.array([2, 8, 32]), 2 ** np.arange(10)
    values = branching[:, None, None] ** 0.25 * time**0.5 * (1 + 0.05 * normal(1, 3, 40, 10))
    study = results(values, agent=["a"], branching=branching)
    for along, truth in (("time", 0.5), ("branching", 0.25)):
        row = analysis.exponent(study, along).iloc[0]
        assert truth - 0.03 < row["low"] < truth < row["high"] < truth + 0.03


def test_an_exponent_of_negative_regret_is_explained():
    study = results(normal(1, 5, 8) - 9, agent=["a"])
    study["gap_regret"] = 0 * study["regret"]
    with pytest.warns(UserWarning, match="try gap_regret"):
        assert analysis.exponent(study)["exponent"].isna().all()
    with pytest.warns(UserWarning, match="gap_regret is not clearly positive$"):
        analysis.exponent(study, variable="gap_regret")


def test_labels_stay_text_in_tables():
    labels = ["a/b", "SCAL⁺", "$x_1", "=1+1", 'a,"b" & 5%']
    table = analysis.summary(results(normal(5, 3, 1) - 9, agent=labels))
    back = pd.read_csv(io.StringIO(analysis.to_csv(table)))
    assert back["agent"].tolist() == [*labels[:3], "'=1+1", labels[4]]
    np.testing.assert_allclose(back["mean"], table["mean"])
    latex = analysis.to_latex(table)
    for escaped in (r"SCAL\textsuperscript{+}", r"\$x\_1", r"\& 5\%"):
        assert escaped in latex


def test_unknown_names():
    study = results(normal(2, 3, 2), agent=["SCAL", "UCRL2"])
    with pytest.raises(ValueError, match="did you mean 'UCRL2'"):
        analysis.compare(study, "SCAL", "UCRL")
    with pytest.raises(ValueError, match="time 3 was not recorded"):
        analysis.summary(study, time=3)
