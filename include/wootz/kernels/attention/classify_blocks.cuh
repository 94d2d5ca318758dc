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
    const Block block(params, at);
    bool shows = false;
    bool changes = false;
    block.read([&](const Run& run, int, int) { look_at(run, shows, changes); },
               [&] {
                 shows = __any_sync(~0U, shows);
                 changes = __any_sync(~0U, changes);
                 return shows && changes;
               });
    const BlockKind kind = !shows    ? BlockKind::hidden
                           : changes ? BlockKind::partial
                                     : BlockKind::whole;
    if (ptx::lane_index() == 0) *params.kinds.at<BlockKind>(at[0], at[1], at[2], at[3]) = kind;
    if constexpr (sizeof(Mask) == 1) {
      if (kind == BlockKind::partial && params.bits.data != nullptr) block.write_bits();
    }
  }

 private:
  class Block {
   public:
    WOOTZ_DEVICE Block(const Params& params, const int (&at)[4])
        : params_(params),
          sequence_(at[0]),
          head_(at[1] * params.pack.value),
          query_(query_of(at[2] * Config::rows)),
          key_(at[3] * Config::keys) {
      const int last = min(query_of((at[2] + 1U) * Config::rows - 1), params.queries - 1);
      runs_ = (params.mask.row_stride == 0 ? 1 : last + 1 - query_) * row_runs;
    }

    /// Calls `use(run, head, index)` for one batch of runs after another, until it `has_enough`.
    /// Lanes past the last row or key get a run again.
    WOOTZ_DEVICE void read(auto use, auto has_enough) const {
      const HeadArray& mask = params_.mask;
      const int heads = mask.head_stride == 0 ? 1 : params_.pack.value;
      const int last_column = min(params_.keys - key_, Config::keys) - Config::run;
      for (int head = head_; head < head_ + heads; ++head) {
        const Mask* origin = mask.at<Mask>(sequence_, head, query_, key_);
#pragma unroll 1
        for (int done = 0; done < runs_; done += 32 * batch) {
          Run loaded[batch];
#pragma unroll
          for (int i = 0; i < batch; ++i) {
            const int index = min(done + 32 * i + ptx::lane_index(), runs_ - 1);
            const int column = min(index % row_runs * Config::run, last_column);
            loaded[i] =
                *reinterpret_cast<const Run*>(origin + mask.offset(0, 0, index / row_runs, column));
          }
#pragma unroll
          for (int i = 0; i < batch; ++i) use(loaded[i], head, done + 32 * i + ptx::lane_index());
          if (has_enough()) return;
        }
      }
    }

    WOOTZ_DEVICE void write_bits() const {
      const auto write = [&](const Run& run, int head, int index) {
        const uint32 bits = word_of_bits(run);
        const int column = index % row_runs * Config::run;
        if (index < runs_ && column % 32 == 0)
          params_.bits.at<uint32>(sequence_, head, query_ + index / row_runs,
                                  key_ / 32)[column / 32] = bits;
      };
      read(write, [] { return false; });
    }

   private:
    WOOTZ_DEVICE int query_of(uint32 tile_row) const { return params_.pack.divide(tile_row); }

    const Params& params_;
    int sequence_, head_, query_, key_;
    int runs_;
  };

  /// Of the 32 keys that start with this lane's run.
  WOOTZ_DEVICE static uint32 word_of_bits(const Run& run) {
    if constexpr (Config::run == 1) {
      return __ballot_sync(~0U, run.values[0] != 0);
    } else {
      uint32 bits = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32 word = reinterpret_cast<const uint32*>(&run)[i];
        const uint32 tops = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
        bits |= tops * 0x00204081 >> 28 << 4 * i;  // The product lines the four bits up.
      }
      return bits | __shfl_down_sync(~0U, bits, 1) << 16;
    }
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
