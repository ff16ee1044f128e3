"""Playing a fixed policy, step by step, until a `Stop`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from scaljax.core import streams
from scaljax.core.streams import Use
from scaljax.core.xla import kernel, read, restacked, unstacked, when
from scaljax.simulators import records
from scaljax.simulators.counts import Counts, count
from scaljax.simulators.lanes import over_lanes
from scaljax.simulators.position import Move, Position, block_noise, move, observe
from scaljax.simulators.world import World

CERTAIN = 2**31
NEVER = 2**62
"""A limit that no run meets."""


class Episode(NamedTuple):
    """A policy and the rest of its `Stop`. The allowance is the `left` of the counts."""

    number: Array
    thresholds: Array
    """The cumulative policy, out of 2³¹."""
    pairs: Array
    """Each state's likeliest pair, which is all there is to a policy that is not `mixed`."""
    mixed: Array
    ends: Array
    """The time at which the steps run out."""
    after: Array
    over: Array

    @classmethod
    def none(cls, world: World) -> "Episode":
        """Before the first plan, in NumPy."""
        tables = np.zeros(world.shape, np.uint32), np.zeros(world.shape[0], np.uint32)
        fields: Any = np.int64(0), *tables, np.False_, np.int64(NEVER), np.False_, np.True_
        return cls(*fields)

    @classmethod
    def of(cls, number: Array, policy: Array, ends: Array, after: Array, t: Array) -> "Episode":
        """The episode that plays `policy` from time `t`."""
        # Integer shares, with the rounding given to the likeliest action: probability 0 stays 0.
        (states, actions), likeliest = policy.shape, policy.argmax(1)
        shares = (policy * CERTAIN).astype(int)
        shares += jax.nn.one_hot(likeliest, actions, dtype=int) * (
            CERTAIN - shares.sum(1, keepdims=True)
        )
        thresholds = jnp.cumsum(shares, axis=1).astype(jnp.uint32)
        pairs = (jnp.arange(states) * actions + likeliest).astype(jnp.uint32)
        mixed = (shares.max(1) < CERTAIN).any()
        return cls(number, thresholds, pairs, mixed, ends, after, over=ends <= t)


_Moving = tuple[Position, Counts, Array]
"""The position, the counts, and whether the episode is over."""


class _Step(NamedTuple):
    """What the loop over steps carries. A CPU stores each field at each step, so they are few."""

    played: Array
    pair: Array
    """The pair drawn for the next step, which the allowance may yet forbid."""
    last_pair: Array
    counts: Counts
    moved: tuple[Any, Array, Array] | None
    """The environment, the last reward and the fault, unless `last_pair` and its noise tell."""


class Walk(NamedTuple):
    """A seed within an episode. Nothing in it belongs to a particular learner."""

    position: Position
    counts: Counts
    episode: Episode

    @property
    def waits(self) -> Array:
        """Whether it cannot go on without a plan, or more slots."""
        return self.episode.over | self.counts.full

    def record(self, world: World) -> dict[str, Any]:
        """The fields of a recording time."""
        return records.of_steps(world, self.position, self.counts.visits, self.counts.sums)

    def take(self, lane: Array) -> "Walk":
        """One seed of several. The tables by slot are large, so they stay whole."""
        return self._with_slots(unstacked(self, lane), self)

    def alone(self, lane: Array) -> "Walk":
        """A seed that was taken, with its own rows of the tables by slot."""
        transitions, successors = unstacked((self.counts.transitions, self.counts.successors), lane)
        counts = self.counts._replace(transitions=transitions, successors=successors)
        return self._replace(counts=counts)

    def put(self, lane: Array, walk: "Walk") -> "Walk":
        """The seeds, with one that was taken put back."""
        stack, one = (w._with_slots(w, None) for w in (self, walk))
        return self._with_slots(restacked(stack, one, lane), walk)

    @staticmethod
    def _with_slots(walk: "Walk", source: "Walk | None") -> "Walk":
        tables: Any = {
            name: source and getattr(source.counts, name) for name in ("transitions", "successors")
        }
        return walk._replace(counts=walk.counts._replace(**tables))

    def play_all(self, world: World, until: Array, block: int) -> "Walk":
        """`play`, for all seeds together."""
        return over_lanes(
            lambda own, walk, time: walk.play(own, time, block, None), world, self, until
        )

    def play(self, world: World, until: Array, block: int, lane: Array | None) -> "Walk":
        """Play at most one block, up to the time `until` or the end of the episode.

        `lane` is that of `take`. Without one, the loop has a fixed length and steps past the end
        change nothing, as `vmap` needs.
        """
        position, episode = self.position, self.episode
        noise = block_noise(world, position, block)

        def roll() -> Array:
            # Keyed by episode too: the draw that ended the last episode has been looked at.
            stream = streams.draw(position.stream(Use.ACTIONS), episode.number)
            return streams.halves(streams.draws(stream, (block,), position.t))[0] >> 1

        def play(dice: Array | None, moving: _Moving) -> _Moving:
            walk = Walk(*moving[:2], episode._replace(over=moving[2]))
            return _play_block(world, walk, until, noise, dice, block, lane)

        moving = position, self.counts, episode.over
        if lane is None:
            moving = play(roll(), moving)
        else:
            moving = kernel(play, None, moving)
            moving = when(episode.mixed, lambda moving: kernel(play, roll(), moving), moving)
        return Walk(*moving[:2], episode._replace(over=moving[2]))


