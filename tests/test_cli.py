import ast
import io
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import ROOT, SCALJAX, small_garnet, wait_until

import scaljax as sj
from scaljax import cli


@pytest.fixture
def scaljax(monkeypatch, capsys):
    """The command, run in this process: its exit status, its output and its messages."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["scaljax", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


UNKNOWN_OPTIMUM = """
horizon = 1e6
env = { name = "MountainCar", cells = 6 }
agents.Q = { name = "RVIQ" }
"""


def test_run_and_plot(scaljax, tmp_path):
    file = tmp_path / "a.toml"
    file.write_text(UNKNOWN_OPTIMUM)
    status, out, _ = scaljax("run", file, "--horizon", "1e3", "--seeds", 2, "--out", tmp_path)
    assert status == 0
    assert "reward after 1,000 steps" in out
    assert "Device: cpu" in out
    means = sj.load(tmp_path).reward.isel(time=-1).mean("seed")
    assert pd.read_csv(tmp_path / "summary.csv")["mean"].to_numpy() == pytest.approx(means)
    assert (tmp_path / "reward.png").read_bytes().startswith(b"\x89PNG")
    latex = (tmp_path / "summary.tex").read_text(encoding="utf-8")
    assert latex.startswith("% Mean reward after 1,000 steps")
    table = sj.analysis.table(sj.load(tmp_path))
    assert latex.endswith(sj.analysis.to_latex(table, labels={"agent": "learner"}))
    options = ["--format", "pdf", "--band", "confidence", "--log", "--figsize", "one-column"]
    assert scaljax("plot", tmp_path, *options)[0] == 0
    pdf = (tmp_path / "reward.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in pdf
    assert b"/Type3" not in pdf
    assert scaljax("plot", tmp_path, "--format", "eps")[0] == 0
    assert (tmp_path / "reward.eps").read_bytes().startswith(b"%!PS-Adobe-3.0 EPSF")


TUNING = """
horizon = 400
seeds = 2
record = 4
env = { name = "Garnet", states = 12, actions = 2, branching = 3 }
agents = { S = { name = "SCALPlus", span = 9 }, Q = { name = "RVIQ" } }
spaces.S.bonus_scale = [0.01, 1]
tune = { evaluation_seeds = 9, untuned = true }
"""


@pytest.mark.filterwarnings("default:.*extend the grid")
def test_a_tuning(scaljax, tmp_path):
    file, folder = tmp_path / "a.toml", tmp_path / "out"
    file.write_text(TUNING)
    assert "S, bonus_scale=0.01" in scaljax("run", file, "--dry-run")[1]
    status, out, error = scaljax("run", file, "--evaluation-seeds", 3, "--out", folder)
    assert status == 0
    assert out.startswith("gap_regret after 400 steps")
    assert error.startswith("warning: S: the best bonus_scale")
    summary = pd.read_csv(folder / "summary.csv")
    assert summary[["agent", "trials", "n"]].to_numpy().tolist() == [
        ["S", 2, 3],
        ["S (untuned)", 0, 3],
        ["Q", 0, 3],
    ]
    value = pd.read_csv(folder / "choices.csv")["value"].item()
    assert summary["setting"][0] == f"bonus_scale={value}"
    (folder / "sensitivity.png").unlink()
    assert str(folder / "sensitivity.png") in scaljax("plot", folder)[1]


@pytest.mark.filterwarnings("ignore:.*extend the grid")
def test_a_variant_goes_to_a_subfolder(scaljax, tmp_path, monkeypatch):
    monkeypatch.setattr("scaljax.cli.report._figures", lambda *_: [])
    file, folder = tmp_path / "a.toml", tmp_path / "out"
    file.write_text(TUNING + "also.many.spaces.S.bonus_scale = [0.01, 0.1, 1]")
    assert "The variant many" in scaljax("run", file, "--dry-run")[1]
    assert scaljax("run", file, "--evaluation-seeds", 2, "--out", folder)[0] == 0
    for path, trials in ((folder, 2), (folder / "many", 3)):
        assert pd.read_csv(path / "summary.csv").loc[0, ["trials", "n"]].tolist() == [trials, 2]


def test_merge(scaljax, tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    for folder, seeds in ((a, [0, 1]), (b, [1, 2])):
        sj.run(sj.agents.RVIQ(), small_garnet(), horizon=400, seeds=seeds, record=4, out=folder)
    status, out, error = scaljax("merge", a, b, "--out", a)
    assert (status, pd.read_csv(a / "summary.csv")["n"].item()) == (0, 3)
    assert "regret.png" in out
    assert error.startswith("note: ")
    assert str(a / "earlier" / "1") in error
    assert sj.load(a / "earlier" / "1").sizes["seed"] == 2
    assert scaljax("plot", a)[::2] == (0, "")


def test_a_dry_run_writes_nothing(scaljax, tmp_path):
    _, out, _ = scaljax("run", "sweep-cells", "--dry-run", "--out", tmp_path / "out")
    assert "SCCAL+, cells=3" in out
    assert "14 cases of 50 seeds, 2,800,000,000 steps in all, about" in out
    assert "Device: cpu, with " in out
    assert not any(tmp_path.iterdir())


def test_list(scaljax):
    _, out, _ = scaljax("list")
    assert all(name in out for name in ("ship-steering", "JumpRiverSwim", "KLUCRL"))


def test_solve(scaljax):
    rows = [line.split() for line in scaljax("solve", "RiverSwim", "states=12")[1].splitlines()]
    assert ["diameter", "34.7222"] in rows
    assert ["Γ", "3"] in rows
    assert ["ΣΓ(s,", "a)", "46"] in rows
    assert any("K(M)," in row and "ergodic," in row for row in rows)
    rows = [line.split() for line in scaljax("solve", "TwoState")[1].splitlines()]
    assert ["K(M),", "Bernoulli", "rewards", "18.3553"] in rows
    assert ["least", "gap", "0.2"] in rows
    out = scaljax("solve", ROOT / "docs" / "examples" / "machine.csv")[1]
    assert ["worn", "service"] in [line.split()[:2] for line in out.splitlines()]
    assert "0.927272727" in out
    assert "right" in scaljax("solve", "FrozenLake")[1].split()


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,go,b,1,-30 b,go,c,1,10 c,go,a,1,20", "unscaled gain 0"),
        ("a,go,b,1,-30 b,go,c,1,10 c,go,a,1,20.00003", "unscaled gain 1e-05"),
        ("a,go,b,0.3,1 a,go,a,0.7,1 b,go,b,1,0", "gain 0"),
        ("a,go,b,1,3e-12 b,go,a,1,1e-12", "gain 2e-12"),
    ],
)
def test_solve_prints_no_rounding_noise(scaljax, tmp_path, rows, line):
    path = tmp_path / "m.csv"
    path.write_text("\n".join(["state,action,next_state,probability,reward", *rows.split()]))
    out = scaljax("solve", path, "rescale=true")[1]
    assert line.split() in [some.split() for some in out.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run garnett --dry-run", "did you mean 'garnet'"),
        ("run absent.toml --dry-run", "absent.toml: no such file"),
        ("run garnet", "--out is missing"),
        ("run garnet --dry-run --horizon 0", "horizon must be"),
        ("run garnet --dry-run --seeds many", "not 'many'"),
        ("run garnet --seed 3", "--seeds"),
        ("run garnet --dry-run --evaluation-seeds 3", "need a [tune] table"),
        ("merge absent --out elsewhere", "holds no study"),
        ("merge absent", "--out"),
        ("plot absent --band wide", "'minmax', 'quantile'"),
        ("plot absent", "holds no study"),
        ("solve ShipSteering", "needs a finite MDP"),
        ("solve Garnet branching=500", "not 500"),
        ("solve absent.csv", "absent.csv: no such file"),
    ],
)
def test_bad_input_gets_one_line(scaljax, arguments, message):
    status, out, error = scaljax(*arguments.split())
    assert status != 0
    assert not out
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "status"), [("list", 0), ("solve RiverSwim", 0), ("solve Γ", 1), ("Γ", 2)]
)
def test_output_to_a_windows_pipe(scaljax, monkeypatch, arguments, status):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stderr" if status else "stdout", pipe)
    assert scaljax(*arguments.split())[0] == status
    assert "Γ" in pipe.buffer.getvalue().decode()


def test_help_does_not_wait_for_jax():
    script = """
