#pragma once

#include "wootz/kernels/loops/params.h"
#include "wootz/kernels/loops/warp_origin.cuh"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/warp_store.cuh"

namespace wootz::kernels {

/// Where rows go: a stride apart, or where the RowLists or the scheduler's `place_row` say.
enum class Rows { strided, listed, placed };

/// Each lane has the offset of one row.
struct LaneOffsets {
  int64 own;

  WOOTZ_DEVICE int64 operator[](int row) const { return __shfl_sync(~0U, own, row); }
};

struct StagingOptions {
  bool tma;
  /// Keeps the rounded tile in registers, to be sent a piece per K step of the next tile. Then the
  /// tensor cores do not idle while all blocks write at once.
  bool deferred;
  int buffers;
  Rows rows = Rows::strided;
  bool turned = false;  ///< TMA stores a result whose columns are contiguous and aligned.
};

/// Rounds and stores a warp's values. Pieces of 16 rows pass through buffers of the warp's
/// own, so that whole lines are written and no warp waits for another.
template <class MMA, class Out, class Scheduler, StagingOptions Options>
class StagedStore {
  using Accumulators = typename MMA::Accumulators;
  static constexpr int line = 128 / sizeof(Out);
  static constexpr int width = Accumulators::columns < line ? Accumulators::columns : line;
  static constexpr int strip_pieces = ceil_div(Accumulators::columns, width);
  static constexpr int pieces = Accumulators::rows / 16 * strip_pieces;
  using Buffer = tile::SharedTile<Out, Options.turned ? width : 16, Options.turned ? 16 : width>;
  static_assert(!Options.tma ||
                ((width == line || Options.turned) && Options.rows == Rows::strided));

 public:
  struct Staging {
    Buffer buffers[Options.buffers];
  };

  WOOTZ_DEVICE StagedStore(const EpilogueParams& params, const Scheduler& scheduler,
                           Staging& staging)
      : params_(params), scheduler_(scheduler), staging_(staging) {}

  /// Takes a tile, whose values first go through `finish`. The one before it must have been sent.
  template <class Finish>
  WOOTZ_DEVICE void put(Accumulators& accumulators, const WarpOrigin& at, Finish finish) {
    at_ = at;
    next_ = 0;
    if constexpr (Options.deferred) {
      accumulators.transform(finish);
      held_ = accumulators.template cast<Out>();
    } else {
      // A piece at a time, or the compiler would start on all values and run out of registers.
      send(true, [&](Buffer& buffer, int row, int column) {
        auto piece = accumulators.template part<16, width>(row, column);
        piece.pin();
        piece.transform(finish);
        copy(piece.template cast<Out>(), buffer, 0, 0);
      });
    }
  }

  /// Sends a piece of a deferred tile, or `all` that is left of it.
  WOOTZ_DEVICE void advance(bool all) {
    if constexpr (Options.deferred) {
      send(all, [&](Buffer& buffer, int row, int column) { copy(held_, buffer, row, column); });
    }
  }

  /// Returns when the buffers are no longer read.
  WOOTZ_DEVICE void close() {
    advance(true);
    if constexpr (Options.tma) ptx::wait_box_stores<0>();
  }

 private:
  /// A strip's last piece may overlap the one before, so that all are whole lines.
  WOOTZ_DEVICE static constexpr uint32 column_of(uint32 piece) {
    const uint32 column = piece % strip_pieces * width;
    constexpr uint32 last = Accumulators::columns - width;
    return last % width != 0 && column > last ? last : column;
  }

  WOOTZ_DEVICE static void copy(const auto& values, Buffer& buffer, int row, int column) {
    if constexpr (Options.turned) {
      values.store_transposed(buffer, row, column);
    } else {
      values.store(buffer, row, column);
    }
  }

  template <class Fill>
  WOOTZ_DEVICE void send(bool all, Fill fill) {
#pragma unroll 1
    for (bool go_on = true; go_on && next_ < pieces; go_on = all) {
      Buffer& buffer = staging_.buffers[sent_++ % Options.buffers];
      if constexpr (Options.tma) ptx::wait_box_stores<Options.buffers - 1>();
      __syncwarp();
      fill_next(buffer, fill);
      send_next(buffer);
    }
  }

  WOOTZ_DEVICE void send_next(const Buffer& buffer) {
    const int64 row = at_.row + next_ / strip_pieces * MMA::strip_pitch;
    const int64 column = at_.column + column_of(next_);
    ++next_;
    const OutputParams& output = params_.output;
    if constexpr (Options.tma) {
      if (Options.turned || output.aligned) {
        ptx::fence_for_async_reads();
        __syncwarp();
        // A piece outside the matrix still commits a group, which keeps the waits in step.
        if (ptx::elect_one()) {
          if (row < output.rows && column < output.columns) {
            ptx::store_box(params_.out_map,
                           {int(Options.turned ? row : column), int(Options.turned ? column : row),
                            int(at_.batch)},
                           &buffer);
          }
          ptx::commit_box_stores();
        }
        return;
      }
    }
    if constexpr (!Options.turned) copy_out(buffer, row, column);
  }

  WOOTZ_DEVICE void copy_out(const Buffer& buffer, int64 row, int64 column) const {
    const OutputParams& output = params_.output;
    const auto store = warp_store(row, column);
    const int columns = valid_count(output.columns, column, width);
    __syncwarp();
    if (!Options.tma && output.aligned) {
      store.aligned(buffer, columns);
    } else if (columns == width && output.out.column_stride == 1) {
      store.unaligned(buffer);
    } else {
      store.elements(buffer, columns, output.out.column_stride);
    }
  }

  WOOTZ_DEVICE auto warp_store(int64 row, int64 column) const {
    const OutputParams& output = params_.output;
    if constexpr (Options.rows == Rows::listed) {
      return tile::WarpStore<Buffer, const int64*>(output.out.at<Out>(0, 0, column),
                                                   output.lists.out + row);
    } else if constexpr (Options.rows == Rows::placed) {
      const int64 offset =
          scheduler_.place_row(row + ptx::lane_index(), MMA::warps * Accumulators::rows);
      return tile::WarpStore<Buffer, LaneOffsets>(output.out.at<Out>(at_.batch, 0, column),
                                                  {offset});
    } else {
      return tile::WarpStore<Buffer>(output.out.at<Out>(at_.batch, row, column),
                                     output.out.row_stride, valid_count(output.rows, row, 16));
    }
  }

  // The compiler would turn a loop into a run-time index, which moves a tile out of registers.
  template <int Piece = 0, class Fill>
  WOOTZ_DEVICE void fill_next(Buffer& buffer, Fill fill) const {
    if constexpr (Piece + 1 < pieces) {
      if (next_ > Piece) return fill_next<Piece + 1>(buffer, fill);
    }
    fill(buffer, Piece / strip_pieces * 16, column_of(Piece));
  }

  const EpilogueParams& params_;
  const Scheduler& scheduler_;
  Staging& staging_;
  tile::MMATile<Out, Accumulators::rows, Accumulators::columns> held_;
  WarpOrigin at_;
  uint32 next_ = pieces;
  uint32 sent_ = 0;
};

}  // namespace wootz::kernels
