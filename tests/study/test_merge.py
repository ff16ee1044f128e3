import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import REFERENCE, assert_same_run, small_garnet

import scaljax as sj
from scaljax.agents import RVIQ, SCALPlus
from scaljax.results.merge.rounding import spellings
from scaljax.store.manifest import Manifest

AGENTS = {"SCAL⁺": SCALPlus(9.0), "../a/b": RVIQ()}
ENVS = {"a": small_garnet(), "b": small_garnet(seed=1)}
GRID = {"branching": [2, 3], "delta": [0.05, 0.1, 0.2]}
KEEP = {"keep": ["counts", "episodes"], "window": (0, 5)}
pytestmark = pytest.mark.filterwarnings("ignore:.*has no episodes")


def study(agents=AGENTS, env=ENVS["a"], grid=None, **options):
    options = {"horizon": 1000, "seeds": 3, "record": [10, 100], **options}
    return sj.sweep(agents, env, grid or {}, **options)


def one(things, *labels):
    return {label: things[label] for label in labels}


def assert_same_study(merged, whole):
    assert_same_run(merged, whole)
    assert {k: v.dims for k, v in merged.items()} == {k: v.dims for k, v in whole.items()}
    for name in whole.attrs.keys() - {"configuration"}:
        assert merged.attrs[name] == whole.attrs[name], name
    found, expected = (json.loads(r.attrs["configuration"]) for r in (merged, whole))
    assert {name: found[name] for name in expected} == expected


@pytest.fixture(scope="module")
def whole():
    with pytest.warns(UserWarning, match="has no episodes"):
        return study(AGENTS, ENVS, GRID, **KEEP)


@pytest.fixture(scope="module")
def swept():
    return study(grid=GRID)


@pytest.mark.parametrize(
    "parts",
    [
        [{"seeds": [2, 1]}, {"seeds": [0, 1]}],
        [{"agents": one(AGENTS, "SCAL⁺")}, {"agents": AGENTS}],
        [{"grid": GRID | {"delta": [0.05, 0.2]}}, {"grid": GRID | {"delta": [0.1, 0.2]}}],
        # A study that lacks a key lies where its own field says, or everywhere if it has none.
        [{"grid": GRID | {"delta": [0.1, 0.2]}}, {"grid": one(GRID, "branching")}],
        [
            {"agents": one(AGENTS, "SCAL⁺")},
            {"agents": one(AGENTS, "../a/b"), "grid": one(GRID, "branching")},
        ],
        [{"grid": GRID | {"branching": [2]}}, {"grid": one(GRID, "delta")}],
        [{"grid": GRID, "seeds": 1}, {"grid": dict(reversed(GRID.items()))}],
    ],
)
def test_parts_merge_into_the_whole(swept, parts):
    assert_same_study(sj.merge(study(**{"grid": GRID, **part}) for part in parts), swept)


def test_environments_merge_with_what_is_kept_of_their_states():
    envs = {"river": sj.envs.RiverSwim(), "garnet": ENVS["a"]}
    agent = one(AGENTS, "SCAL⁺")
    parts = [study(agent, one(envs, label), keep_at=[10], **KEEP) for label in envs]
    assert_same_study(sj.merge(parts), study(agent, envs, keep_at=[10], **KEEP))


@pytest.mark.parametrize("dim", ["agent", "env", "branching", "delta"])
def test_selections_merge_into_the_whole(whole, dim):
    parts = [whole.isel({dim: 0}), whole.isel({dim: slice(1, None)})]
    assert_same_study(sj.merge(parts), whole)
    assert_same_study(sj.merge([sj.merge(parts[:1]), sj.merge(parts)]), whole)


