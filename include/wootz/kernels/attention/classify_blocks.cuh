#pragma once

#include "wootz/kernels/attention/params.h"
#include "wootz/tile/online_softmax.cuh"
#include "wootz/tile/vector.cuh"

namespace wootz::kernels {

/// Finds the BlockKind of each block of an array mask, with a warp for each, and clears the count
/// of claimed tiles. `Config` has the `Mask` type, a tile's `rows` and `keys`, and the elements
/// that a lane reads at once: a `run` of one, or an aligned vector.
template <class Config>
class ClassifyBlocks {
  using Mask = typename Config::Mask;
  static constexpr int row_runs = Config::keys / Config::run;
  static constexpr int batch = 8;

  struct alignas(Config::run * sizeof(Mask)) Run {
    Mask values[Config::run];
  };

 public:
  using Params = ClassifyParams;
  static constexpr int threads = classify_threads;
  struct Shared {};

  WOOTZ_DEVICE static void run(const Params& params) {
    ptx::wait_for_prior_grids();
    if (blockIdx.x == 0 && threadIdx.x == 0) *params.claimed_tiles = 0;
    const uint32* extents = params.extents;
    uint32 rest = blockIdx.x * (threads / 32) + ptx::warp_index();
    if (rest >= extents[0] * extents[1] * extents[2] * extents[3]) return;
    int at[4];
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      at[axis] = rest % extents[axis];
      rest /= extents[axis];
    }
    const BlockKind kind = classify(params, at[0], at[1] * params.pack.value, at[2] * Config::rows,
                                    at[3] * Config::keys);
    if (ptx::lane_index() == 0) *params.kinds.at<BlockKind>(at[0], at[1], at[2], at[3]) = kind;
  }

 private:
  WOOTZ_DEVICE static BlockKind classify(const Params& params, int sequence, int first_head,
                                         uint32 row, int begin) {
    const HeadArray& mask = params.mask;
    const auto query_of = [&](uint32 tile_row) -> int { return params.pack.divide(tile_row); };
    const int first = query_of(row);
    const int last = min(query_of(row + Config::rows - 1), params.queries - 1);
    const int runs = (mask.row_stride == 0 ? 1 : last + 1 - first) * row_runs;
    const int heads = mask.head_stride == 0 ? 1 : params.pack.value;
    const int last_column = min(params.keys - begin, Config::keys) - Config::run;
    bool shows = false;
    bool changes = false;
    for (int head = 0; head < heads; ++head) {
      const Mask* origin = mask.at<Mask>(sequence, first_head + head, first, begin);
#pragma unroll 1
      for (int done = 0; done < runs; done += 32 * batch) {
        Run loaded[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          // Lanes past the end read a run again.
          const int index = min(done + 32 * i + ptx::lane_index(), runs - 1);
          const int column = min(index % row_runs * Config::run, last_column);
          loaded[i] =
              *reinterpret_cast<const Run*>(origin + mask.offset(0, 0, index / row_runs, column));
        }
#pragma unroll
        for (const Run& run : loaded) look_at(run, shows, changes);
        shows = __any_sync(~0U, shows);
        changes = __any_sync(~0U, changes);
        if (shows && changes) return BlockKind::partial;
      }
    }
    return shows ? BlockKind::whole : BlockKind::hidden;
  }

  WOOTZ_DEVICE static void look_at(const Run& run, bool& shows, bool& changes) {
    if constexpr (is_same<Mask, unsigned char> && Config::run > 1) {
#pragma unroll
      for (const uint32 word : reinterpret_cast<const uint32(&)[4]>(run)) {
        shows |= word != 0;
        changes |= ((word - 0x01010101) & ~word & 0x80808080) != 0;  // Whether a byte is 0.
      }
    } else if constexpr (is_same<Mask, unsigned char>) {
      shows |= run.values[0] != 0;
      changes |= run.values[0] == 0;
    } else {
#pragma unroll
      for (const Mask value : run.values) {
        shows |= ptx::to_float(value) != tile::minus_infinity();
        changes |= ptx::to_float(value) != 0.0F;
      }
    }
  }
};

}  // namespace wootz::kernels
