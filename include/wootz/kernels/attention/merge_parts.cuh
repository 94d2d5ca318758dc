#pragma once

#include "wootz/kernels/attention/params.h"
#include "wootz/tile/online_softmax.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Combines partial results by their log-sum-exp, in a fixed order. A warp has some columns of a
/// row, and a share of its parts. `Config` names the parts' `Source` type and the `Out` type, and
/// says whether the rows are those that a list of packed tiles `has_split`.
template <class Config>
class MergeParts {
  using Out = typename Config::Out;
  static constexpr int lane_columns = merge_columns / 32;
  static constexpr int batch = 4;

  /// Values times their weights, and the sum of the weights, both divided by exp(most).
  struct Sum {
    float most;
    float total;
    float values[lane_columns];
  };

  /// Where this lane reads a part.
  struct Addresses {
    const float* lse;
    const float* total;  ///< Null if the values are normalised by the log-sum-exp.
    const typename Config::Source* values;
    int64 step;
  };

  struct Place {
    int64 batch, head, query, column;

    template <class T>
    WOOTZ_DEVICE T* in(const HeadArray& array, int64 more_batches = 0) const {
      return static_cast<T*>(array.data) + (batch + more_batches) * array.batch_stride +
             head * array.head_stride + query * array.row_stride + column * array.column_stride;
    }
  };

 public:
  using Params = MergeParams;
  static constexpr int threads = merge_threads;

  struct Shared {
    Sum accumulators[threads];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    if constexpr (Config::has_split) {
      // Mostly there are far fewer rows than there could be.
      ptx::wait_for_prior_grids();
      const int64 queries = params.list->split_queries;
      const uint64 warps = queries * params.heads * pieces(params) << params.share_bits;
      for (uint32 block = blockIdx.x; uint64{block} * (threads / 32) < warps; block += gridDim.x) {
        merge(params, block, queries);
        __syncthreads();
      }
    } else {
      merge(params, blockIdx.x, params.queries);
    }
  }

 private:
  WOOTZ_DEVICE static uint64 pieces(const Params& params) {
    return ceil_div<uint64>(params.columns, merge_columns);
  }

  WOOTZ_DEVICE static void merge(const Params& params, uint32 block, const int64& queries) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int shares = 1 << params.share_bits;
    const int share = ptx::warp_index() & (shares - 1);
    const uint64 index = (uint64{block} * (threads / 32) + ptx::warp_index()) >> params.share_bits;
    const uint64 row_pieces = pieces(params);
    const uint64 row = index / row_pieces;
    const uint64 unit = row / queries;
    Place place{int64(unit / params.heads), int64(unit % params.heads), int64(row % queries),
                int64(index % row_pieces * merge_columns + ptx::lane_index())};
    SplitQuery split{};
    if constexpr (Config::has_split) {
      split = params.split_queries[place.query];
      place.query = split.row;
    }
    const int all_parts = Config::has_split ? split.parts : params.count;
    const int count = place.batch < params.batch ? all_parts : 0;
    // Decoding waits for all that follows the wait, so the first addresses are found before it.
    Addresses from[batch];
    const auto locate_batch = [&](int first) {
#pragma unroll
      for (int i = 0; i < batch; ++i)
        from[i] = locate(params, place, split, min(first + i * shares, all_parts - 1));
    };
    locate_batch(share);
    Out* to = place.template in<Out>(params.out);
    ptx::pin_register(to);
    if constexpr (!Config::has_split) ptx::wait_for_prior_grids();

    Sum sum{tile::minus_infinity()};
#pragma unroll 1
    for (int first = share; first < count;) {
      Sum parts[batch + 1] = {sum};
#pragma unroll
      for (int i = 0; i < batch; ++i) parts[i + 1] = read(from[i], params.columns - place.column);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * shares >= count) parts[i + 1].total = 0.0F;
      }
      sum = combine(parts);
      first += batch * shares;
      if (first < count) locate_batch(first);
    }
    if (shares > 1) {
      shared.accumulators[threadIdx.x] = sum;
      __syncthreads();
      if (share != 0) return;
      Sum parts[threads / 32] = {};
#pragma unroll
      for (int i = 0; i < threads / 32; ++i) {
        if (i < shares) parts[i] = shared.accumulators[threadIdx.x + 32 * i];
      }
      sum = combine(parts);
    }
    if (count > 0) store(params, place, sum, to);
  }

  WOOTZ_DEVICE static Addresses locate(const Params& params, Place place, const SplitQuery& split,
                                       int index) {
    const MergePart& part = params.parts[params.is_stacked ? 0 : index];
    int64 more = 0;
    if constexpr (Config::has_split) {
      place.query = split.first_part + index * split.part_step;
    } else {
      more = params.is_stacked ? index * params.batch : 0;
    }
    Addresses at{
        place.template in<float>(part.lse, more),
        part.totals.data != nullptr ? place.template in<float>(part.totals, more) : nullptr,
        place.template in<typename Config::Source>(part.values, more),
        32 * part.values.column_stride};
    ptx::pin_register(at.lse);
    ptx::pin_register(at.total);
    ptx::pin_register(at.values);
    return at;
  }

  WOOTZ_DEVICE static Sum read(const Addresses& at, int64 columns_left) {
    Sum sum{*at.lse, at.total != nullptr ? *at.total : 1.0F};
#pragma unroll
    for (int i = 0; i < lane_columns; ++i) {
      sum.values[i] = 32 * i < columns_left ? ptx::to_float(at.values[i * at.step]) : 0.0F;
    }
    return weighted(sum);
  }

  /// A part whose total is zero may hold anything.
  template <int Count>
  WOOTZ_DEVICE static Sum combine(const Sum (&parts)[Count]) {
    Sum sum{tile::minus_infinity()};
#pragma unroll
    for (const Sum& part : parts)
      sum.most = part.total != 0.0F ? fmaxf(sum.most, part.most) : sum.most;
#pragma unroll
    for (const Sum& part : parts) {
      const float factor = expf(part.most - sum.most);
      const auto add = [&](float& to, float term) {
        to = part.total != 0.0F ? fmaf(term, factor, to) : to;
      };
      add(sum.total, part.total);
#pragma unroll
      for (int i = 0; i < lane_columns; ++i) add(sum.values[i], part.values[i]);
    }
    return sum;
  }

  WOOTZ_DEVICE static Sum weighted(Sum part) {
    if (part.most == tile::minus_infinity() && !isnan(part.total)) part.total = 0.0F;
#pragma unroll
    for (float& value : part.values) value *= part.total;
    return part;
  }

  WOOTZ_DEVICE static void store(const Params& params, const Place& place, const Sum& sum,
                                 Out* to) {
    if (params.lse.data != nullptr && place.column == 0)
      *place.template in<float>(params.lse) = sum.most + logf(sum.total);
    const float factor = sum.total == 0.0F ? 0.0F : 1.0F / sum.total;
#pragma unroll
    for (int i = 0; i < lane_columns; ++i) {
      if (place.column + 32 * i < params.columns)
        to[32 * i * params.out.column_stride] = ptx::round_to<Out>(factor * sum.values[i]);
    }
  }
};

}  // namespace wootz::kernels