def test_keys_that_move_together():
    def linked(*rows):
        return study(grid={"size": dict(zip(GRID, zip(*rows, strict=True), strict=True))})

    merged = sj.merge([linked((2, 0.1)), linked((2, 0.1), (3, 0.2))])
    assert_same_study(merged, linked((2, 0.1), (3, 0.2)))
    with pytest.raises(ValueError, match="branching=2 moves with other values"):
        sj.merge(study(grid={("branching", "delta"): [(2, delta)]}) for delta in (0.1, 0.2))
    with pytest.raises(ValueError, match="'size' and 'delta' share a key"):
        sj.merge([merged, study(grid=one(GRID, "delta"))])


def test_environments_without_labels_get_them():
    a, b = (study(env=env) for env in ENVS.values())
    assert_same_study(sj.merge([a, a]), a)
    merged = sj.merge([a, b])
    assert_same_study(merged, study(env={f"Garnet(seed={e.seed})": e for e in ENVS.values()}))
    assert_same_study(sj.merge([study(env=ENVS, seeds=1), a, b]), study(env=ENVS))


def test_the_learners_own_grids():
    def spaced(values, agents=AGENTS):
        return study(agents, spaces={"SCAL⁺": {"bonus_scale": values}})

    merged = sj.merge(
        [spaced([0.1, 1], one(AGENTS, "SCAL⁺")), spaced([1.0, 3]), study({"Q": RVIQ()})]
    )
    assert_same_study(merged, spaced([0.1, 1, 3], AGENTS | {"Q": RVIQ()}))
    with pytest.raises(ValueError, match=r"'SCAL⁺' has span 9.0 in one and 10.0"):
        sj.merge([merged, spaced([5], {"SCAL⁺": SCALPlus(10.0)})])
    with pytest.raises(ValueError, match="'bonus_scale' is in a learner's own grid"):
        sj.merge([merged, study(grid={"bonus_scale": [2]})])


def test_any_variable_and_coordinate_is_kept():
    def extended(results, times, names):
        kept = results.reward.sel(time=times).rename(time="moment") * xr.ones_like(results.counts)
        return results.assign(kept=kept).assign_coords(name=("state", names))

    a = extended(study(keep="counts"), [10, 1000], [*"abcdefghijkl"])
    b = extended(study(env=ENVS["b"], keep="counts"), [100, 1000], [*"ABCDEFGHIJKL"])
    merged = sj.merge([a, b])
    assert merged.moment.to_numpy().tolist() == [10, 100, 1000]
    assert merged["name"][:, 1].to_numpy().tolist() == ["b", "B"]
    np.testing.assert_array_equal(merged.kept[:, 1].sel(moment=[100, 1000]), b.kept)
    assert merged.kept[:, 1].sel(moment=10).isnull().all()
    assert sj.merge([a, study({"Q": RVIQ()})])["name"].dims == ("state",)


def test_what_no_study_holds_is_nan_and_the_result_serves_everywhere(tmp_path):
    study(one(AGENTS, "SCAL⁺"), out=tmp_path / "a", seeds=4)
    merged = sj.merge([tmp_path / "a", study({"Q": RVIQ()})], out=tmp_path / "both")
    xr.testing.assert_identical(sj.load(tmp_path / "both"), merged)
    assert not merged.attrs["complete"]
    assert [[*c["agents"]] for c in json.loads(merged.attrs["merged_from"])] == [["SCAL⁺"], ["Q"]]
    assert sj.analysis.summary(merged)["n"].tolist() == [4, 3]
    assert sj.analysis.compare(merged, "SCAL⁺", "Q")["n"].item() == 3
    with pytest.warns(UserWarning, match="unequal numbers of runs"):
        assert sj.analysis.table(merged).shape == (2, 1)
    assert len(sj.plot.regret(merged).axes[0].lines) == 2
    sj.merge([tmp_path / "a", study({"Q": RVIQ()})], out=tmp_path / "both")
    assert not (tmp_path / "both" / "earlier").exists()


