"""Each rule of the lanes compiler against XLA, on seeded inputs with edge values among them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from in_lanes import any_of, assert_agree, kernel_of, plain
from jax import lax, random

pytestmark = pytest.mark.usefixtures("x64")
DTYPES = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64"]


def applied(names, *arguments):
    return {name: getattr(lax, name)(*arguments) for name in names.split()}


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_and_conversions(dtype):
    kind, size = np.dtype(dtype).kind, np.dtype(dtype).itemsize

    def function(a, b, c):
        found = applied("eq ne lt le gt ge max min", a, b) | {to: a.astype(to) for to in DTYPES}
        found["select"] = jnp.where(a > b, a, c)
        if kind != "b":
            found |= applied("add sub mul div rem", a, b) | applied("neg sign square", a)
            found |= {
                "clamp": lax.clamp(b, a, c),
                "cube": a**3,
                "by 3": lax.div(a, a.dtype.type(3)),
            }
            found["bytes"] = lax.bitcast_convert_type(a, np.uint8)
            found["back"] = lax.bitcast_convert_type(found["bytes"], f"i{size}")
        if kind != "f":
            found |= applied("bitwise_and bitwise_or bitwise_xor", a, b) | {"not": ~a}
        if kind in "iu":
            found |= applied("shift_left shift_right_logical shift_right_arithmetic", a, b)
            found |= applied("clz population_count", a)
            found["choice"] = lax.select_n((a % 3).astype(np.int32), a, b, c)
        if kind in "if":
            found["abs"] = abs(a)
        if kind == "f":
            found |= applied("floor ceil round sqrt is_finite", a)
            found |= {"even": jnp.round(a), "inverse": a**-2}
            found["order"] = jnp.searchsorted(jnp.sort(jnp.stack([b, c])), a)
            # XLA's own gives numbers below the normal ones, which the next operation takes for 0.
            found["next"] = lax.nextafter(jnp.where(a == 0, 1, a), b)
        return found

    assert_agree(function, *[any_of(dtype)] * 3)


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-13), ("float32", 2e-5)])
def test_transcendental_functions(dtype, rtol):
    def function(a, b, u):
        found = applied("exp exp2 log log1p expm1 logistic cbrt rsqrt erf erfc sin cos tan", a)
        found |= applied("asin acos atan tanh atanh acosh", a) | applied("pow atan2", a, b)
        moderate = jnp.clip(a, -30, 30)
        found |= applied("sinh cosh asinh", moderate) | {"whole power": moderate ** jnp.int32(3)}
        found["lgamma"] = lax.lgamma(abs(moderate) + 3)
        # Its square is exact, since the tails turn on whether 1 − x² is rounded once or twice.
        near_one = 1 - 1 / (1 << jnp.minimum(abs(u), 26).astype(int)).astype(u.dtype)
        return found | {"erf_inv": lax.erf_inv(a), "tails": lax.erf_inv(near_one)}

    assert_agree(function, any_of(dtype), any_of(dtype), any_of(dtype, scale=12), rtol=rtol)


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="later XLA has other approximations")
def test_the_functions_of_most_steps_give_the_very_bits_of_xla():
    function = partial(applied, "exp log sin cos sqrt")
    as_in_the_engine = {"xla_backend_optimization_level": 3}
    assert_agree(function, any_of(float, scale=200), compiler_options=as_in_the_engine)


def test_a_product_is_rounded_wherever_more_than_one_sum_sees_it():
    def function(a, b):
        q = a * b
        return (q - q.max() == 0).any()

    assert_agree(
        lambda a, b: True | function(a, b), plain(3), plain(3), in_lanes=kernel_of(function)
    )


def test_shapes():
    def function(x, table):
        return [
            *(
                x.T,
                x.reshape(3, 2),
                x[::-1, 1:],
                x[:, ::2],
                jnp.tile(x, (2, 1)),
                x[None].squeeze(0),
            ),
            *(lax.reshape(x, (6,), (1, 0)), jnp.concatenate([x, x], 1), jnp.stack([x, -x], 1)),
            *(jnp.unstack(x), jnp.split(x, [1], 1), jnp.broadcast_to(x[0], (2, 2, 3))),
            *(lax.pad(x, 7.0, [(1, 0, 1), (-1, 2, 0)]), jnp.roll(x, 1), jnp.eye(3), jnp.arange(12)),
            *(table[3:9:2, 1], table.reshape(-1)[590:], lax.stop_gradient(x), jnp.array(x)),
            *(lax.optimization_barrier(x), jax.device_put(x), jax.checkpoint(jnp.negative)(x)),
            *(jax.nn.relu(x), jnp.where(x[0, 0] > 0, x, -x)),
        ]

    assert_agree(function, any_of(float, 2, 3), plain(300, 2), rounds=3)


@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_reductions_and_sorts(dtype):
    def function(x, y):
        flags = x > 0
        return [
            *(
                x.max(0),
                x.min(),
                x.argmax(1),
                x.argmin(0),
                flags.any(0),
                flags.all(1),
                flags.argmax(),
            ),
            *(lax.cummax(x, 1), lax.cummin(x, 0, reverse=True), x[:0].sum(0), flags[:0].all()),
            *(jnp.sort(x), jnp.argsort(x, 0), jnp.argsort(y, descending=True), jnp.median(y)),
            *(lax.sort((x[0], x[1], y[:5]), num_keys=2), lax.top_k(y, 3), lax.top_k(x, 2)),
        ]

    assert_agree(function, any_of(dtype, 2, 5), any_of(dtype, 11, scale=2))


@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_sums_and_products_of_matrices(dtype):
    def function(x, y, v):
        return [
            *(x.sum(), x.sum(1), x.prod(2), x.cumsum(2), lax.cumprod(v, reverse=True), v @ v),
            *(x @ y, y.T @ v, jnp.einsum("bij,bkj->bik", x, x), jnp.einsum("bij,jb->i", x, y)),
            *(lax.cumsum(y[:0]), lax.cumsum(y[:0], 1), lax.cumsum(y[:1], reverse=True)),
            jax.grad(lambda v: (v * v * v[0]).sum())(v.astype(float)),
        ]

    edgy = 0.3 if dtype == "int32" else 0  # The order of a float sum decides whether it overflows.
    draws = (any_of(dtype, *shape, edgy=edgy) for shape in [(2, 2, 3), (3, 2), (3,)])
    assert_agree(function, *draws, rtol=1e-12, atol=1e-12, rounds=10)


def test_cholesky():
    def function(x):
        return jnp.linalg.cholesky(x @ x.T + jnp.eye(3)), jnp.linalg.cholesky(x - 9 * jnp.eye(3))

    assert_agree(function, plain(3, 3), rtol=1e-12, atol=1e-14, rounds=3)


@pytest.mark.parametrize("rows", [2, 40], ids=["in registers", "in memory"])
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_indices_in_and_out_of_range(rows, dtype):
    def function(x, i, j, new):
        window = lax.dynamic_update_slice(x, new[None, :2], (i[0], j[0]))
        found = [x[i[0]], x[i, j], lax.dynamic_slice(x, (i[1], j[1]), (2, 2)), window[i[0]]]
        found += [x.at[i, j].get(mode=mode, fill_value=-7) for mode in ("clip", "fill")]
        found += [jnp.take_along_axis(x[:2], j[:2, None], 1), x[:2, j], (x[i] > 0)[j[0]]]
        for name in ("add", "subtract", "multiply", "min", "max", "set"):
            for mode in ("drop", "clip"):
                # Of equal indices XLA's CPU lets the last win, and so does a kernel.
                found.append(getattr(x.at[i, j], name)(new, mode=mode)[i, j])
        return found, x.at[i[0]].add(new[0])[i[1]], jax.jit(lambda k: jnp.array(CONSTANT)[k])(i[0])

    indices = any_of(dtype, 3, scale=2, edgy=0.2)
    assert_agree(function, plain(rows, 4), indices, indices, plain(3), rounds=30)


CONSTANT = np.arange(100.0) ** 2


def test_branches_and_inner_loops():
    def collatz(n):
        def step(c):
            return lax.cond(c[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, c[0]), c[1] + 1

        return lax.while_loop(lambda c: c[0] > 1, step, (n, 0))[1]

    def function(n, x):
        return [
            collatz(n),
            jax.vmap(collatz)(n + jnp.arange(2)),
            lax.switch(n, [jnp.negative, jnp.flip, lambda x: x + collatz(n + 5)], x),
            lax.scan(lambda c, y: (c + y, (c, y > 0)), x[0], x),
            lax.scan(lambda c, y: (c - y, c), 0.0, x, reverse=True),
            lax.scan(lambda c, y: (c + y, c), 1.0, x[:0]),
            lax.fori_loop(0, n, lambda i, x: x.at[i].add(collatz(i)), x),
            lax.platform_dependent(x, cpu=jnp.negative, default=jnp.flip),
        ]

    assert_agree(function, any_of(int, edgy=0), plain(4), rounds=20)


def drawn(samplers):
    def function(seed, a):
        keys = random.split(random.fold_in(random.key(seed), 3), (len(samplers), 1))[:, 0]
        return {
            name: draw(key, abs(a) + 0.1)
            for key, (name, draw) in zip(keys, samplers.items(), strict=True)
        }

    return function


SAMPLERS = {
    "direct": {
        "bits": lambda k, a: [random.bits(k, (2,), kind) for kind in ("uint8", "uint32", "uint64")],
        "uniform": lambda k, a: (random.uniform(k), random.uniform(k, (2,), np.float32)),
        "normal": lambda k, a: random.normal(k),
        "randint": lambda k, a: random.randint(k, (), -3, 1 + a.astype(int)),
        "bernoulli": lambda k, a: random.bernoulli(k, 1 / (1 + a)),
        "categorical": lambda k, a: random.categorical(k, a * jnp.arange(3)),
        "choice": lambda k, a: random.choice(k, 3, p=jnp.array([0.2, 0.5, 0.3])),
        "permutation": lambda k, a: random.permutation(k, 4),
        "truncated_normal": lambda k, a: random.truncated_normal(k, -1, a),
        "multivariate_normal": lambda k, a: random.multivariate_normal(
            k, jnp.zeros(2), jnp.eye(2) + a
        ),
        "geometric": lambda k, a: random.geometric(k, 1 / (1 + a)),
        "others": lambda k, a: [f(k) for f in (random.exponential, random.laplace, random.cauchy)],
        "several keys": lambda k, a: jax.vmap(random.uniform)(random.split(random.clone(k))),
    },
    "by rejection": {
        "gamma": lambda k, a: random.gamma(k, a, (2,)),
        "beta": lambda k, a: random.beta(k, a, 2.0),
        "poisson": lambda k, a: random.poisson(k, 3 * a),
        "binomial": lambda k, a: random.binomial(k, jnp.ceil(20 * a), 0.3),
    },
}


@pytest.mark.parametrize("kind", SAMPLERS)
def test_samplers(kind):
    seeds = any_of(int, scale=1e12, edgy=0.05)
    assert_agree(drawn(SAMPLERS[kind]), seeds, plain(scale=4), rtol=1e-11, rounds=20)


def test_constant_keys():
    keys = random.split(random.key(5), 3)
    # Only an inner `jit` keeps them as constants. The loop takes any others as arguments.
    bits = jax.jit(lambda i: random.key_data(keys[i % 3]))
    assert_agree(bits, any_of(int), rounds=2)
