#pragma once

#include "wootz/kernels/quantized/coding_run.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// `Config` names the `Format` and the `Plain` type.
template <class Config>
class Dequantize {
  using Format = typename Config::Format;
  using Run = CodingRun<typename Config::Plain>;

 public:
  using Params = CodingParams;
  static constexpr int threads = coding_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const CodedArrays& coded = params.coded;
    const Run run(params);
    ptx::wait_for_prior_grids();
    if (!run.is_inside) return;
    const auto terms = Format::terms_at(coded, run.at, run.row, run.column / Format::group);
    const float factor = Format::has_factor ? coded.factor_at(run.at) : 1.0F;
    const uint64 stream = stream_of(coded, run);
#pragma unroll
    for (int first = 0; first < coding_run; first += Run::Vector::size) {
      typename Run::Vector vector;
#pragma unroll
      for (int i = 0; i < Run::Vector::size; ++i) {
        const float value = Format::value(stream >> (first + i) * Format::bits, terms) * factor;
        vector.values[i] = ptx::round_to<typename Config::Plain>(value);
        if (!params.aligned) run.plain[(first + i) * params.plain.column_stride] = vector.values[i];
      }
      if (params.aligned) vector.store_global(run.plain + first);
    }
  }

 private:
  /// No run touches more than two words.
  WOOTZ_DEVICE static uint64 stream_of(const CodedArrays& coded, const Run& run) {
    const uint64 bit = run.column * Format::bits;
    const uint32* word = coded.words.at<uint32>(run.at.a, run.row, bit / 32);
    const bool straddles = bit % 32 + coding_run * Format::bits > 32;
    return (uint64{straddles ? word[coded.words.column_stride] : 0} << 32 | *word) >> bit % 32;
  }
};

}  // namespace wootz::kernels
