#pragma once

#include "wootz/kernels/loops/fusion.cuh"
#include "wootz/kernels/quantized/pair_decoders.cuh"
#include "wootz/ptx/mma.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// A few rows of 16-bit values times weights that are packed along K, in one launch. A block has 16
/// columns, and its warps share out K. The order along K is free here, so each lane decodes whole
/// runs of 32 codes, straight from memory. `Config` names the `Format`, the `Element`, the `Fused`
/// epilogue and the `warps`.
template <class Config>
class CodedGemv {
  using Format = typename Config::Format;
  using T = typename Config::Element;
  using Fused = typename Config::Fused;
  using Decoder = PairDecoder<Format, T>;
  static constexpr int warps = Config::warps;
  static constexpr int bits = Format::bits;
  static constexpr int run_groups = ceil_div(gemv_run, Format::group);
  static constexpr int step = 4 * warps;  // The runs of a row that the block takes at once.

  /// Of one row of the weights.
  struct Run {
    Words<bits> words;
    typename Format::Terms terms[run_groups];
  };

  /// Where it is stored.
  struct Row {
    const uint32* words;
    const typename Format::Scale* scales;
    const typename Format::Bias* biases;
  };

 public:
  using Params = CodedGemvParams;
  static constexpr int threads = 32 * warps;

  struct Shared {
    float sums[warps][gemv_rows][gemv_columns];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    const CodedArrays& weights = params.weights;
    const OutputParams& output = params.output;
    const auto [at, matrix, left] = place_of(params, blockIdx.x);
    const int warp = threadIdx.x / 32;
    const int lane_row = ptx::lane_index() / 4;
    const uint32 first_run = 4 * warp + lane_in_quad();
    Row rows[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint64 row = min(left + 8 * half + lane_row, weights.rows - 1);
      rows[half] = {
          weights.words.at<uint32>(matrix.a, row, 0),
          weights.scales.at<typename Format::Scale>(matrix.b, row / Format::group_rows, 0),
          weights.biases.at<typename Format::Bias>(matrix.c, row, 0)};
      ptx::prefetch_to_l2(rows[half].words + min(first_run, params.runs - 1) * bits);
    }
    const T* x = params.x.contiguous().at<T>(at.a, lane_row, 0);
    ptx::wait_for_prior_grids();

    float sums[4] = {};
#pragma unroll 1
    for (uint32 run = first_run; run - first_run < params.runs; run += step) {
      // Past the end of K it takes the last run, which then meets zeros.
      const uint32 inside = min(run, params.runs - 1);
      const Run runs[] = {load(weights, rows[0], inside), load(weights, rows[1], inside)};
      __syncthreads();  // Or the assembler would put off each load until it is needed.
      multiply(sums, runs, x + run * gemv_run, lane_row < output.rows && run < params.runs);
    }

    Shared& shared = tile::dynamic_shared<Shared>();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      shared.sums[warp][2 * lane_in_quad() + i % 2][lane_row + i / 2 * 8] = sums[i];
    __syncthreads();
    store(params, shared);
  }

 private:
  struct Place {
    BatchPosition at;
    BatchPosition matrix;  ///< Of the weights.
    int64 left;
  };

  WOOTZ_DEVICE static Place place_of(const Params& params, uint32 block) {
    const BatchPosition at = params.batch.locate(params.column_tiles.divide(block));
    return {at, params.weights.batch.locate(at.b), int64{block} * gemv_columns};
  }

  WOOTZ_DEVICE static void store(const Params& params, const Shared& shared) {
    const OutputParams& output = params.output;
    uint32 block = blockIdx.x;
    ptx::pin_register(block);  // Or the place would take registers all through the loop.
    const auto [at, matrix, left] = place_of(params, block);
    const int row = threadIdx.x / gemv_columns;
    const int64 column = left + threadIdx.x % gemv_columns;
    if (row >= output.rows || column >= output.columns) return;
    float sum = 0;
#pragma unroll
    for (int each = 0; each < warps; ++each)
      sum += shared.sums[each][row][threadIdx.x % gemv_columns];
    if constexpr (Format::has_factor) sum *= params.weights.factor_at(matrix);
    Fused::store(sum, output, at, /*matrix=*/0, row, column);
  }

  WOOTZ_DEVICE static Run load(const CodedArrays& weights, const Row& row, uint32 index) {
    constexpr int width = bits % 4 == 0 ? 4 : bits % 2 == 0 ? 2 : 1;
    Run run;
#pragma unroll
    for (int i = 0; i < bits; i += width) {
      ptx::load_once<width>(run.words.values + i, row.words + (index * bits + i));
    }
#pragma unroll
    for (int i = 0; i < run_groups; ++i) {
      const uint32 group = (index * gemv_run / Format::group + i) *
                           static_cast<uint32>(weights.scales.column_stride);
      run.terms[i].scale = row.scales[group];
      if constexpr (Format::has_bias) run.terms[i].bias = row.biases[group];
    }
    return run;
  }

  /// Adds a run of two rows of the weights, as the first operand.
  WOOTZ_DEVICE static void multiply(float (&sums)[4], const Run (&runs)[2], const T* x,
                                    bool has_x) {
    Decoder decoders[2];
#pragma unroll
    for (int first = 0; first < gemv_run; first += 8) {
      const uint4 values = has_x ? *reinterpret_cast<const uint4*>(x + first) : uint4{};
      Words<4> pairs[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (first % Format::group == 0)
          decoders[half] = Decoder(Decoder::prepare(runs[half].terms[first / Format::group]));
        pairs[half] = decode_eight(decoders[half], runs[half].words, first);
      }
      const auto [top, bottom] = pairs;
      ptx::mma<T>(sums[0], sums[1], sums[2], sums[3],
                  {top.values[0], bottom.values[0], top.values[1], bottom.values[1]},
                  {values.x, values.y});
      ptx::mma<T>(sums[0], sums[1], sums[2], sums[3],
                  {top.values[2], bottom.values[2], top.values[3], bottom.values[3]},
                  {values.z, values.w});
    }
  }

  WOOTZ_DEVICE static Words<4> decode_eight(const Decoder& decoder, const Words<bits>& words,
                                            int first) {
    const auto word_of = [&](int pair) {
      const int code = first + 2 * pair;
      if constexpr (bits % 4 == 0) return words.values[code * bits / 32];
      return Format::stream_at(code, bits, [&](int index) { return words.values[index]; });
    };
    const Words<2> low = decoder.decode(word_of(0), word_of(1), 0, 1);
    const Words<2> high = decoder.decode(word_of(2), word_of(3), 2, 3);
    return {{low.values[0], low.values[1], high.values[0], high.values[1]}};
  }
};

}  // namespace wootz::kernels
