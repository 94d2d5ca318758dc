#pragma once

#include "wootz/kernels/gather/routing.cuh"
#include "wootz/kernels/loops/lane_sums.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Makes the tables of a GroupedScheduler, by a stable counting sort of the results by their index
/// of B. Each sorting block counts all indices itself, so that none waits for another.
template <class Config>
class GroupRows {
 public:
  using Params = GroupParams;
  static constexpr int threads = route_threads;

  struct Shared {
    uint32 sizes[most_groups];
    uint32 placed[most_groups];  ///< By the blocks and warps before this one.
    uint32 first_tiles[most_groups];
    uint32 warp_tiles[threads / 32];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const RouteParams& route = params.route;

    ptx::wait_for_prior_grids();
    if (blockIdx.x >= params.sorters) {
      const ResultShare share(route, params.sorters);
      const Route mine = share.has_result ? Route::of(route, share.result) : Route{};
      return share.fill(mine.fate, mine.batch.out);
    }
    const uint32 chunk = ceil_div(route.results, params.sorters);
    const uint32 begin = min(blockIdx.x * chunk, route.results);
    const uint32 end = min(begin + chunk, route.results);
    count(route, shared, begin);
    assign_tiles(params, shared);
#pragma unroll 1
    for (uint32 first = begin; first < end; first += threads) {
      place(params, shared, first, min(end - first, uint32{threads}));
    }
    params.ranges == nullptr ? describe_groups(params, shared) : describe_ranges(params, shared);
  }

 private:
  WOOTZ_DEVICE static bool is_group(const RouteParams& route, int64 index) {
    return index >= 0 && index < route.b.count;
  }

  WOOTZ_DEVICE static void count(const RouteParams& route, Shared& shared, uint32 begin) {
#pragma unroll 1
    for (int group = threadIdx.x; group < route.b.count; group += threads) {
      shared.sizes[group] = shared.placed[group] = 0;
    }
    __syncthreads();
    const IndexArray& indices = route.b.indices;
    if (indices.layout.rank <= 1 && indices.bytes == 8) {
      count_evenly_spaced<uint64>(route, shared, begin);
    } else if (indices.layout.rank <= 1 && indices.bytes == 4) {
      count_evenly_spaced<uint32>(route, shared, begin);
    } else {
#pragma unroll 1
      for (uint32 result = threadIdx.x; result < route.results; result += threads) {
        const int64 group = value_of(indices, read_bits(indices, indices.layout.offset(result)));
        if (is_group(route, group))
          atomicAdd((result < begin ? shared.placed : shared.sizes) + group, 1);
      }
    }
    __syncthreads();
  }

  /// The usual case, with many reads under way. A negative index is a huge one to it.
  template <class Bits>
  WOOTZ_DEVICE static void count_evenly_spaced(const RouteParams& route, Shared& shared,
                                               uint32 begin) {
    constexpr int batch = 64 / sizeof(Bits);
    const int64 stride = route.b.indices.layout.axes[0].stride;
    const Bits* from = static_cast<const Bits*>(route.b.indices.data) + threadIdx.x * stride;
#pragma unroll 1
    for (uint32 first = threadIdx.x; first < route.results; first += batch * threads) {
      Bits groups[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i, from += threads * stride) {
        groups[i] = first + i * threads < route.results ? *from : ~Bits{};
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        uint32* counts = first + i * threads < begin ? shared.placed : shared.sizes;
        if (groups[i] < static_cast<Bits>(route.b.count))
          atomicAdd(counts + static_cast<uint32>(groups[i]), 1);
      }
    }
  }

  WOOTZ_DEVICE static uint32 tiles_of(const Params& params, uint32 size) {
    return ceil_div(size * static_cast<uint32>(params.route.rows), params.tile_rows);
  }

