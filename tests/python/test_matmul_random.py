"""Seeded random calls. A failure prints the arguments that reproduce it."""

import math
import random

import numpy as np
import pytest

from harness import Spec, check_product
from reference import ACTIVATIONS, DTYPES


def random_spec(rng, shape, dtype, unit, *, may_repeat=True):
    """With `unit` 8, the layout is one that 16-byte loads can take."""
    rank = len(shape)
    order = list(reversed(range(rank)))
    if unit == 1:
        rng.shuffle(order)
    else:
        order = [axis for part in (order[:2], order[2:]) for axis in rng.sample(part, len(part))]
    strides, step = [0] * rank, rng.choice([1, 1, 2, 3]) if unit == 1 else 1
    for axis in order:
        strides[axis] = step
        step = step * max(shape[axis], 1) + unit * rng.choice([0, 0, 1, 3])
        if unit == 1 and rng.random() < 0.15:
            strides[axis] *= -1
        if may_repeat and (unit == 1 or axis < rank - 2) and rng.random() < 0.1:
            strides[axis] = 0
    return Spec(shape, dtype, offset=unit * rng.randrange(4), strides=tuple(strides))


def broadcastable(rng, shape):
    return tuple(rng.choice([1, n, n]) for n in shape[rng.choice([0, 0, 1, 2]) :])


def random_call(rng, unit):
    def extent():
        return unit * math.ceil(rng.choice([2, 20, 70, 300]) * rng.random() / unit)

    def any_dtype():
        return main if rng.random() < 0.75 else rng.choice(DTYPES)

    m, n, k = extent(), extent(), rng.choice([1, 1, 1, 8]) * extent()
    batch = tuple(rng.randint(1, 3) for _ in range(rng.choice([0, 0, 1, 2, 3])))
    a, b = (*broadcastable(rng, batch), m, k), (*broadcastable(rng, batch), k, n)
    if unit == 1:
        a, b = (shape if rng.random() < 0.9 else (k,) for shape in (a, b))
    result = np.broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())

    main = rng.choice(DTYPES if unit == 1 else ["float16", "bfloat16"])
    call = {
        "a": random_spec(rng, a, main, unit),
        "b": random_spec(rng, b, any_dtype() if unit == 1 else main, unit),
        "out": random_spec(rng, result, any_dtype(), unit, may_repeat=False),
    }
    if rng.random() < 0.6:
        call["c"] = random_spec(rng, broadcastable(rng, result), any_dtype(), unit)
        call["alpha"], call["beta"] = (rng.choice([1, 1, 0, -0.7, 2.5]) for _ in range(2))
        call["activation"] = rng.choice([None, *ACTIVATIONS])
        if rng.random() < 0.2:
            call["c"], call["out"] = call["out"], "c"
    return call


def check_random_call(device, seed):
    call = random_call(random.Random(seed), unit=8 if seed % 2 else 1)
    try:
        check_product(device, seed=seed, **call)
    except Exception:
        print(f"check_product({device!r}, seed={seed}, **{call})")
        raise


@pytest.mark.parametrize("seed", range(100))
def test_random_call(device, seed):
    check_random_call(device, seed)


@pytest.mark.parametrize("first_seed", range(100, 700, 100))
def test_many_more_calls_where_nothing_is_compiled(first_seed):
    for seed in range(first_seed, first_seed + 100):
        check_random_call("cpu", seed)
