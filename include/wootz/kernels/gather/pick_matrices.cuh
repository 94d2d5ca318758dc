#pragma once

#include "wootz/kernels/gather/routing.cuh"

namespace wootz::kernels {

/// Makes the table of a PickedScheduler.
template <class Config>
class PickMatrices {
 public:
  using Params = PickParams;
  static constexpr int threads = route_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    const ResultShare share(params.route, 0);
    ptx::wait_for_prior_grids();
    Route route{};
    if (share.has_result) {
      route = Route::of(params.route, share.result);
      Pick pick{route.batch, 0, params.depth, 0};
      if (params.begins.data != nullptr) {
        const int64 offset = params.begins.layout.offset(share.result);
        const uint64 begin = read_bits(params.begins, offset);
        const uint64 end = read_bits(params.begins, offset + params.end_offset);
        pick.k_begin = max(value_of(params.begins, begin), int64{0});
        pick.k_end = min(value_of(params.begins, end), params.depth);
        if (pick.k_begin >= pick.k_end) route.fate = Fate::zeros;
      }
      // A K of 0 takes a step of zeros, for the sake of the epilogue.
      if (route.fate == Fate::product)
        pick.steps = max(ceil_div(pick.k_end - pick.k_begin, params.step_depth), int64{1});
      if (share.part == 0) params.picks[share.result] = pick;
    }
    share.fill(route.fate, route.batch.out);
  }
};

}  // namespace wootz::kernels
