"""Sines and cosines that compile to plain arithmetic."""

import math
from collections.abc import Sequence

from jax import Array

_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(16)]
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(16)]


def sin_cos(angle: Array) -> tuple[Array, Array]:
    """Both to about 2e-15, for |angle| ≤ 3.6, by Taylor series.

    `jnp.sin` is a call into the C library, which XLA repeats for each result that depends on it.
    """
    square = angle * angle
    return angle * _polynomial(_SINE, square), _polynomial(_COSINE, square)


def _polynomial(coefficients: Sequence[Array | float], x: Array) -> Array:
    """Estrin's scheme, whose products do not wait for one another as Horner's do."""
    pairs = [a + b * x for a, b in zip(coefficients[::2], coefficients[1::2], strict=True)]
    return pairs[0] if len(pairs) == 1 else _polynomial(pairs, x * x)
