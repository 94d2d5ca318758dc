#pragma once

#include "wootz/kernels/attention/scheduler.cuh"
#include "wootz/kernels/attention/store_row.cuh"
#include "wootz/tile/online_softmax.cuh"

namespace wootz::kernels {

/// Normalises one warp's weighted values and writes them straight from registers, so that a main
/// loop needs no shared memory for it. `Config` names the `Out` and `Sink` types, and says whether
/// the output's rows are `aligned` to four elements and whether it `writes_parts`.
template <class Config, class Values>
class AttentionResults {
  using Out = typename Config::Out;

 public:
  template <class Softmax>
  WOOTZ_DEVICE static void store(const AttentionParams& params, const AttentionPlace& place,
                                 int warp_row, const Values& values, const Softmax& softmax) {
    const AttentionSchedule& schedule = params.schedule;
    const int batch = place.split * schedule.batch.value + place.batch;
    const int column = place.value_tile * Values::columns;
#pragma unroll
    for (int i = 0; i < Values::rows / 8; ++i) {
      const auto [query, head] =
          place.locate<Config::packs>(schedule, warp_row + 8 * i + tile::lane_row());
      float most = softmax.most(i);
      float total = softmax.total(i);
      if (Config::is_paged && place.is_broken) total = __uint_as_float(0x7fffffff);
      const bool saw_keys = total != 0.0F;
      float factor = 1.0F;
      if constexpr (!is_same<typename Config::Sink, void>) {
        const float sink = ptx::to_float(*params.sinks.at<typename Config::Sink>(0, head, 0));
        if (place.split == 0 && sink != tile::minus_infinity()) {
          const float both = fmaxf(most, sink);
          factor = expf(most - both);
          total = total * factor + expf(sink - both);
          most = both;
        }
      }
      if constexpr (Config::drops) factor *= params.dropout.factor;
      const bool is_inside = query < place.visibility<Config>(schedule).queries;
      const int row = place.row_of<Config>(query);
      if (params.lse.data != nullptr && is_inside && tile::lane_column() == 0 && column == 0) {
        *params.lse.at<float>(batch, head, row) = Config::writes_parts ? most : most + logf(total);
        if constexpr (Config::writes_parts) *params.totals.at<float>(batch, head, row) = total;
      }
      // Nothing reads a part of no weight.
      const bool is_wanted = is_inside && !(Config::writes_parts && total == 0.0F);
      store_row<Config::aligned>(params.out.at<Out>(batch, head, row, column),
                                 params.out.column_stride,
                                 is_wanted ? params.value_depth - column : 0, values.pairs[i],
                                 factor * ptx::reciprocal(total), saw_keys);
    }
  }
};

}  // namespace wootz::kernels