def test_format_1_merges():
    options = {"grid": {"branching": [3]}, "record": "log", **KEEP}
    merged = sj.merge([REFERENCE / "study_v1", study(seeds=[1, 2], **options)])
    xr.testing.assert_allclose(merged, study(**options), rtol=1e-9, atol=1e-9)
    assert (merged.attrs["format_version"], merged.attrs["complete"]) == (3, 1)


def test_leaped_and_stepped_learners_merge_under_their_own_labels():
    leaped = study(method="leap", skip_invalid=True)
    merged = sj.merge([leaped, study(one(AGENTS, "../a/b"))])
    assert merged.reward.notnull().all()
    assert json.loads(merged.attrs["configuration"])["methods"] == {
        "SCAL⁺": "leap",
        "../a/b": "step",
    }
    with pytest.raises(ValueError, match="'SCAL⁺' has method 'leap' in one and 'step'"):
        sj.merge([merged, study(seeds=[7])])


def test_other_times_and_horizons():
    short, long = (
        study(),
        study(horizon=10_000, record=[10, 100, 1000], seeds=[2, 3], keep="counts"),
    )
    with pytest.raises(ValueError, match="horizons are 1,000 and 10,000"):
        sj.merge([short, long])
    with pytest.raises(ValueError, match="'counts' is of a longer horizon"):
        sj.merge([short, long.sel(time=slice(1000))])
    cut = long.sel(time=slice(1000)).drop_dims(["state", "action"])
    assert_same_run(sj.merge([short, cut]), study(seeds=4))
    with pytest.warns(UserWarning, match="only the 2 that they share"):
        merged = sj.merge([short, study(record=[100, 555], seeds=[3])])
    assert_same_run(merged, study(record=[100], seeds=4))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": {"SCAL⁺": SCALPlus(10.0)}}, "'SCAL⁺' has span 9.0 in one and 10.0 in the"),
        ({"agents": {"SCAL⁺": RVIQ()}}, "the class 'SCALPlus' in one and 'RVIQ'"),
        ({"env": {"a": ENVS["b"]}}, "environment 'a' has seed 0 in one and 1"),
    ],
)
def test_one_label_with_two_meanings_is_refused(changes, message):
    with pytest.raises(ValueError, match=f"cannot merge study 1 and study 2: .*{message}"):
        sj.merge([study(env=ENVS), study(**{"env": ENVS, "seeds": [9], **changes})])


@pytest.mark.parametrize(
    ("value", "other"), [(0.3, 0.1 + 0.2), (0.3, np.float32(0.3)), (0.123456, np.float32(0.123456))]
)
@pytest.mark.parametrize("place", ["grid", "spaces", "field"])
def test_values_that_differ_by_rounding_are_one(place, value, other):
    def part(scale, seeds):
        own, agent = {"bonus_scale": [scale, 2.0]}, {"S": SCALPlus(9.0)}
        if place == "field":
            return study({"S": SCALPlus(9.0, bonus_scale=float(scale))}, seeds=seeds)
        return study(agent, seeds=seeds, **{place: own if place == "grid" else {"S": own}})

    parts, whole = [part(other, [0, 1]), part(value, [2])], part(value, 3)
    for merged in (sj.merge(parts), sj.merge([sj.merge(parts), *parts])):
        xr.testing.assert_allclose(merged, whole)
        assert merged.coords.equals(whole.coords)
        assert merged.attrs["cells"] == whole.attrs["cells"]


@pytest.mark.parametrize(
    "grids",
    [
        [[1.0], [1 - 1e-8]],
        [[1 - 2**-23], [1 - 2**-24]],
        [[0.3], [0.3 + 1e-9]],
        [[2.0**60], [2.0**60 + 256]],
        [[0.3, 0.1 + 0.2], [0.3]],
    ],
)
def test_values_that_were_meant_to_differ_stay_apart(grids):
    assert not spellings([Manifest(grid={"discount": {"discount": x}}) for x in grids])


