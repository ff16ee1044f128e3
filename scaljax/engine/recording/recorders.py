"""What is recorded of a run. A new variable takes one `Recorder`, and its line in `RECORDERS`.

Storing, resuming, naming and placing it in the Dataset all follow from its `Field`.
"""

import math
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from scaljax.engine.recording.runs import Arrays
from scaljax.simulators import sums
from scaljax.simulators.records import Steps, Values
from scaljax.simulators.world import World

if TYPE_CHECKING:
    from scaljax.engine.episodic import State

_MAX_COORDINATES = 8


class Along(StrEnum):
    """When a variable is recorded, as the dimension of the results that it lies along."""

    TIME = "time"
    STEP = "step"
    """Each step of the window."""
    EPISODE = "episode"
    KEPT_TIME = "kept_time"
    END = ""
    """Once, at the horizon."""


class Unit(Enum):
    """What the results must undo, since runs hold rewards and states as the learner saw them."""

    NONE = auto()
    REWARD = auto()
    SUM_OF_REWARDS = auto()
    STATE = auto()


class Field(NamedTuple):
    """One recorded variable."""

    along: Along
    dims: tuple[str, ...] = ()
    """Its further dimensions. A variable along `EPISODE` has none."""
    keep: str = ""
    """The word in `keep` that asks for it, unless all results have it. Along `EPISODE` it must be
    "episodes", since those variables are placed by `episode_start`."""
    unit: Unit = Unit.NONE
    hidden: float = math.nan
    """Its value in the states that are hidden from the learner."""


@dataclass(frozen=True)
class Recorder:
    """Declares some variables, and gives their values from one of three sources.

    It leaves out a variable that does not apply.
    """

    fields: ClassVar[dict[str, Field]]

    def of_steps(self, world: World, steps: Steps) -> Values:
        """Along `TIME` or `STEP`. Traced for one seed, or in NumPy for several if they leap."""
        return {}

    def of_plan(self, state: "State") -> Values:
        """Along `TIME` or `EPISODE`, what holds for the whole episode. Traced for one seed."""
        return {}

    def of_tables(self, tables: Arrays) -> Arrays:
        """Along `KEPT_TIME` or at the `END`, from `Driver.tables`. In NumPy for several seeds."""
        return {}


class Rewards(Recorder):
    """Σ r_t, and Σ N(s, a)·gap(s, a) where the gaps are known."""

    fields: ClassVar = {
        "reward": Field(Along.TIME, unit=Unit.SUM_OF_REWARDS),
        "gap_regret": Field(Along.TIME),
    }

    def of_steps(self, world: World, steps: Steps) -> Values:
        values = {"reward": sums.total(sums.of_pairs(world, steps.rewards, steps.visits))}
        if world.gaps is not None:
            values["gap_regret"] = (steps.visits * world.gaps).sum(-1)
        elif steps.ledger and world.stages and world.stages.gaps is not None:
            values["gap_regret"] = steps.ledger.costs_of(world.stages, steps.visits).sum(-1)
        return values


class Plans(Recorder):
    """The episodes begun, and the plan that is being played."""

    fields: ClassVar = {
        "episodes": Field(Along.TIME),
        "planned_gain": Field(Along.TIME, unit=Unit.REWARD),
        "planned_span": Field(Along.TIME),
        "unconverged_plans": Field(Along.TIME),
    }

    def of_plan(self, state: "State") -> Values:
        return {
            "episodes": state.episodes,
            "planned_gain": state.plans.gain,
            "planned_span": jnp.ptp(state.plans.values),
            "unconverged_plans": state.plans.unconverged,
        }


class Tables(Recorder):
    """The visit counts, the policy and its values, at the horizon and at the times of `keep_at`."""

    fields: ClassVar = {
        "counts": Field(Along.END, ("state", "action"), keep="counts", hidden=0),
        "policy": Field(Along.END, ("state", "action"), keep="policy"),
        "values": Field(Along.END, ("state",), keep="values"),
        "counts_at": Field(Along.KEPT_TIME, ("state", "action"), hidden=0),
        "policy_at": Field(Along.KEPT_TIME, ("state", "action")),
        # Only where the MDP changes.
        "gap_regret_by_pair": Field(Along.END, ("state", "action"), keep="counts"),
        "gap_regret_by_pair_at": Field(Along.KEPT_TIME, ("state", "action")),
    }

    def of_tables(self, tables: Arrays) -> Arrays:
        return tables | {f"{name}_at": table for name, table in tables.items() if name != "values"}


class Episodes(Recorder):
    """When each episode began, and the gain and the sweeps of its plan."""

    fields: ClassVar = {
        "episode_start": Field(Along.EPISODE, keep="episodes"),
        "episode_gain": Field(Along.EPISODE, keep="episodes", unit=Unit.REWARD),
        "episode_sweeps": Field(Along.EPISODE, keep="episodes"),
    }

    def of_plan(self, state: "State") -> Values:
        return {
            "episode_start": state.plans.began,
            "episode_gain": state.plans.gain,
            "episode_sweeps": state.plans.sweeps,
        }


class Trajectory(Recorder):
    """The last step, with the point that it led to if the state is a few floats."""

    fields: ClassVar = {
        "step_state": Field(Along.STEP, keep="trajectory", unit=Unit.STATE),
        "step_action": Field(Along.STEP, keep="trajectory"),
        "step_reward": Field(Along.STEP, keep="trajectory", unit=Unit.REWARD),
        "step_position": Field(Along.STEP, ("coordinate",), keep="trajectory"),
    }

    def of_steps(self, world: World, steps: Steps) -> Values:
        last, actions = steps.position, world.shape[1]
        values = {
            "step_state": last.pair // actions,
            "step_action": last.pair % actions,
            "step_reward": last.reward,
        }
        point = [x.ravel() for x in jax.tree.leaves(last.env) if x.dtype.kind == "f"]
        if 0 < sum(x.size for x in point) <= _MAX_COORDINATES:
            values["step_position"] = jnp.concatenate([x.astype(float) for x in point])
        return values


RECORDERS: tuple[Recorder, ...] = (
    Rewards(),
    Plans(),
    Tables(),
    Episodes(),
    Trajectory(),
)


def fields(*along: Along, of: tuple[Recorder, ...] = ()) -> dict[str, Field]:
    """The variables that lie along these dimensions, or all. They are by default `RECORDERS`'s."""
    return {
        name: field
        for recorder in of or RECORDERS
        for name, field in recorder.fields.items()
        if field.along in along or not along
    }


_OTHER_NAMES = frozenset(
    {"agent", "env", "seed", "time", "kept_time", "episode", "step", "coordinate"}
    | {"state", "action", "next_state", "state_name", "action_name", "state_number"}
    | {"action_number", "room_row", "room_column", "grid_axis", "axis_name", "position_name"}
    | {"mdp_stage", "stage_start", "stage_gain", "stage_span"}
    | {"regret", "true_gain", "true_span", "true_gap", "reward_offset", "reward_scale", "failed_at"}
    | {"estimated_optimum", "optimum_error"}
    | {f"{fact}_{axis}" for fact in ("centre", "cell_width") for axis in range(32)}
)


def reserved_names() -> frozenset[str]:
    """The names that results use already, for a variable, a dimension or a coordinate."""
    return _OTHER_NAMES.union(fields())
