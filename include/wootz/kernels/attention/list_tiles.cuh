#pragma once

#include "wootz/kernels/attention/sequences.cuh"
#include "wootz/kernels/loops/lane_sums.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Turns offsets into a TileList in its first block, and clears the rows outside every sequence in
/// the others. An offset is clipped to its array and raised to the largest before it, so that no
/// two sequences overlap. A sequence that would take too long has its keys split.
template <class Config>
class ListTiles {
  static constexpr int warps = list_threads / 32;
  static constexpr int ranks = 256;

 public:
  using Params = ListParams;
  static constexpr int threads = list_threads;

  struct Shared {
    int query_ends[warps + 1];  ///< The first offset, and then the largest in each warp's share.
    int key_ends[warps + 1];
    uint32 counts[ranks];
    uint32 places[ranks];
    uint64 work;  ///< Rows that all tiles walk over.
    int parts;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    const int share = ceil_div(params.sequences, warps);
    const Interval own = Interval{warp * share, (warp + 1) * share}.within(params.sequences);
    if (threadIdx.x < ranks) shared.counts[threadIdx.x] = 0;
    if (threadIdx.x == 0) shared.work = shared.parts = 0;
    ptx::wait_for_prior_grids();
    find_ends(params.q_offsets, params.queries, own, shared.query_ends);
    find_ends(params.kv_offsets, params.keys, own, shared.key_ends);
    __syncthreads();
    if (blockIdx.x > 0) {
      const int* ends = params.cuts_keys ? shared.key_ends : shared.query_ends;
      return clear_outside(params, {ends[0], largest(ends, warps + 1)});
    }

    const Sequence before{largest(shared.query_ends, warp + 1), 0,
                          largest(shared.key_ends, warp + 1), 0};
    if (params.shares > 0) {
      each_sequence(params, own, before, [&](int /*batch*/, const Sequence& sequence) {
        atomicAdd(&shared.work, uint64{tiles_of(params, sequence)} * walked(params, sequence));
      });
      __syncthreads();
    }
    const uint32 share_keys = keys_of_a_share(params, shared.work);
    const auto splits_of = [&](const Sequence& sequence) {
      return sequence.queries > 0 ? max(walked(params, sequence) / share_keys, 1U) : 1;
    };
    each_sequence(params, own, before, [&](int /*batch*/, const Sequence& sequence) {
      const uint32 splits = splits_of(sequence);
      atomicAdd(&shared.counts[rank_of(walked(params, sequence) / splits)],
                tiles_of(params, sequence) * splits);
    });
    __syncthreads();
    if (warp < ranks / 32) {
      uint32 earlier = 0;
      for (int rank = ptx::lane_index(); rank < 32 * warp; rank += 32)
        earlier += shared.counts[rank];
      const uint32 count = shared.counts[threadIdx.x];
      const uint32 end = __reduce_add_sync(~0U, earlier) + sum_up_to_lane(count);
      shared.places[threadIdx.x] = end - count;
      const Interval queries{shared.query_ends[0], largest(shared.query_ends, warps + 1)};
      if (threadIdx.x == ranks - 1) *params.list = {end, 0, 0, queries};
    }
    __syncthreads();
    each_sequence(params, own, before, [&](int batch, const Sequence& sequence) {
      list_sequence(params, shared, batch, sequence, splits_of(sequence));
    });
  }

 private:
  WOOTZ_DEVICE static uint32 keys_of_a_share(const Params& params, uint64 work) {
    if (params.shares == 0) return open_side;
    return min(max(ceil_div<uint64>(work, params.shares), uint64{least_split_keys}),
               uint64{open_side});
  }

  WOOTZ_DEVICE static void list_sequence(const Params& params, Shared& shared, int batch,
                                         const Sequence& sequence, int splits) {
    const int count = tiles_of(params, sequence);
    const int queries = sequence.queries;
    ListedTile* tiles =
        params.list->tiles() +
        atomicAdd(&shared.places[rank_of(walked(params, sequence) / splits)], count * splits);
    const int first_part = splits > 1 ? atomicAdd(&shared.parts, queries * splits) : -1;
    for (int split = 0; split < splits; ++split) {
      // Under a causal mask, the first keys and the last queries take longest.
      for (int i = 0; i < count; ++i) {
        *tiles++ = {batch,  params.cuts_keys ? i : count - 1 - i, sequence, split,
                    splits, first_part + split * queries};
      }
    }
    if (splits == 1) return;
    SplitQuery* const merged =
        params.split_queries + atomicAdd(&params.list->split_queries, queries);
    for (int i = 0; i < queries; ++i)
      merged[i] = {sequence.first_query + i, first_part + i, queries, splits};
  }