def test_two_units_of_reward_are_refused():
    first, second = (study(one(AGENTS, label)) for label in AGENTS)
    rescaled = first.assign(reward_offset=-10.0, reward_scale=30.0)
    with pytest.raises(ValueError, match=r"different units.* -10 \+ 30 × reward in one and 0 \+ 1"):
        sj.merge([rescaled, second])
    assert sj.merge([first.assign(reward_offset=0.0, reward_scale=1.0), second]).attrs["complete"]


@pytest.mark.parametrize(
    ("corrected", "changes"),
    [
        (SCALPlus, {}),
        (SCALPlus, {"grid": {"env_seed": [1]}}),
        (sj.envs.Garnet, {"agents": {"other": SCALPlus(9.0)}}),
    ],
)
def test_runs_from_before_and_after_a_correction_are_refused(monkeypatch, corrected, changes):
    options = {"agents": one(AGENTS, "SCAL⁺"), "grid": {"env_seed": [0]}}
    old = study(**options)
    del old.attrs["corrections"]
    old = sj.merge([old, study(**options, seeds=[3])])
    monkeypatch.setattr(corrected, "_corrections", lambda *_: iter(["a mended sum"]))
    new = study(**options | changes, seeds=[4])
    with pytest.raises(ValueError, match="a correction"):
        sj.merge([old, new])
    assert "a mended sum" in sj.merge([study(**options), new]).attrs["corrections"]


def test_a_new_label_settles_a_conflict():
    other = study({"SCAL⁺": SCALPlus(10.0)}).assign_coords(agent=["wide"])
    assert_same_study(sj.merge([study(), other]), study(AGENTS | {"wide": SCALPlus(10.0)}))


def test_an_edited_class_is_refused():
    def made(factor):
        @dataclass(frozen=True)
        class Mine(sj.agents.Uniform):
            def act(self, problem, memory, state, key):
                return state * factor % 2

        return Mine()

    first, second = study(made(0), seeds=1), study(made(1), seeds=[1])
    with pytest.raises(ValueError, match=r"agent=Mine differs in .* its code"):
        sj.merge([first, second])
    with pytest.warns(UserWarning, match="two versions of JAX"):
        sj.merge([first, second.assign_attrs(jax_version="0.0")])


@pytest.mark.parametrize("has_table", [True, False])
def test_other_learners_on_an_edited_environment_are_refused(has_table):
    """The edit leaves the optimum as it was, and no case is in both studies."""

    def made(pay):
        @sj.envs.family
        def Table():
            return sj.TabularMDP([[[1.0], [1.0]]], [[pay, 1.0]])

        @dataclass(frozen=True)
        class Coded(sj.envs.Environment):
            num_states, num_actions = 1, 2

            def reset(self, key):
                return 0

            def step(self, state, action, noise):
                return state, pay + (1 - pay) * action

        return Table() if has_table else Coded()

    first, same, edited = (
        sj.run({label: sj.agents.Uniform()}, made(pay), horizon=10, seeds=1, record=1)
        for label, pay in [("a", 0.0), ("b", 0.0), ("c", 0.5)]
    )
    with pytest.raises(ValueError, match="the environment was edited between them"):
        sj.merge([sj.merge([first, same]), edited])
    rows = pd.DataFrame({"agent": "d", "seed": 0, "time": [10], "reward": 5.0})
    assert sj.merge([first, sj.import_runs(rows, made(0.0))]).sizes["agent"] == 2
    with pytest.raises(ValueError, match="the environment was edited between them"):
        sj.merge([first, sj.import_runs(rows, made(0.5))])
    if not has_table:
        edited.attrs["env_codes"] = edited.attrs["env_codes"].replace(sj.__version__, "0.0")
        with pytest.warns(UserWarning, match="the environment ran under two versions of JAX"):
            sj.merge([first, edited])


def test_two_numbers_for_one_run_are_refused(whole):
    other = whole.copy(deep=True)
    other.reward[1, 1, 0, 2, 1, -1] += 1e-3
    place = r"agent=../a/b, env=b, branching=2, delta=0.2, seed=1, time=1000"
    with pytest.raises(ValueError, match=f"study 2: its reward at {place} is"):
        sj.merge([whole, other])


