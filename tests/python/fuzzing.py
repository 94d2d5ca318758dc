"""The seeds of the fuzzers, which WOOTZ_FUZZ_FIRST and WOOTZ_FUZZ_COUNT choose."""

import os
import random


def seeds(usual_count):
    first = int(os.environ.get("WOOTZ_FUZZ_FIRST", 0))
    return range(first, first + int(os.environ.get("WOOTZ_FUZZ_COUNT", usual_count)))


def check_each(chosen, check):
    """Calls `check(rng)` for every seed, and then fails with all that failed."""
    failures = []
    for seed in chosen:
        try:
            check(random.Random(seed))
        except Exception as error:
            print(f"WOOTZ_FUZZ_FIRST={seed} WOOTZ_FUZZ_COUNT=1: {str(error)[:400]!r}")
            failures = failures or [error]
    if failures:
        raise failures[0]
