"""One seed of a learner that updates after every step, as pure functions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from scaljax.agents.base import Transition
from scaljax.agents.positions import point_of, sees_position
from scaljax.agents.statistics import Statistics
from scaljax.core import streams
from scaljax.core.streams import Use
from scaljax.core.xla import add
from scaljax.engine.checks.signatures import shaped
from scaljax.engine.phases import Phase, Totals, remembered
from scaljax.engine.setup import Setup
from scaljax.planning.rows import Rows
from scaljax.simulators import sums
from scaljax.simulators.batches import over_lanes
from scaljax.simulators.blocks import Form
from scaljax.simulators.faults import Fault, has_nan, note
from scaljax.simulators.position import Position, as_arrays, block_noise, move, next_stage
from scaljax.simulators.records import Steps, Values
from scaljax.simulators.stages import Ledger
from scaljax.simulators.sums import Sums

INSPECTION = 4096
"""A memory is too large to search for NaN at every step. It is searched at multiples of this, and
at recording times, so that what is found never depends on timing."""
_STRETCH = 64
"""A GPU takes so many steps in a loop of known length, and only the rest of a block one by one."""


class State(NamedTuple):
    """All that one seed needs to carry on. The learner takes part in each of its steps."""

    position: Position
    memory: Any
    observation: Array
    action: Array
    """Already chosen for the next step. Choosing last keeps every read of a table after its
    write; in the other order XLA copies the table at each step."""
    visits: Array
    sums: Sums | None
    inspected: Array
    """When the memory was last searched."""
    transitions: Array | None = None
    """N(s, a, s′), flat by pair and then by slot, if a metric reads it."""
    ledger: Ledger | None = None
    """If the MDP changes."""
    phase: Phase | None = None
    """If the learner is restarted."""

    @property
    def totals(self) -> Totals:
        """Since step 0."""
        return Totals(self.visits, self.transitions, self.sums, None)

    @property
    def waits(self) -> Array:
        """Never."""
        return jnp.bool_(False)

    def record(self, setup: Setup) -> Values:
        """The fields of a recording time."""
        fields = Steps(self.position, self.visits, self.sums, self.ledger).recorded(setup.world)
        if setup.metrics:
            stats = _statistics(setup, self)
            fields |= setup.metrics.at(setup.moment(self.position, self.phase, stats, self.memory))
        problem = setup.problem_at(self.position, self.phase)
        return fields | setup.agent.diagnostics(problem, self.memory)

    def play_all(self, setup: Setup, until: Array, block: int, form: Form) -> "State":
        """A GPU's seeds share a clock, so that its loop needs no mask, unless cases stop apart."""
        if form is not Form.BATCHED or self.ledger or self.phase:
            return over_lanes(lambda own, s, end: s.play(own, end, block, form), setup, self, until)
        t = self.position.t[0]
        return over_lanes(lambda own, s: _play(own, s, t, until[0], block, form), setup, self)

    def play(self, setup: Setup, until: Array, block: int, form: Form) -> "State":
        """Play at most one block, up to the time `until`."""
        return _play(setup, self, self.position.t, until, block, form)


def _statistics(setup: Setup, state: State) -> Statistics:
    """For metrics. What none of them reads is not counted, and is zeros of the right shape."""
    world, slots = setup.world, jnp.zeros((*setup.world.shape, 4), int)
    successors, weights = (setup.truth or {}).get("transitions", (slots, slots))
    t, totals = remembered(state.phase, state.position.t, state.totals)
    counts = jnp.zeros(weights.size, int) if totals.transitions is None else totals.transitions
    return Statistics(
        t + 1.0,
        totals.visits.reshape(world.shape),
        Rows(successors, counts.reshape(weights.shape)),
        sums.of_pairs(world, totals.sums, totals.visits).reshape(world.shape),
        None,
        setup.problem.r_max,
    )


def _observed(setup: Setup, position: Position, observation: Array) -> Array:
    """The state as the learner is given it. The engine itself always counts by observation."""
    return point_of(position.env) if sees_position(setup.agent) else observation


def _act(
    setup: Setup, position: Position, phase: Phase | None, memory: Any, seen: Array, word: Array
) -> tuple[Array, Array]:
    """The action, and the seed's fault."""
    problem, fault = setup.problem_at(position, phase), position.fault
    observed = _observed(setup, position, seen)
    action = jnp.asarray(setup.agent.act(problem, memory, observed, streams.as_key(word)))
    if setup.guarded:
        shaped(f"{type(setup.agent).__name__}.act: the action", action, (), integer=True)
        fault = note(fault, Fault.ACTION, ~problem.allows(seen, action), position.t)
    return action.astype(jnp.int32), fault


