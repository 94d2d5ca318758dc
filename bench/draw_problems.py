"""Prints the random problems that the cost model is fitted to, as time_plans reads them."""

import math
import random
from collections.abc import Iterator


def draw(
    count: int, seed: int, dtype: str, least: int = 1, align: int = 1, fused: bool = False
) -> Iterator[str]:
    generator = random.Random(seed)

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    while count > 0:
        m, n, k = (log_uniform(least, 16384) for _ in range(3))
        batch = log_uniform(2, 256) if generator.random() < 0.25 else 1
        layout = generator.choice(["NN", "NT", "TN", "TT"])
        if align > 1:
            n, k = (-(-size // align) * align for size in (n, k))
            layout = generator.choice(["NT", "NT", "NN", "TN"])
            m = -(-m // 8) * 8 if layout == "TN" else m
        if batch * m * n * k <= 5.5e11 and batch * (m * n + m * k + n * k) <= 2**29:
            epilogue = generator.choice(["axpby", "bias_gelu"]) if fused else "none"
            yield f"{m} {n} {k} {layout} {batch} {dtype} {epilogue}"
            count -= 1


def layers() -> Iterator[str]:
    """Models use round sizes, at which tiles and multiprocessors divide evenly or just fail to."""
    generator = random.Random(100)
    for _ in range(150):
        m = 2 ** generator.randint(0, 13)
        n, k = (generator.choice([4, 5, 6, 7]) * 2 ** generator.randint(7, 11) for _ in range(2))
        yield f"{m} {n} {k} NT 1 bf16 none"


def deep() -> Iterator[str]:
    """Weight gradients: a small result of a long sum."""
    generator = random.Random(99)
    for _ in range(30):
        m, n = (128 * generator.randint(1, 8) for _ in range(2))
        k = 4096 * generator.randint(2, 24)
        yield f"{m} {n} {k} {generator.choice(['NT', 'TN'])} 1 bf16 none"


def large() -> Iterator[str]:
    """Where only the main loop counts."""
    generator = random.Random(98)
    for dtype in ("bf16", "f32") * 10:
        m, n, k = (256 * generator.randint(6, 22) for _ in range(3))
        yield f"{m} {n} {k} {generator.choice(['NT', 'NN'])} 1 {dtype} none"


def few_waves() -> Iterator[str]:
    """Batches of a few hundred tokens, where the last wave of tiles decides."""
    generator = random.Random(97)
    for _ in range(120):
        m = 8 * generator.randint(20, 200)
        n, k = (128 * generator.randint(6, 64) for _ in range(2))
        yield f"{m} {n} {k} {generator.choice(['NT', 'NT', 'NN'])} 1 bf16 none"


def pointwise_layers() -> Iterator[str]:
    """Many pixels of few channels: the three passes with channels last, and two with them first."""
    generator = random.Random(96)
    for _ in range(600):
        images, side = 2 ** generator.randint(3, 7), generator.choice([7, 8, 14, 20, 28, 56, 112])
        most = min(256, 4096 // side) * 8
        inputs, outputs = (8 * round(2 * (most / 16) ** generator.random()) for _ in range(2))
        pixels = images * side**2
        forms = [
            f"{pixels} {outputs} {inputs} NT 1 bf16 none",
            f"{pixels} {inputs} {outputs} NN 1 bf16 none",
            f"{outputs} {inputs} {pixels} TN 1 bf16 none",
            f"{outputs} {side**2} {inputs} NN {images} bf16 none shared",
            f"{inputs} {side**2} {outputs} TN {images} bf16 none shared",
        ]
        yield generator.choice(forms)


def main() -> None:
    for seed in (101, 111):
        print(*draw(300, seed, "bf16"), sep="\n")
        print(*draw(60, seed + 1, "bf16", least=16, align=64), sep="\n")
        print(*draw(40, seed + 2, "bf16", align=8), sep="\n")
        print(*draw(40, seed + 3, "bf16", least=100), sep="\n")
    print(*draw(600, 105, "f32"), *draw(25, 106, "f32", least=16, align=64), sep="\n")
    print(*draw(24, 107, "bf16", least=64, align=64, fused=True), *layers(), *deep(), sep="\n")
    print(*large(), *few_waves(), *pointwise_layers(), sep="\n")


if __name__ == "__main__":
    main()
