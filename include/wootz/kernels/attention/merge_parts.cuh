#pragma once

#include "wootz/kernels/attention/params.h"
#include "wootz/tile/online_softmax.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Combines partial results by their log-sum-exp, in a fixed order. A warp has some columns of a
/// row, and a share of its parts. `Config` names the parts' `Source` type and the `Out` type.
template <class Config>
class MergeParts {
  static constexpr int lane_columns = merge_columns / 32;
  static constexpr int batch = 4;

  /// Values times their weights, and the sum of the weights, both divided by exp(most).
  struct Sum {
    float most;
    float total;
    float values[lane_columns];

    WOOTZ_DEVICE void add(const Sum& other) {
      if (other.total == 0.0F) return;
      const float both = fmaxf(most, other.most);
      const float own_factor = expf(most - both);
      const float other_factor = expf(other.most - both);
      most = both;
      total = total * own_factor + other.total * other_factor;
#pragma unroll
      for (int i = 0; i < lane_columns; ++i)
        values[i] = values[i] * own_factor + other.values[i] * other_factor;
    }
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
    Sum sums[threads];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int shares = 1 << params.share_bits;
    const int share = ptx::warp_index() & (shares - 1);
    const uint64 index =
        (uint64{blockIdx.x} * (threads / 32) + ptx::warp_index()) >> params.share_bits;
    const uint64 pieces = ceil_div<uint64>(params.columns, merge_columns);
    const uint64 row = index / pieces;
    const uint64 unit = row / params.queries;
    const Place place{int64(unit / params.heads), int64(unit % params.heads),
                      int64(row % params.queries),
                      int64(index % pieces * merge_columns + ptx::lane_index())};
    const int count = place.batch < params.batch ? params.count : 0;
    ptx::wait_for_prior_grids();

    Sum sum{tile::minus_infinity()};
#pragma unroll 1
    for (int first = share; first < count; first += batch * shares) {
      Sum parts[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i)
        parts[i] = read(params, place, min(first + i * shares, count - 1));
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * shares < count) sum.add(weighted(parts[i]));
      }
    }
    if (shares > 1) {
      shared.sums[threadIdx.x] = sum;
      __syncthreads();
      if (share != 0) return;
      for (int other = 1; other < shares; ++other) sum.add(shared.sums[threadIdx.x + 32 * other]);
    }
    if (count > 0) store(params, place, sum);
  }

 private:
  WOOTZ_DEVICE static Sum read(const Params& params, const Place& place, int index) {
    const MergePart& part = params.parts[params.is_stacked ? 0 : index];
    const int64 more = params.is_stacked ? index * params.batch : 0;
    Sum sum{*place.template in<float>(part.lse, more), 1.0F};
    if (part.totals.data != nullptr) sum.total = *place.template in<float>(part.totals, more);
    const auto* from = place.template in<typename Config::Source>(part.values, more);
#pragma unroll
    for (int i = 0; i < lane_columns; ++i) {
      if (place.column + 32 * i < params.columns)
        sum.values[i] = ptx::to_float(from[32 * i * part.values.column_stride]);
    }
    return sum;
  }

  WOOTZ_DEVICE static Sum weighted(Sum part) {
    if (part.most == tile::minus_infinity() && !isnan(part.total)) part.total = 0.0F;
#pragma unroll
    for (float& value : part.values) value *= part.total;
    return part;
  }

  WOOTZ_DEVICE static void store(const Params& params, const Place& place, const Sum& sum) {
    using Out = typename Config::Out;
    if (params.lse.data != nullptr && place.column == 0)
      *place.template in<float>(params.lse) = sum.most + logf(sum.total);
    const float factor = sum.total == 0.0F ? 0.0F : 1.0F / sum.total;
    Out* to = place.template in<Out>(params.out);
#pragma unroll
    for (int i = 0; i < lane_columns; ++i) {
      if (place.column + 32 * i < params.columns)
        to[32 * i * params.out.column_stride] = ptx::round_to<Out>(factor * sum.values[i]);
    }
  }
};

}  // namespace wootz::kernels
