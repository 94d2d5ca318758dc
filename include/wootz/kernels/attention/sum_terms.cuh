#pragma once

#include "wootz/kernels/attention/gradient_params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/ptx/math.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Adds up floats along some axes, in a fixed order. `Config` has the `Out` type, and the `sharers`
/// of each result: a thread, a warp or a block.
template <class Config>
class SumTerms {
 public:
  using Params = SumTermsParams;
  static constexpr int threads = sum_terms_threads;

  struct Shared {
    float of_warps[threads / 32];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    constexpr int sharers = Config::sharers;
    ptx::wait_for_prior_grids();
    const int64 result = int64{blockIdx.x} * (threads / sharers) + threadIdx.x / sharers;
    if (result >= params.result_count) return;
    const float* from = params.from + params.first_terms.offset(result);
    float sum = 0.0F;
#pragma unroll 4
    for (int64 term = threadIdx.x % sharers; term < params.term_count; term += sharers) {
      sum += from[params.later_terms.offset(term)];
    }
#pragma unroll
    for (int lane = 1; lane < 32 && lane < sharers; lane *= 2) {
      sum += __shfl_xor_sync(~0U, sum, lane);
    }
    if constexpr (sharers > 32) {
      Shared& shared = tile::dynamic_shared<Shared>();
      if (ptx::lane_index() == 0) shared.of_warps[threadIdx.x / 32] = sum;
      __syncthreads();
      for (int warp = 1; warp < threads / 32; ++warp) sum += shared.of_warps[warp];
    }
    if (threadIdx.x % sharers != 0) return;
    using Out = typename Config::Out;
    static_cast<Out*>(params.to)[params.results.offset(result)] = ptx::round_to<Out>(sum);
  }
};

}  // namespace wootz::kernels
