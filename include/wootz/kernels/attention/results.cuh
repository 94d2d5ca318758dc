#pragma once

#include "wootz/kernels/attention/scheduler.cuh"
#include "wootz/tile/online_softmax.cuh"

namespace wootz::kernels {

/// Normalises one warp's weighted values and writes them straight from registers, so that a main
/// loop needs no shared memory for it. `Config` names the `Out` and `Sink` types, and says whether
/// the output's rows are `aligned` to four elements and whether it `writes_parts`.
template <class Config, class Values>
class AttentionResults {
  using Out = typename Config::Out;
  using Pair = tile::Pair<Out>;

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
      const bool is_inside = query < schedule.queries;
      if (params.lse.data != nullptr && is_inside && tile::lane_column() == 0 && column == 0) {
        *params.lse.at<float>(batch, head, query) =
            Config::writes_parts ? most : most + logf(total);
        if constexpr (Config::writes_parts) *params.totals.at<float>(batch, head, query) = total;
      }
      // Nothing reads a part of no weight.
      const bool is_wanted = is_inside && !(Config::writes_parts && total == 0.0F);
      store_row(params.out, params.out.at<Out>(batch, head, query, column),
                is_wanted ? params.value_depth - column : 0, values.pairs[i],
                factor * ptx::reciprocal(total), saw_keys);
    }
  }

 private:
  WOOTZ_DEVICE static void store_row(const HeadArray& out, Out* to, int columns,
                                     const tile::Pair<float> (&accumulators)[Values::columns / 8],
                                     float factor, bool saw_keys) {
    const auto pair = [&](int j) {
      return saw_keys ? Pair::round(factor * accumulators[j].x, factor * accumulators[j].y)
                      : Pair{};
    };
    if constexpr (Config::aligned && sizeof(Out) == 2) {
      // Neighbours swap pairs, so that each store fills whole sectors.
      const bool is_odd = ptx::lane_index() % 2 != 0;
      const int first = tile::lane_column() + (is_odd ? 6 : 0);
      to += first;
      columns -= first;
      ptx::pin_register(to);  // Or each store would work out its own address.
      ptx::pin_register(columns);
#pragma unroll
      for (int j = 0; j < Values::columns / 8; j += 2) {
        const uint32 left = pair(j).bits;
        const uint32 right = pair(j + 1).bits;
        const uint32 other = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
        ptx::store_global_if(8 * j < columns, to + 8 * j, is_odd ? other : left,
                             is_odd ? right : other);
      }
    } else {
      const int first = tile::lane_column();
#pragma unroll
      for (int j = 0; j < Values::columns / 8; ++j) {
        const Pair two = pair(j);
        if constexpr (Config::aligned) {
          ptx::store_global_if(8 * j < columns - first, to + first + 8 * j, two.x, two.y);
        } else {
          Out* at = to + (first + 8 * j) * out.column_stride;
          if (8 * j < columns - first) at[0] = ptx::round_to<Out>(two.first());
          if (8 * j + 1 < columns - first) at[out.column_stride] = ptx::round_to<Out>(two.second());
        }
      }
    }
  }
};

}  // namespace wootz::kernels
