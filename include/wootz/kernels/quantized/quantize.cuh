#pragma once

#include "wootz/kernels/quantized/coding_run.cuh"
#include "wootz/kernels/quantized/minifloat.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// The steps of docs/quantized.md. Neighbouring lanes share a group. `Config` names the `Format`
/// and the `Plain` type.
template <class Config>
class Quantize {
  using Format = typename Config::Format;
  using Scale = typename Format::Scale;
  using Run = CodingRun<typename Config::Plain>;
  static constexpr float largest = Format::code == Code::e2m1 ? 6 : 448;

  /// A value is about code * step + offset.
  struct Grid {
    float step;
    float offset;
    typename Format::Terms terms;
  };

 public:
  using Params = CodingParams;
  static constexpr int threads = coding_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const CodedArrays& coded = params.coded;
    const Run run(params);
    ptx::wait_for_prior_grids();
    float values[coding_run];
#pragma unroll
    for (int first = 0; first < coding_run; first += Run::Vector::size) {
      const int64 stride = params.plain.column_stride;
      const auto vector = params.aligned ? Run::Vector::load(run.plain + first)
                                         : Run::Vector::gather(run.plain + first * stride, stride,
                                                               Run::Vector::size);
#pragma unroll
      for (int i = 0; i < Run::Vector::size; ++i)
        values[first + i] = ptx::to_float(vector.values[i]);
    }
    const float low = -group_maximum(values, -1);
    const float high = group_maximum(values, 1);
    if (!run.is_inside) return;

    const Grid grid = grid_of(low, high, Format::has_factor ? coded.factor_at(run.at) : 1.0F);
    uint64 stream = 0;
#pragma unroll
    for (int i = 0; i < coding_run; ++i) {
      const float x = grid.step == 0 ? 0 : (values[i] - grid.offset) / grid.step;
      stream |= uint64{nearest_code(x)} << i * Format::bits;
    }
    store(coded, run, stream);
    if (run.column % Format::group != 0) return;
    const int64 group = run.column / Format::group;
    *coded.scales.at<Scale>(run.at.b, run.row, group) = grid.terms.scale;
    if constexpr (Format::has_bias)
      *coded.biases.at<typename Format::Bias>(run.at.c, run.row, group) = grid.terms.bias;
  }

 private:
  WOOTZ_DEVICE static float group_maximum(const float (&values)[coding_run], float sign) {
    float most = sign * values[0];
#pragma unroll
    for (int i = 1; i < coding_run; ++i) most = ptx::max_or_nan(most, sign * values[i]);
#pragma unroll
    for (int lanes = 1; lanes < Format::group / coding_run; lanes *= 2) {
      most = ptx::max_or_nan(most, __shfl_xor_sync(~0U, most, lanes));
    }
    return most;
  }

  WOOTZ_DEVICE static Grid grid_of(float low, float high, float factor) {
    if constexpr (Format::has_bias) {
      const bool is_low = fabsf(low) > fabsf(high);
      const float edge = is_low ? low : high;
      const float size = ptx::max_or_nan((high - low) / Format::mask, 1e-7F);
      const float steps = rintf(edge / (is_low ? size : -size));
      const float step = steps != 0 ? edge / steps : is_low ? size : -size;
      const float offset = steps != 0 ? edge : 0;
      return {
          step, offset, {ptx::round_to<Scale>(step), ptx::round_to<typename Format::Bias>(offset)}};
    } else {
      const float least = ptx::max_or_nan(fabsf(low), fabsf(high)) / largest;
      const uint32 byte = Format::has_factor
                              ? nearest_minifloat<3, 7, 8>(least == 0 ? 0 : least / factor, 448)
                          : least == 0 ? 127
                                       : min((__float_as_uint(least) + 0x7fffff) >> 23, 255U);
      const Scale scale{static_cast<unsigned char>(byte)};
      return {Format::scale_value(scale) * factor, 0, {scale, {}}};
    }
  }

  WOOTZ_DEVICE static uint32 nearest_code(float x) {
    if constexpr (Format::code == Code::natural) return min(__float2uint_rn(x), Format::mask);
    if constexpr (Format::code == Code::e2m1) return nearest_minifloat<1, 1, 4>(x, largest);
    return nearest_minifloat<3, 7, 8>(x, largest);
  }

  /// Runs share a word unless they are whole ones.
  WOOTZ_DEVICE static void store(const CodedArrays& coded, const Run& run, uint64 stream) {
    using Piece = Choose<Format::bits % 4 == 0, uint32, unsigned char>;
#pragma unroll
    for (int first = 0; first < Format::bits; first += sizeof(Piece)) {
      const uint64 byte = run.column / coding_run * Format::bits + first;
      auto* word = reinterpret_cast<Piece*>(coded.words.at<uint32>(run.at.a, run.row, byte / 4));
      word[byte % 4 / sizeof(Piece)] = static_cast<Piece>(stream >> 8 * first);
    }
  }
};

}  // namespace wootz::kernels