  WOOTZ_DEVICE static int offset_at(const IntegerArray& offsets, int index, int rows) {
    return offsets.data != nullptr ? read_clipped(offsets, index, rows) : 0;
  }

  WOOTZ_DEVICE static void find_ends(const IntegerArray& offsets, int rows, Interval own,
                                     int* ends) {
    int end = 0;
    for (int batch = own.begin + ptx::lane_index(); batch < own.end; batch += 32) {
      end = max(end, offset_at(offsets, batch + 1, rows));
    }
    end = __reduce_max_sync(~0U, end);
    if (ptx::lane_index() == 0) ends[threadIdx.x / 32 + 1] = end;
    if (threadIdx.x == 0) ends[0] = offset_at(offsets, 0, rows);
  }

  /// Of up to 33 values. Whole warps call it.
  WOOTZ_DEVICE static int largest(const int* values, int count) {
    const int own = ptx::lane_index() + 1;
    return __reduce_max_sync(~0U, max(values[0], own < count ? values[own] : 0));
  }

  /// Each lane's rows, from its offset. `start` moves past those of the warp.
  WOOTZ_DEVICE static Interval next_rows(int& start, int end) {
    end = max(end, start);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      end = max(end, __shfl_up_sync(~0U, end, distance));
    }
    const int before = __shfl_up_sync(~0U, end, 1);
    const Interval rows{ptx::lane_index() == 0 ? start : before, end};
    start = __shfl_sync(~0U, end, 31);
    return rows;
  }

  /// A lane calls `visit(batch, sequence)` for each of the warp's sequences.
  template <class Visit>
  WOOTZ_DEVICE static void each_sequence(const Params& params, Interval own, Sequence before,
                                         Visit visit) {
    for (int first = own.begin; first < own.end; first += 32) {
      const int batch = min(first + ptx::lane_index(), own.end - 1);
      const Interval queries =
          next_rows(before.first_query, offset_at(params.q_offsets, batch + 1, params.queries));
      Interval keys =
          next_rows(before.first_key, offset_at(params.kv_offsets, batch + 1, params.keys));
      if (params.lengths.data != nullptr)
        keys.end = read_clipped(params.lengths, batch, params.keys);
      if (first + ptx::lane_index() >= own.end) continue;
      visit(batch, {queries.begin, queries.end - queries.begin, keys.begin, keys.end - keys.begin});
    }
  }

  WOOTZ_DEVICE static uint32 tiles_of(const Params& params, const Sequence& sequence) {
    uint32 rows = params.cuts_keys ? sequence.keys : sequence.queries * params.pack;
    rows += params.tile_rows.value - 1;
    return params.tile_rows.divide(rows);
  }

  /// The rows that each of its tiles walks over, at most.
  WOOTZ_DEVICE static uint32 walked(const Params& params, const Sequence& sequence) {
    return params.cuts_keys ? sequence.queries : min(sequence.keys, params.reach);
  }

  /// Eight to each doubling.
  WOOTZ_DEVICE static int rank_of(uint32 rows) {
    const float length = 1 + rows;
    return ranks - 1 - (__float_as_uint(length) - __float_as_uint(1.0F) >> 20);
  }

  WOOTZ_DEVICE static void clear_outside(const Params& params, Interval inside) {
    const int kept = inside.end - inside.begin;
    const int64 rows = (params.cuts_keys ? params.keys : params.queries) - kept;
#pragma unroll 1
    for (const PackedRows& target : params.cleared) {
      const int64 count = target.array.data != nullptr ? rows * target.heads : 0;
#pragma unroll 1
      for (int64 item = (blockIdx.x - 1) * warps + threadIdx.x / 32; item < count;
           item += (gridDim.x - 1) * warps) {
        const int head = item % target.heads;
        int row = item / target.heads;
        if (row >= inside.begin) row += kept;
        for (int column = ptx::lane_index(); column < target.columns; column += 32) {
          if (target.bytes == 4) *target.array.at<uint32>(0, head, row, column) = 0;
          if (target.bytes == 2) *target.array.at<uint16>(0, head, row, column) = 0;
        }
      }
    }
  }
};

}  // namespace wootz::kernels
