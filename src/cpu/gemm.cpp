#include "cpu/gemm.h"

#include <bit>
#include <cmath>
#include <vector>

#include "wootz/info.h"

namespace wootz::detail::cpu {
namespace {

float load(const Matrices& x, std::int64_t offset) {
  if (x.dtype == DType::float32) return static_cast<const float*>(x.data)[offset];
  if (x.dtype == DType::float16) return static_cast<const _Float16*>(x.data)[offset];
  return std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(x.data)[offset]}
                              << 16);
}

void store(const Matrices& x, std::int64_t offset, float value) {
  if (x.dtype == DType::float32) {
    static_cast<float*>(x.data)[offset] = value;
  } else if (x.dtype == DType::float16) {
    static_cast<_Float16*>(x.data)[offset] = static_cast<_Float16>(value);
  } else {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    static_cast<std::uint16_t*>(x.data)[offset] =
        std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
}

float activate(Activation activation, double x) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::gelu) return x * std::erfc(-x / std::sqrt(2.0)) / 2;
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  if (activation == Activation::none) return x;
  return x / (1 + std::exp(-1.5957691216057308 * (x + 0.044715 * x * x * x)));
}

}  // namespace

void gemm(const GemmProblem& p) {
  std::vector<float> b(p.k * p.n);
  std::vector<float> sums(p.n);
  for (std::int64_t index = 0; index < p.batch_count(); ++index) {
    const auto at = [&](const Matrices& x, std::int64_t row, std::int64_t column) {
      std::int64_t offset = row * x.row_stride + column * x.column_stride;
      for (std::int64_t axis = p.batch.size() - 1, rest = index; axis >= 0; --axis) {
        offset += rest % p.batch[axis] * x.batch_strides[axis];
        rest /= p.batch[axis];
      }
      return offset;
    };
    for (std::int64_t i = 0; i < p.k * p.n; ++i) b[i] = load(p.b, at(p.b, i / p.n, i % p.n));
    for (std::int64_t i = 0; i < p.m; ++i) {
      sums.assign(p.n, 0);
      for (std::int64_t l = 0; l < p.k; ++l) {
        const float a = load(p.a, at(p.a, i, l));
        for (std::int64_t j = 0; j < p.n; ++j) sums[j] += a * b[l * p.n + j];
      }
      for (std::int64_t j = 0; j < p.n; ++j) {
        const float addend = p.has_c() ? p.beta * load(p.c, at(p.c, i, j)) : 0;
        store(p.out, at(p.out, i, j), activate(p.activation, p.alpha * sums[j] + addend));
      }
    }
  }
}

}  // namespace wootz::detail::cpu

wootz::CpuInfo wootz::cpu_info() { return {"generic", {"generic"}, 1}; }
