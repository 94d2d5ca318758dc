#pragma once

#include "wootz/kernels/attention/scheduler.cuh"
#include "wootz/kernels/attention/store_row.cuh"
#include "wootz/tile/online_softmax.cuh"

namespace wootz::kernels {

/// Normalises one warp's weighted values and writes them straight from registers, so that a main
/// loop needs no shared memory for it. `Config` names the `Out` and `Sink` types, and says whether
/// the output's rows are `aligned` to four elements and whether it `writes_parts`. Of packed
/// sequences, only those that are split do.
template <class Config, class Values>
class AttentionResults {
 public:
  /// `column` is the first of the warp's in its tile.
  template <class Softmax>
  WOOTZ_DEVICE static void store(const AttentionParams& params, const AttentionPlace& place,
                                 int warp_row, const Values& values, const Softmax& softmax,
                                 int column = 0) {
    column += place.value_tile * Values::columns;
    if constexpr (Config::writes_parts) {
      if (!Config::is_packed || __any_sync(~0U, place.first_part >= 0))
        return store_as<true>(params, place, warp_row, column, values, softmax);
    }
    store_as<false>(params, place, warp_row, column, values, softmax);
  }

 private:
  template <bool IsPart, class Softmax>
  WOOTZ_DEVICE static void store_as(const AttentionParams& params, const AttentionPlace& place,
                                    int warp_row, int column, const Values& values,
                                    const Softmax& softmax) {
    using Out = Choose<IsPart, float, typename Config::Out>;
    const AttentionSchedule& schedule = params.schedule;
    const HeadArray& out = IsPart ? params.parts.values : params.out;
    const HeadArray& lse = IsPart ? params.parts.lse : params.lse;
    const int batch = Config::is_packed ? 0 : place.split * schedule.batch.value + place.batch;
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
      if constexpr (sizeof(typename Config::V) == 1) {
        factor *= params.v_factor;
        if (params.v_scales.data != nullptr)
          factor *= *params.v_scales.at<float>(0, place.key_head, 0);
      }
      const bool is_inside = query < place.visibility<Config>(schedule).queries;
      const int row =
          IsPart && Config::is_packed ? place.first_part + query : place.row_of<Config>(query);
      if (lse.data != nullptr && is_inside && tile::lane_column() == 0 && column == 0) {
        *lse.at<float>(batch, head, row) = IsPart ? most : most + logf(total);
        if constexpr (IsPart) *params.parts.totals.at<float>(batch, head, row) = total;
      }
      // Nothing reads a part of no weight.
      const bool is_wanted = is_inside && !(IsPart && total == 0.0F);
      store_row<IsPart || Config::aligned>(out.at<Out>(batch, head, row, column), out.column_stride,
                                           is_wanted ? params.value_depth - column : 0,
                                           values.pairs[i], factor * ptx::reciprocal(total),
                                           saw_keys);
    }
  }
};

}  // namespace wootz::kernels
