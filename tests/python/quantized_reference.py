"""Quantized weights as random bits, and their values by the formats' definitions, in float64."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import reference
from libraries import make

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3 = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float64)
AFFINE = [("affine", bits, group) for bits in (2, 3, 4, 5, 6, 8) for group in (32, 64, 128)]
FLOAT_MODES = [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]
# Each width and each group size once, since a GPU compiles a kernel for every format.
SOME_FORMATS = [AFFINE[i] for i in (0, 4, 7, 8, 9, 13, 17)] + FLOAT_MODES


def words_of(codes, bits):
    stream = (np.asarray(codes)[..., None] >> np.arange(bits)) & 1
    stream = stream.reshape(*stream.shape[:-2], stream.shape[-2] * bits).astype(np.uint8)
    return np.packbits(stream, -1, bitorder="little").view("<u4")


def codes_of(words, bits):
    stream = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), -1, bitorder="little")
    return stream.reshape(*stream.shape[:-1], -1, bits) @ (1 << np.arange(bits))


@dataclass
class Weights:
    format: tuple[str, int, int]
    codes: np.ndarray
    scales: np.ndarray
    biases: np.ndarray | None = None

    @staticmethod
    def random(shape, format, dtype="bfloat16", seed=0):
        mode, bits, group = format
        rng, groups = np.random.default_rng(seed), (*shape[:-1], shape[-1] // group)
        codes = rng.integers(2**bits, size=shape)
        if mode == "affine":
            scales = rng.standard_normal(groups) / 2**bits
            biases = rng.standard_normal(groups) / 8 - scales * 2 ** (bits - 1)
            return Weights(format, codes, scales.astype(dtype), biases.astype(dtype))
        if mode == "mxfp8":
            codes[np.isnan(E4M3[codes])] = 0
        low, high = {"mxfp4": (122, 128), "mxfp8": (116, 121), "nvfp4": (20, 56)}[mode]
        return Weights(format, codes, rng.integers(low, high, groups, np.uint8))

    @property
    def options(self):
        return dict(zip(("mode", "bits", "group_size"), self.format, strict=True))

    def arrays(self, device, library="torch"):
        stored = words_of(self.codes, self.format[1]), self.scales, self.biases
        return [make(x, x.dtype.name, device, library) for x in stored if x is not None]

    @property
    def values(self):
        mode, _, group = self.format
        if mode == "affine":
            scales, biases = (x.astype(float).repeat(group, -1) for x in (self.scales, self.biases))
            return self.codes * scales + biases
        powers = np.where(self.scales == 255, np.nan, 2.0 ** (self.scales - 127.0))
        scales = E4M3[self.scales] if mode == "nvfp4" else powers
        return (E4M3 if mode == "mxfp8" else E2M1)[self.codes] * scales.repeat(group, -1)


def product(c, x, b, dtype, activation=None):
    """It may be twice as far off as rounding `b` to the type could put it."""
    values, error = reference.addmm(c, x, b, activation=activation)
    rounding = 2 * abs(x) @ reference.half_ulp(b, dtype)
    if dtype == "float32":  # A bias that is added apart cancels against its group's other terms.
        rounding = rounding + 2.0**-21 * abs(x) @ np.full(b.shape, abs(b).max(initial=0))
    return reference.Expected(values, error + 1.13 * rounding)
