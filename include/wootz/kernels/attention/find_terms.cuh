#pragma once

#include "wootz/kernels/attention/gradient_params.h"
#include "wootz/kernels/attention/sequences.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/vector.cuh"

namespace wootz::kernels {

/// Finds the QueryTerms, with eight lanes for each query, and clears the sums of dQ. `Config` has
/// the `Out`, `DOut`, `Mask` and `Sink` types, and says whether the call `adds_mask` and whether
/// the rows of both results are whole aligned `vectors` of one type.
template <class Config>
class FindTerms {
  using Out = typename Config::Out;
  using DOut = typename Config::DOut;
  static constexpr int lanes = find_terms_threads / find_terms_rows;

 public:
  using Params = FindTermsParams;
  static constexpr int threads = find_terms_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const GradientRules& rules = params.rules;
    uint32 row_tile = blockIdx.x;
    uint32 head = params.row_tiles.divide(row_tile);
    const int batch = params.heads.divide(head);
    const int own_row = row_tile * find_terms_rows + threadIdx.x / lanes;
    const int row = min(own_row, rules.queries - 1);
    ptx::wait_for_prior_grids();

    const float lse = *params.lse.at<float>(batch, head, row);
    const float d_lse = params.d_lse.data ? *params.d_lse.at<float>(batch, head, row) : 0.0F;
    QueryTerms terms = QueryTerms::of(lse, dot(params, batch, head, row), d_lse);
    if constexpr (Config::adds_mask) {
      const float count = count_sharers(rules, terms, batch, head, row);
      terms.share /= fmaxf(count, 1.0F);
    }
    if constexpr (!is_same<typename Config::Sink, void>) {
      const float sink = ptx::to_float(*params.sinks.at<typename Config::Sink>(0, head, 0));
      const Interval inside = params.list ? params.list->queries : Interval{0, rules.queries};
      if (row >= inside.begin && row < inside.end) {
        terms.d_sink = -expf(sink - terms.lse) * terms.delta;
      }
    }
    if (row == own_row && threadIdx.x % lanes == 0) {
      *rules.terms.at<QueryTerms>(batch, head, row) = terms;
    }

    const int64 share = round_up(ceil_div<int64>(params.cleared_floats, gridDim.x), 32);
    const int64 end = min((blockIdx.x + int64{1}) * share, params.cleared_floats);
    for (int64 at = blockIdx.x * share + 4 * threadIdx.x; at < end; at += 4 * threads) {
      ptx::store_global(params.cleared + at, {});
    }
  }

 private:
  WOOTZ_DEVICE static float sum_of_row(float value) {
#pragma unroll
    for (int lane = 1; lane < lanes; lane *= 2) value += __shfl_xor_sync(~0U, value, lane);
    return value;
  }

  WOOTZ_DEVICE static float dot(const Params& params, int batch, int head, int row) {
    constexpr int run = Config::vectors ? tile::Vector<Out>::size : 1;
    float sum = 0.0F;
#pragma unroll 2
    for (int column = threadIdx.x % lanes * run; column < params.rules.value_depth;
         column += lanes * run) {
      const Out* out = params.out.at<Out>(batch, head, row, column);
      const DOut* d_out = params.d_out.at<DOut>(batch, head, row, column);
      if constexpr (Config::vectors) {
        const auto x = tile::Vector<Out>::load(out);
        const auto y = tile::Vector<Out>::load(d_out);
#pragma unroll
        for (int i = 0; i < run; ++i)
          sum += ptx::to_float(x.values[i]) * ptx::to_float(y.values[i]);
      } else {
        sum += ptx::to_float(*out) * ptx::to_float(*d_out);
      }
    }
    return sum_of_row(sum);
  }

  WOOTZ_DEVICE static float count_sharers(const GradientRules& rules, const QueryTerms& terms,
                                          int batch, int head, int row) {
    const Visibility seen{rules.queries, sequence_length(rules.lengths, batch, rules.keys),
                          rules.left, rules.right};
    const Interval keys = terms.lost_its_count() ? seen.keys_of_any({row, row + 1}) : Interval{};
    float count = 0.0F;
    for (int key = keys.begin + threadIdx.x % lanes; key < keys.end; key += lanes) {
      count +=
          ptx::to_float(*rules.mask.at<typename Config::Mask>(batch, head, row, key)) == terms.lse;
    }
    return sum_of_row(count);
  }
};

}  // namespace wootz::kernels
