#include "cpu/quantized.h"

#include <cmath>

#include "cpu/gather.h"
#include "cpu/gemm.h"
#include "cpu/halves.h"
#include "cpu/scheduler.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// A small float without infinities.
struct Minifloat {
  int mantissa_bits, bias, sign;
  float largest;

  float decode(unsigned code) const {
    const int magnitude = code & (sign - 1);
    if (magnitude == 127) return NAN;
    const int exponent = std::max(magnitude >> mantissa_bits, 1);
    const float value =
        std::ldexp(static_cast<float>(magnitude - ((exponent - 1) << mantissa_bits)),
                   exponent - bias - mantissa_bits);
    return magnitude == static_cast<int>(code) ? value : -value;
  }
  unsigned encode(float x) const {
    if (std::isnan(x)) return sign - 1;
    const float magnitude = std::min(std::abs(x), largest);
    const int exponent = std::max(std::ilogb(magnitude), 1 - bias);
    const int steps = std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent));
    return (steps + ((exponent + bias - 1) << mantissa_bits)) | (std::signbit(x) ? sign : 0);
  }
};

constexpr Minifloat e2m1{1, 1, 8, 6};
constexpr Minifloat e4m3{3, 7, 128, 448};

float read_value(const Block& at) {
  if (at.dtype == DType::float32) return *static_cast<float*>(at.data);
  if (at.dtype == DType::float16) return from_float16(*static_cast<std::uint16_t*>(at.data));
  if (at.dtype == DType::bfloat16) return from_bfloat16(*static_cast<std::uint16_t*>(at.data));
  const int byte = *static_cast<std::uint8_t*>(at.data);
  if (at.dtype == DType::float8_e4m3fn) return e4m3.decode(byte);
  return byte == 255 ? NAN : std::ldexp(1.0F, byte - 127);
}

/// Calls `body(words, scale, bias, plain, factor)` for each group.
template <class Body>
void each_coded_group(const CodingProblem& problem, const Machine& machine, const Body& body) {
  const CodedMatrices& coded = problem.coded;
  parallel_for(element_count(coded.batch) * coded.rows, machine.threads, [&](Index task, int) {
    const Index row = take_coordinate(task, coded.rows);
    const auto at = [&](const Matrices& array, Index column) {
      return corner_of(array)
          .moved(offset_of(coded.batch, array.batch_strides, task))
          .at(row, column);
    };
    const float factor = coded.factor * (coded.factors.data ? read_value(at(coded.factors, 0)) : 1);
    for (Index group = 0; group < coded.columns / coded.group; ++group) {
      body(at(coded.words, group * coded.group * coded.bits / 32), at(coded.scales, group),
           at(coded.biases, group), at(problem.plain, group * coded.group), factor);
    }
  });
}

std::uint32_t& word_at(const Block& words, int bit) {
  return *static_cast<std::uint32_t*>(words.at(0, bit / 32).data);
}

}  // namespace

void quantize(const CodingProblem& problem, const Machine& machine) {
  const CodedMatrices& coded = problem.coded;
  const Minifloat& format = coded.code == Code::e2m1 ? e2m1 : e4m3;
  each_coded_group(
      problem, machine, [&](Block words, Block scale, Block bias, Block plain, float factor) {
        float w[128];
        for (int i = 0; i < coded.group; ++i) w[i] = read_value(plain.at(0, i));
        const auto [low, high] = std::ranges::minmax(std::span(w, coded.group));
        const float levels = (1 << coded.bits) - 1;
        float step = 0;
        float offset = 0;
        if (coded.code == Code::natural) {
          step = std::max((high - low) / levels, 1e-7F);
          const bool is_low = std::abs(low) > std::abs(high);
          const float edge = is_low ? low : high;
          if (!is_low) step = -step;
          if (const float q = std::nearbyint(edge / step); q != 0) step = edge / q, offset = edge;
          alignas(line_bytes) float values[2][line_words] = {{step}, {offset}};
          machine.isa.kernels->finish({scale}, {values[0], line_words}, 1, 1);
          machine.isa.kernels->finish({bias}, {values[1], line_words}, 1, 1);
        } else {
          const float t = std::max(std::abs(low), std::abs(high)) / format.largest;
          const unsigned rounded_up = (std::bit_cast<unsigned>(t) + 0x7FFFFF) >> 23;
          *static_cast<std::uint8_t*>(scale.data) =
              scale.dtype == DType::uint8 ? (t == 0 ? 127 : std::min(rounded_up, 255U))
                                          : e4m3.encode(t == 0 ? 0 : t / factor);
          step = read_value(scale) * factor;
        }
        for (int bit = 0; bit < coded.group * coded.bits; bit += 32) word_at(words, bit) = 0;
        for (int i = 0; i < coded.group; ++i) {
          const float x = step == 0 ? 0 : (w[i] - offset) / step;
          const unsigned code =
              coded.code == Code::natural
                  ? static_cast<unsigned>(std::fmin(std::fmax(std::nearbyint(x), 0.0F), levels))
                  : format.encode(x);
          const int bit = i * coded.bits;
          word_at(words, bit) |= code << bit % 32;
          if (bit % 32 + coded.bits > 32) word_at(words, bit + 32) |= code >> (32 - bit % 32);
        }
      });
}

void dequantize(const CodingProblem& problem, const Machine& machine) {
  const CodedMatrices& coded = problem.coded;
  each_coded_group(
      problem, machine, [&](Block words, Block scale, Block bias, Block plain, float factor) {
        alignas(line_bytes) float w[128];
        const float step = read_value(scale);
        const float offset = bias.data != nullptr ? read_value(bias) : 0;
        for (int i = 0; i < coded.group; ++i) {
          const int bit = i * coded.bits;
          unsigned code = word_at(words, bit) >> bit % 32;
          if (bit % 32 + coded.bits > 32) code |= word_at(words, bit + 32) << (32 - bit % 32);
          code &= (1 << coded.bits) - 1;
          w[i] = coded.code == Code::natural
                     ? code * step + offset
                     : (coded.code == Code::e2m1 ? e2m1 : e4m3).decode(code) * step * factor;
        }
        machine.isa.kernels->finish({plain}, {w, 128}, 1, coded.group);
      });
}

void quantized_matmul(const QuantizedProblem& problem, const Machine& machine) {
  const CodedMatrices& coded = problem.weights;
  pick_members(problem.product, {"gather_qmm", "x", "w"}, false);
  const Index size = coded.rows * coded.columns;
  std::vector<float> values(element_count(coded.batch) * size);
  Matrices plain{values.data(), DType::float32, coded.columns, 1, row_major_strides(coded.batch)};
  const auto spread = [&](Dims& strides) {
    for (int axis = 0; axis < strides.size(); ++axis) strides[axis] *= size;
  };
  spread(plain.batch_strides);
  if (!values.empty()) dequantize({{}, coded, plain}, machine);
  GatherProblem product = problem.product;
  plain.batch_strides = product.gemm.b.batch_strides;
  spread(plain.batch_strides);
  if (product.b) spread(product.b->strides);
  product.gemm.b = problem.packs_k ? plain.transposed() : plain;
  problem.is_gathered() ? gather_mm(product, machine) : gemm(product.gemm, machine);
}

}  // namespace wootz::detail::cpu