  WOOTZ_DEVICE static void assign_tiles(const Params& params, Shared& shared) {
    const int each = ceil_div(static_cast<int>(params.route.b.count), threads);
    const int first = threadIdx.x * each;
    const int end = min(first + each, static_cast<int>(params.route.b.count));
    uint32 tiles = 0;
#pragma unroll 1
    for (int group = first; group < end; ++group) {
      shared.sizes[group] += shared.placed[group];
      shared.first_tiles[group] = tiles;
      tiles += tiles_of(params, shared.sizes[group]);
    }
    const uint32 in_warp = sum_up_to_lane(tiles);
    const int warp = threadIdx.x / 32;
    if (ptx::lane_index() == 31) shared.warp_tiles[warp] = in_warp;
    __syncthreads();
    const uint32 through_mine =
        in_warp +
        __reduce_add_sync(~0U, ptx::lane_index() < warp ? shared.warp_tiles[ptx::lane_index()] : 0);
#pragma unroll 1
    for (int group = first; group < end; ++group) shared.first_tiles[group] += through_mine - tiles;
    if (blockIdx.x == 0 && threadIdx.x == threads - 1 && params.ranges == nullptr) {
      *params.row_tiles = through_mine;
      params.claimed_tiles[0] = params.claimed_tiles[1] = 0;
    }
    __syncthreads();
  }

  /// Lists the rows of `results` results, one for each thread.
  WOOTZ_DEVICE static void place(const Params& params, Shared& shared, uint32 first,
                                 uint32 results) {
    const Route route =
        threadIdx.x < results ? Route::of(params.route, first + threadIdx.x) : Route{.b_index = -1};
    const int group = is_group(params.route, route.b_index) ? static_cast<int>(route.b_index) : -1;
    const uint32 peers = __match_any_sync(~0U, group);
    const uint32 earlier_peers = __popc(peers << 1 << (31 - ptx::lane_index()));
    uint32 before = 0;
    // Warps take turns, so that the order is the same in every run.
#pragma unroll 1
    for (uint32 warp = 0; warp < ceil_div(results, 32U); ++warp) {
      if (warp == threadIdx.x / 32 && group >= 0 && earlier_peers == 0) {
        before = shared.placed[group];
        shared.placed[group] = before + __popc(peers);
      }
      __syncthreads();
    }
    const uint32 rank = __shfl_sync(~0U, before, __ffs(peers) - 1) + earlier_peers;
    if (group < 0) return;
    const int64 slot =
        int64{shared.first_tiles[group]} * params.tile_rows + rank * params.route.rows;
#pragma unroll 1
    for (int64 row = 0; row < params.route.rows; ++row) {
      const auto offset = [&](const StridedArray& array, int64 batch) {
        return route.fate == Fate::product ? batch * array.batch_stride + row * array.row_stride
                                           : no_row;
      };
      list(params, slot + row, offset(params.a, route.batch.a), offset(params.c, route.batch.c),
           offset(params.route.out, route.batch.out));
    }
  }

  WOOTZ_DEVICE static void list(const Params& params, int64 slot, int64 a, int64 c, int64 out) {
    params.lists.a[slot] = a;
    params.lists.out[slot] = out;
    if (params.c.data != nullptr) params.lists.c[slot] = c;
  }

  /// An empty range takes a step of zeros.
  WOOTZ_DEVICE static void describe_ranges(const Params& params, const Shared& shared) {
    for (int group = blockIdx.x * threads + threadIdx.x; group < params.route.b.count;
         group += params.sorters * threads) {
      const uint32 first = shared.first_tiles[group];
      const uint32 rows = tiles_of(params, shared.sizes[group]);
      params.ranges[group] = {{0, 0, 0, params.route.b.batch.offset(group)},
                              first,
                              first + rows,
                              max(ceil_div(rows, params.step_depth), 1U)};
    }
  }

  /// A warp writes a group's bands and pads its last tile.
  WOOTZ_DEVICE static void describe_groups(const Params& params, const Shared& shared) {
    constexpr int warps = threads / 32;
    for (int group = blockIdx.x * warps + threadIdx.x / 32; group < params.route.b.count;
         group += params.sorters * warps) {
      const uint32 first = shared.first_tiles[group];
      const uint32 tiles = tiles_of(params, shared.sizes[group]);
      const uint32 rows = shared.sizes[group] * params.route.rows;
#pragma unroll 1
      for (uint32 tile = ptx::lane_index(); tile < tiles; tile += 32) {
        const uint32 band = tile - tile % params.band_tiles;
        const uint32 last = min(band + params.band_tiles, tiles) - 1;
        params.bands[first + tile] = {
            params.route.b.batch.offset(group), first + band, uint16(last + 1 - band),
            uint16(min(rows - last * params.tile_rows, params.tile_rows))};
      }
#pragma unroll 1
      for (int64 row = rows + ptx::lane_index(); row < int64{tiles} * params.tile_rows; row += 32) {
        list(params, int64{first} * params.tile_rows + row, no_row, no_row, no_row);
      }
    }
  }
};

}  // namespace wootz::kernels