def _play_block(
    world: World,
    walk: Walk,
    until: Array,
    noise: Any,
    dice: Array | None,
    block: int,
    lane: Array | None,
) -> _Moving:
    """A mixed policy takes no step without `dice`."""
    (position, counts, episode), actions = walk, world.shape[1]

    def choose(observation: Array, i: Array) -> Array:
        if dice is None:
            return read(episode.pairs, observation)
        action = (read(dice, i) >= read(episode.thresholds, observation)).sum(dtype=jnp.uint32)
        return observation.astype(jnp.uint32) * actions + action

    def action_of(pair: Array) -> Array:
        return lax.rem(pair, np.uint32(actions))  # `%` would divide by a variable.

    def move_from(pair: Array, i: Array, moved: Any) -> Move:
        env, _, fault = moved or (None, None, position.fault)
        return move(world, env, pair, action_of(pair), noise, i, fault, position.t)

    def may_play(s: _Step) -> Array:
        room = True if world.sampler else ~s.counts.full
        return (s.played < steps) & (read(s.counts.left, s.pair) > reserve) & room

    def step(s: _Step, i: Array, live: Any = True) -> _Step:
        made = move_from(s.pair, i, s.moved)
        moved = s.moved and (made.env, made.reward, made.fault)
        after = _Step(i + 1, choose(made.observation, i + 1), s.pair, s.counts, moved)
        if lane is None:  # `count` masks the counts entry by entry.
            after = jax.tree.map(
                lambda new, old: new if new is old else jnp.where(live, new, old), after, s
            )
        row = () if lane is None else (lane,)
        return after._replace(counts=count(world, s.counts, s.pair, made, live, row))

    zero = jnp.uint32(0)
    first = choose(observe(world, position.env), zero)
    # A play that ends the episode after it gets a block of its own, so no step need look back.
    final = episode.after & (read(counts.left, first) == 1)
    reserve = (episode.after & ~final).astype(int)
    steps = jnp.clip(jnp.minimum(until, episode.ends) - position.t, 0, jnp.where(final, 1, block))
    idle = walk.waits | (episode.mixed if dice is None else False)
    steps = jnp.where(idle, 0, steps).astype(jnp.uint32)

    before = position.env, position.reward, position.fault
    s = _Step(zero, first, position.pair, counts, None if world.sampler else before)
    if lane is None:
        indices = jnp.arange(block, dtype=jnp.uint32)
        s, _ = lax.scan(lambda s, i: (step(s, i, may_play(s)), None), s, indices)
    else:
        s = lax.while_loop(may_play, lambda s: step(s, s.played), s)

    if s.moved is None:
        last, some = move_from(s.last_pair, s.played - 1, None), s.played > 0
        env, reward = jnp.where(some, last.env, before[0]), jnp.where(some, last.reward, before[1])
        s = s._replace(moved=(env, reward, position.fault))
    assert s.moved is not None
    t, (env, reward, fault) = position.t + s.played, s.moved
    forbidden = (s.played < steps) & (read(s.counts.left, s.pair) <= 0) & ~s.counts.full
    over = episode.over | forbidden | final & (s.played > 0) | (t >= episode.ends)
    position = position._replace(t=t, env=env, pair=s.last_pair, reward=reward, fault=fault)
    return position, s.counts, over
