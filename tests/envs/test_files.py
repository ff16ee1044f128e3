import numpy as np
import pytest
from helpers import ROOT, random_mdp

import scaljax as sj

MACHINE = ROOT / "docs" / "examples" / "machine.csv"
CLEAN = MACHINE.read_text()
HEADER, *LINES = CLEAN.splitlines()


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mdp.csv").write_bytes(text.encode(encoding))
    return sj.TabularMDP.from_file(tmp_path / "mdp.csv")


def test_a_clean_table():
    env = sj.TabularMDP.from_file(MACHINE, start="worn")
    assert env.state_names == ("new", "worn", "broken")
    assert env.action_names == ("run", "service", "repair")
    assert env.allowed.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
    assert env.transitions[1, 0].tolist() == [0, 0.8, 0.2]
    assert (env.rewards[1, 0], env.start) == (0.6, 1)
    assert sj.solve(env).gain == pytest.approx(10.2 / 11)


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "letter case": "\n".join(["State,ACTION,Next State,Probability,Reward", *LINES]),
    "spaces": CLEAN.replace(",", " ,\u00a0 "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in [HEADER, *LINES]),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "title row": "My machine, version 2,,,\n\n" + CLEAN,
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in [HEADER, *LINES]),
    "notes": "\n".join([HEADER + ",note", *(line + ',"a, b"' for line in LINES)]),
    "percentages": CLEAN.replace("0.9,", "90%,"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it(tmp_path, way):
    env, clean = read(tmp_path, SAVED[way]), sj.TabularMDP.from_file(MACHINE)
    assert (env.state_names, env.action_names) == (clean.state_names, clean.action_names)
    np.testing.assert_array_equal(env.transitions, clean.transitions)
    np.testing.assert_array_equal(env.rewards, clean.rewards)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        (HEADER, "no rows"),
        (CLEAN.replace("probability", "p"), "missing: probability"),
        (CLEAN.replace("0.9", "0,9"), "line 2 has more cells"),
        (CLEAN.replace("0.9", "high"), "line 2: 'high' is not a plain number"),
        (CLEAN.replace("0.9", ""), "line 2: the probability is empty"),
        (CLEAN.replace("0.9", "0.7"), "state 'new', action 'run' sum to 0.8"),
        (CLEAN.replace("run,broken", "run,brokn"), "line 5: next_state 'brokn' has no rows"),
        (CLEAN.replace("service,new", "service,New"), "line 6: 'New' differs from 'new'"),
        (CLEAN.replace("0.9,1", '0.9,"1,000"'), "line 2: '1,000' could have"),
        (CLEAN + LINES[0], "sum to 1.9"),
    ],
)
def test_a_fault_in_a_table_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"mdp.csv: .*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(tmp_path, encoding):
    with pytest.raises(ValueError, match="UTF-8"):
        read(tmp_path, CLEAN.replace("worn", "usé"), encoding)


def test_numbered_states_go_in_numerical_order(tmp_path):
    env = read(tmp_path, f"{HEADER}\n10,0,2.0,1,1\n2,0,10,1,0")
    assert env.state_names == ("2", "10")
    assert env.rewards.tolist() == [[0], [1]]


def test_archives(tmp_path):
    path, given = tmp_path / "mdp.npz", random_mdp()
    arrays = {"transitions": given.transitions, "rewards": given.rewards}
    np.savez(path, **arrays, start=2, r_max=3, reward_noise="bernoulli")
    env = sj.TabularMDP.from_file(path)
    assert (env.start, env.r_max, env.reward_noise) == (2, 3, "bernoulli")
    np.testing.assert_allclose(env.transitions, given.transitions)

    np.savez(path, **arrays, strat=2)
    with pytest.raises(ValueError, match="did you mean 'start'"):
        sj.TabularMDP.from_file(path)
    np.savez(path, **arrays, start=np.array([{}]))
    with pytest.raises(ValueError, match="not a readable archive"):
        sj.TabularMDP.from_file(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="not a readable archive"):
        sj.TabularMDP.from_file(path)