import atexit, runpy, sys
atexit.register(lambda: print("imported:", {"jax", "numpy"} & set(sys.modules)))
runpy.run_module("scaljax", run_name="__main__")
"""
    out = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert "solve" in out
    assert out.endswith("imported: set()\n")


@pytest.mark.parametrize("package", [sj, sj.analysis])
def test_a_stub_exports_every_name_that_it_loads(package):
    stub = ast.parse(Path(package.__file__).with_suffix(".pyi").read_text())
    listed = {node.value for node in ast.walk(stub) if isinstance(node, ast.Constant)}
    assert listed | {"plot"} == set(package.__all__)
    assert all(getattr(package, name) for name in listed)


def test_ctrl_c_that_an_import_swallows_is_not_lost(monkeypatch, ctrl_c):
    def load(name):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(sj, "_load", load)
    with pytest.raises(KeyboardInterrupt):
        sj.__getattr__("run")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have their own cache folders")
def test_compilations_go_to_the_users_cache_folder(monkeypatch, tmp_path):
    settings = {}
    config = SimpleNamespace(jax_compilation_cache_dir=None, update=settings.__setitem__)
    monkeypatch.setattr("scaljax.core.programs.jax", SimpleNamespace(config=config))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert sj.cache_compilations() == tmp_path / "scaljax" / "programs"
    assert settings["jax_compilation_cache_dir"] == str(tmp_path / "scaljax" / "programs")


def test_a_run_and_its_summary_import_only_what_they_need():
    script = """
