#pragma once

// The ways in which a warp's finished values reach global memory.

#include "wootz/kernels/params.h"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/warp_store.cuh"

namespace wootz::kernels {

/// The first element of a warp's sums.
struct WarpOrigin {
  int64 batch;
  int64 row;
  int64 column;
};

/// Calls `visit(pair, address, valid)` for each pair of the warp's sums that starts inside the
/// matrix. `valid` counts the columns from that pair to the edge.
template <class MMA, class T, class Visit>
WOOTZ_DEVICE void for_each_pair_inside(typename MMA::Sums& sums, const StridedArray& array,
                                       const OutputParams& output, const WarpOrigin& at,
                                       Visit visit) {
  const int rows = valid_count(output.rows, at.row, 1024) - tile::lane_row();
  const int columns = valid_count(output.columns, at.column, 1024) - tile::lane_column();
  T* first = array.at<T>(at.batch, at.row + tile::lane_row(), at.column + tile::lane_column());
  sums.for_each_block([&](int i, int j) {
    const int row = i / 2 * MMA::strip_pitch + i % 2 * 8;
    if (row >= rows || 8 * j >= columns) return;
    visit(sums.pairs[i][j], first + row * array.row_stride + 8 * j * array.column_stride,
          columns - 8 * j);
  });
}

/// The same array, with the compiler told that its rows are contiguous.
WOOTZ_DEVICE StridedArray with_unit_columns(const StridedArray& array) {
  return {array.data, array.row_stride, 1, array.batch_stride};
}

/// Stores pairs straight from registers. Rows must be contiguous, aligned and padded to a pair.
template <class MMA, class T>
WOOTZ_DEVICE void store_pairs(typename MMA::Sums& sums, const StridedArray& array,
                              const OutputParams& output, const WarpOrigin& at) {
  for_each_pair_inside<MMA, T>(
      sums, with_unit_columns(array), output, at, [](tile::Pair<float> pair, T* to, int /*valid*/) {
        *reinterpret_cast<tile::Pair<T>*>(to) = tile::Pair<T>::round(pair.x, pair.y);
      });
}

/// Stores straight from registers, with any strides. Four lanes fill a 32-byte sector of float32.
template <class MMA, class Out>
class DirectStore {
 public:
  struct Staging {};

  WOOTZ_DEVICE DirectStore(const EpilogueParams& params, Staging& /*staging*/)
      : output_(params.output) {}

  WOOTZ_DEVICE void put(typename MMA::Sums& sums, const WarpOrigin& at) {
    if (output_.aligned) return store_pairs<MMA, Out>(sums, output_.out, output_, at);
    for_each_pair_inside<MMA, Out>(sums, output_.out, output_, at,
                                   [&](tile::Pair<float> pair, Out* to, int valid) {
                                     to[0] = ptx::round_to<Out>(pair.x);
                                     if (valid > 1)
                                       to[output_.out.column_stride] = ptx::round_to<Out>(pair.y);
                                   });
  }

  WOOTZ_DEVICE void advance() {}
  WOOTZ_DEVICE void flush() {}
  WOOTZ_DEVICE void close() {}

 private:
  const OutputParams& output_;
};

struct StagingOptions {
  bool tma;
  /// Keeps the rounded tile in registers, to be sent a piece per K step of the next tile. Then the
  /// tensor cores do not idle while all blocks write at once.
  bool deferred;
  int buffers;
};

/// Stores 16-bit values with contiguous rows. Pieces of 16 rows pass through buffers of the warp's
/// own, so that whole lines are written and no warp waits for another.
template <class MMA, class Out, StagingOptions Options>
class StagedStore {
  using Sums = typename MMA::Sums;
  static constexpr int width = Sums::columns < 64 ? Sums::columns : 64;
  static constexpr int strip_pieces = Sums::columns / width;
  static constexpr int pieces = Sums::rows / 16 * strip_pieces;
  using Buffer = tile::SharedTile<Out, 16, width>;
  static_assert(sizeof(Out) == 2 && Sums::columns % width == 0 && (!Options.tma || width == 64));

 public:
  struct Staging {
    Buffer buffers[Options.buffers];
  };

  WOOTZ_DEVICE StagedStore(const EpilogueParams& params, Staging& staging)
      : params_(params), staging_(staging) {}

  /// Takes the tile. The one before it must have been flushed.
  WOOTZ_DEVICE void put(Sums& sums, const WarpOrigin& at) {
    held_ = sums.template cast<Out>();
    at_ = at;
    next_ = 0;
    if constexpr (!Options.deferred) send_rest();
  }

  WOOTZ_DEVICE void advance() {
    if (Options.deferred && next_ < pieces) send_piece();
  }

  WOOTZ_DEVICE void flush() {
    if constexpr (Options.deferred) send_rest();
  }

  /// Returns when the buffers are no longer read.
  WOOTZ_DEVICE void close() {
    flush();
    if constexpr (Options.tma) ptx::wait_box_stores<0>();
  }

 private:
  WOOTZ_DEVICE void send_rest() {
#pragma unroll 1
    while (next_ < pieces) send_piece();
  }

  WOOTZ_DEVICE void send_piece() {
    Buffer& buffer = staging_.buffers[sent_++ % Options.buffers];
    if constexpr (Options.tma) ptx::wait_box_stores<Options.buffers - 1>();
    __syncwarp();
    stage_next(buffer);
    const int64 row = at_.row + next_ / strip_pieces * MMA::strip_pitch;
    const int64 column = at_.column + next_ % strip_pieces * width;
    ++next_;
    if constexpr (Options.tma) {
      if (params_.output.aligned) {
        ptx::fence_for_async_reads();
        __syncwarp();
        if (ptx::elect_one()) {
          ptx::store_box(params_.out_map, {int(column), int(row), int(at_.batch)}, &buffer);
        }
        return;
      }
    }
    const OutputParams& output = params_.output;
    const tile::WarpStore<Buffer> store(
        with_unit_columns(output.out).at<Out>(at_.batch, row, column), output.out.row_stride,
        valid_count(output.rows, row, 16));
    const int columns = valid_count(output.columns, column, width);
    __syncwarp();
    if (!Options.tma && output.aligned) {
      store.aligned(buffer, columns);
    } else if (columns == width) {
      store.unaligned(buffer);
    } else {
      store.elements(buffer, columns);
    }
  }

  // The compiler would turn a loop into a run-time index, which moves `held_` out of registers.
  template <int Piece = 0>
  WOOTZ_DEVICE void stage_next(Buffer& buffer) const {
    if constexpr (Piece + 1 < pieces) {
      if (next_ > Piece) return stage_next<Piece + 1>(buffer);
    }
    held_.store(buffer, Piece / strip_pieces * 16, Piece % strip_pieces * width);
  }

  const EpilogueParams& params_;
  Staging& staging_;
  tile::MMATile<Out, Sums::rows, Sums::columns> held_;
  WarpOrigin at_;
  uint32 next_ = pieces;
  uint32 sent_ = 0;
};

}  // namespace wootz::kernels