def begin(setup: Setup, position: Position) -> State:
    """A seed about to play its first action."""
    memory = setup.first_memory(position)
    word = streams.draw(position.stream(Use.ACTIONS), 0)
    action, fault = _act(setup, position, None, memory, position.start, word)
    tables = jnp.zeros(setup.world.num_pairs, int), sums.empty(setup.world)
    sampler, transitions = setup.world.sampler, None
    if sampler and setup.metrics and setup.metrics.reads_counts:
        transitions = jnp.zeros(setup.world.num_pairs * sampler.shape[2], int)
    position = position._replace(fault=fault)
    ledger = Ledger.empty(setup.world.num_pairs) if setup.world.stages else None
    state = State(
        position, memory, position.start, action, *tables, position.t, transitions, ledger
    )
    if setup.restarts is None:
        return state
    return state._replace(phase=Phase.first(position, state.totals if setup.metrics else None))


def _restarted(setup: Setup, state: State, until: Array, form: Form) -> tuple[State, Array]:
    """With a new learner if the next step is in a new phase, and the end of that step's phase."""
    position, phase = state.position, state.phase
    assert phase is not None

    def restart(old: tuple[Phase, Any, Array, Array]) -> tuple[Phase, Any, Array, Array]:
        new = old[0].following(setup.world, position, state.totals)
        memory = setup.first_memory(position, new)
        # The last learner's choice is never played, so its random word is still unused.
        word = streams.draw(position.stream(Use.ACTIONS), position.t)
        return new, memory, *_act(setup, position, new, memory, state.observation, word)

    due = (position.t >= phase.end(setup.restarts)) & (position.t < until)
    old = phase, state.memory, state.action, position.fault
    phase, memory, action, fault = form.when(due, restart, old)
    position = position._replace(fault=fault)
    state = state._replace(position=position, memory=memory, action=action, phase=phase)
    return state, phase.end(setup.restarts)


def _play(setup: Setup, state: State, t: Array, until: Array, block: int, form: Form) -> State:
    if state.phase is not None:
        state, end = _restarted(setup, state, until, form)
        until = jnp.minimum(until, end)  # So a memory is searched before it is dropped.
    phase = state.phase
    origin, world, block = state.position, setup.world, min(block, INSPECTION)
    problem, noise = setup.problem_at(origin, phase), block_noise(world, origin, block, form)
    words = form.drawn(lambda word: word, origin.stream(Use.ACTIONS), origin.t + 1, block)
    until = jnp.minimum(until, (t // INSPECTION + 1) * INSPECTION)
    ledger, stop = state.ledger, until
    if ledger is not None:
        world, ledger, end = next_stage(world, t, state.visits, ledger, form)
        stop = jnp.minimum(until, end)
    steps = jnp.clip(stop - t, 0, block).astype(jnp.uint32)

    def one_step(carry: tuple[Array, State]) -> tuple[Array, State]:
        # The clock stays at `origin`, so that the loop has one thing less to carry.
        i, (position, memory, seen, action, visits, rewards, inspected, transitions, *_) = carry
        pair, now = (seen * problem.num_actions + action).astype(jnp.uint32), origin.t + i + 1
        moved = move(world, position, pair, action, noise(i), origin.t + i)
        before = _observed(setup, position, seen)
        position = position._replace(
            env=moved.env, pair=pair, reward=moved.reward, fault=moved.fault
        )
        after = _observed(setup, position, moved.observation)
        age = now if phase is None else now - phase.began
        transition = Transition(before, action, moved.reward, after, age)
        memory = as_arrays(setup.agent.update(problem, memory, transition))
        action, fault = _act(
            setup, position._replace(t=now), phase, memory, moved.observation, words(i)
        )
        tables = add(visits, 1, pair), sums.add(rewards, moved.reward, pair)
        position = position._replace(fault=fault)
        if transitions is not None and moved.slot is not None:
            transitions = add(transitions, 1, moved.slot)
        seen = moved.observation
        return i + 1, State(position, memory, seen, action, *tables, inspected, transitions)

    def one_stretch(carry: tuple[Array, State]) -> tuple[Array, State]:
        return lax.fori_loop(0, _STRETCH, lambda _, carry: one_step(carry), carry)

    carry = jnp.uint32(0), state._replace(ledger=None, phase=None)
    if form is Form.BATCHED:
        carry = lax.while_loop(lambda carry: carry[0] + _STRETCH <= steps, one_stretch, carry)
    _, state = form.while_loop(lambda carry: carry[0] < steps, one_step, carry)

    def inspect(fault: Array) -> Array:
        # Another fault since the last search may well have come from this NaN.
        first = has_nan(state.memory) & ((fault[0] == 0) | (fault[1] > state.inspected))
        return jnp.where(first, jnp.array([Fault.MEMORY.value, state.inspected]), fault)

    due, fault = (t + steps == until) & (state.inspected < until), state.position.fault
    fault = form.when(due, inspect, fault)
    return state._replace(
        position=state.position._replace(t=origin.t + steps, fault=fault),
        inspected=jnp.where(due, until, state.inspected),
        ledger=ledger,
        phase=phase,
    )