import sys, scaljax as sj
assert not {"jax", "numpy"} & set(sys.modules)
from scaljax.scheduling.workers import LocalWorkers
submit, early = LocalWorkers.submit, []
LocalWorkers.submit = lambda *given: early.append(set(sys.modules)) or submit(*given)
results = sj.run(sj.agents.RVIQ(), sj.envs.Garnet(12, 2, 3), horizon=400, seeds=2, record=4)
assert not {"xarray", "pandas", "h5py", "optax", "numba"} & early[0]
sj.analysis.summary(results)
assert not {"matplotlib", "scipy.stats", "pylatexenc"} & set(sys.modules)
sj.plot.regret(results)
assert "matplotlib.backends.backend_pdf" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"MPLBACKEND": "agg"}
    )


@pytest.mark.parametrize("module", ["typer", "jax"])
def test_ctrl_c_while_the_command_imports(module, ctrl_c):
    script = f"""
import signal, sys
sys.addaudithook(
    lambda event, details: event == "import" and details[0] == {module!r}
    and signal.raise_signal(signal.SIGINT)
)
from scaljax.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-c", script, "list"], capture_output=True, text=True)
    assert done.returncode == 130
    assert done.stderr.strip() == "interrupted: the same command carries on from here"


def test_ctrl_c(tmp_path, ctrl_c):
    file = tmp_path / "a.toml"
    file.write_text(UNKNOWN_OPTIMUM)
    arguments = ["run", file, "--horizon", "1e12", "--out", tmp_path]
    with subprocess.Popen([*SCALJAX, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until((tmp_path / "study.nc").exists)
            process.send_signal(signal.SIGINT)
            assert "the same command carries on" in process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert process.returncode == 130