def test_what_is_no_list_of_studies_is_named(whole):
    for studies, message in [
        ([], "must not be empty"),
        (whole, "must be a list"),
        ("folder", "must be a list"),
        ([whole, whole.reward], "study 2 must be a Dataset or a folder"),
        ([whole.drop_attrs()], "lacks the attributes"),
        ([whole.isel(time=-1)], "lost its dimension 'time'"),
        ([whole.isel(env=0, drop=True)], "without drop=True"),
        ([whole.assign_coords(agent=["x", "y"])], "what agent 'x' is"),
    ]:
        with pytest.raises(ValueError, match=message):
            sj.merge(studies)


def test_an_edit_to_a_family_shows_between_sweeps_that_share_no_case():
    def swept(factor, pay):
        @sj.envs.family
        def Arms(pay: float = 0.5):
            return sj.TabularMDP([[[1.0], [1.0]]], [[factor * pay, 1.0]])

        return sj.sweep(sj.agents.Uniform(), Arms(), {"pay": [pay]}, horizon=10, seeds=1, record=1)

    alike = sj.merge([swept(1, 0.1), swept(1, 0.2)])
    assert alike.pay.values.tolist() == [0.1, 0.2]
    with pytest.raises(ValueError, match="the environment was edited between them"):
        sj.merge([alike, swept(0.5, 0.3)])


@dataclass(frozen=True)
class Inheriting(SCALPlus):
    pass


@pytest.mark.parametrize("learner", [SCALPlus, Inheriting])
def test_a_learner_that_was_told_nothing_stands_only_there(learner):
    swept = study({"a": learner(9.0)}, grid={"known": [(), "rewards"]})
    untold, told = study({"b": learner(9.0)}), study({"c": learner(9.0, known="rewards")})
    regret = sj.merge([swept, untold, told]).regret.isel(seed=0, time=-1)
    assert regret.known.values.tolist() == ["()", "rewards"]
    first, second = regret[0].values
    np.testing.assert_allclose(regret[1:], [[first, np.nan], [np.nan, second]])


def test_failed_seeds_cannot_be_lost_by_selecting_a_variable(swept):
    results = swept[["regret"]].isel(agent=[0], branching=[0], delta=[0])
    failed_at = xr.full_like(results.regret.isel(time=0, drop=True), 50).where(results.seed == 2)
    results = results.where(~(failed_at < results.time))
    sound, failed = results.sel(seed=[0, 1]), results.assign(failed_at=failed_at).sel(seed=[2])
    merged = sj.merge([sound, failed])
    assert merged.attrs["complete"]
    assert sj.analysis.summary(merged)["failed"].item() == 1
    with pytest.raises(ValueError, match="study 2: some of its seeds lack regret, and it lacks"):
        sj.merge([sound, failed[["regret"]]])
    with pytest.raises(ValueError, match="lack `failed_at`"):
        sj.analysis.summary(merged[["regret"]])


def test_seeds_that_lack_only_some_variables_have_not_failed(swept):
    results = swept.isel(agent=[0], branching=[0], delta=[0])
    parts = results[["reward"]].sel(seed=[0]), results.sel(seed=[1, 2])
    merged = sj.merge([sj.merge(parts), parts[0]])
    assert sj.analysis.summary(merged, "regret")["n"].item() == 2


def test_earlier_formats_tell_a_keys_field_by_its_name():
    manifest = Manifest(agents={"a": {"span": 1, "env_bias": 0}}, envs={"": {"seed": 0, "size": 1}})
    found = map(manifest.field_of, ["env_seed", "size", "agent_span", "span", "env_bias"])
    fields = ["seed", "size", "span", "span", "env_bias"]
    assert [*found] == [*zip([True, True, False, False, False], fields, strict=True)]
