"""An edit to a user's code never brings back the work of the old code."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from certainty import CertaintyEquivalence
from differential_q import DifferentialQ
from doubling_span import DoublingSpan
from helpers import assert_same_run, small_garnet
from inventory import Inventory

import scaljax as sj
from scaljax.agents import SCALPlus, Uniform
from scaljax.engine.checks.digest import digest
from scaljax.study.design import Design
from scaljax.study.request import Request

PAY = 0.25
ONE_RUN = {"horizon": 100, "seeds": 1, "record": 1}


@dataclass(frozen=True)
class Paying(sj.envs.Environment):
    num_states = num_actions = 1

    def reset(self, key):
        return 0

    def step(self, state, action, noise):
        return state, PAY


def job_name(agent, env):
    request = Request.of(10, 1, 1, (), None)
    return Design(agent, env, {}, request, sj.Execution()).jobs[0].name


def test_what_prepare_makes_of_a_users_class_belongs_to_the_identity(monkeypatch):
    def names():
        return [job_name(SCALPlus(span), Inventory()) for span in ("true", 5.0)]

    monkeypatch.setattr(Inventory, "optimum", lambda self: sj.envs.Optimum(0.5, 2.0))
    before = names()
    assert names() == before
    monkeypatch.setattr(Inventory, "optimum", lambda self: sj.envs.Optimum(0.5, 3.0))
    assert [new == old for new, old in zip(names(), before, strict=True)] == [False, True]


def test_a_rule_set_on_a_users_class_belongs_to_the_identity(monkeypatch):
    before = job_name(CertaintyEquivalence(), small_garnet())
    monkeypatch.setattr(CertaintyEquivalence, "rule", "vanishing", raising=False)
    assert job_name(CertaintyEquivalence(), small_garnet()) != before


def test_each_class_has_a_version_of_its_own(monkeypatch):
    def names():
        return [job_name(agent, small_garnet()) for agent in (SCALPlus(9.0), Uniform())]

    before = names()
    monkeypatch.setattr(SCALPlus, "stream_version", 2)
    assert [new == old for new, old in zip(names(), before, strict=True)] == [False, True]


def test_a_thread_pool_leaves_the_users_class_alone(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        assert sj.run(Uniform(), Paying(), **ONE_RUN, executor=pool).reward.item() == 25
    monkeypatch.setitem(globals(), "PAY", 0.5)
    assert sj.run(Uniform(), Paying(), **ONE_RUN).reward.item() == 50


def test_a_worker_with_an_old_helper_module_is_refused(tmp_path, monkeypatch):
    (tmp_path / "prices.py").write_text("PAY = 0.25")
    monkeypatch.syspath_prepend(tmp_path)
    prices = importlib.import_module("prices")
    monkeypatch.setattr(prices, "PAY", 0.5)  # As if the workers' copy of the file were older.

    class Priced(sj.envs.Environment):
        num_states = num_actions = 1

        def reset(self, key):
            return 0

        def step(self, state, action, noise):
            return state, prices.PAY

    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(ValueError, match="on a worker, Priced computes something else"),
    ):
        sj.run(Uniform(), Priced(), **ONE_RUN, executor=pool, out=tmp_path / "out")
    del sys.modules["prices"]
    assert not list(tmp_path.glob("out/work/*/*.nc"))


@pytest.mark.filterwarnings("ignore:.*vector lanes")
def test_a_callback_runs_as_it_is_now_and_is_never_stored(tmp_path, monkeypatch):
    class Calling(Paying):
        def step(self, state, action, noise):
            kind = jax.ShapeDtypeStruct((), jnp.float32)
            return state, jax.pure_callback(lambda _: np.float32(PAY), kind, action)

    assert sj.run(Uniform(), Calling(), **ONE_RUN).reward.item() == 25
    with pytest.raises(ValueError, match="pure_callback has no lasting identity"):
        sj.run(Uniform(), Calling(), **ONE_RUN, out=tmp_path)


def test_a_class_with_slots_keeps_its_fields():
    @dataclass(frozen=True, slots=True)
    class Slotted(Paying):
        pay: float = 0.1

        def step(self, state, action, noise):
            return state, self.pay

    results = sj.sweep(Uniform(), Slotted(), {"pay": [0.5, 0.75]}, **ONE_RUN)
    assert results.reward.squeeze().to_numpy().tolist() == [50, 75]


def test_a_sound_run_passes_under_jax_debug_nans():
    study = {"agents": [sj.agents.PSRL(), Uniform()], "env": small_garnet(), **ONE_RUN}
    plain = sj.run(**study)
    jax.config.update("jax_debug_nans", True)
    try:
        assert_same_run(sj.run(**study), plain)
    finally:
        jax.config.update("jax_debug_nans", False)


@dataclass(frozen=True, eq=False)
class OwnRiver(sj.envs.RiverSwim):
    __module__ = "rivers"


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="a class's digest covers what JAX traces")
@pytest.mark.parametrize(
    ("agent", "env", "name"),
    [
        (DifferentialQ(), Inventory(), "bf4aac9ab1b8e07cc3cddc07"),
        (DifferentialQ(), small_garnet(), "e219e997682aafc9c6f139ee"),
        (CertaintyEquivalence(), small_garnet(), "592009893f455b9991e58714"),
        (DoublingSpan(), small_garnet(), "842f5660b6f6128052d7ef1a"),
        (sj.agents.UCRL2(), Inventory(), "24f98c46728786475e18a583"),
        (sj.agents.UCRL2(), OwnRiver(), "79225abbeaa78b4fae3f77be"),
    ],
)
def test_users_classes_keep_the_names_of_their_stored_work(agent, env, name):
    """A rename inside `Problem`, `Table` or a jitted helper would orphan that work in silence."""
    assert job_name(agent, env) == name


def test_a_constant_key_is_part_of_a_digest():
    first, same, other = (digest(jax.random.key(seed)) for seed in (5, 5, 6))
    assert first == same != other
