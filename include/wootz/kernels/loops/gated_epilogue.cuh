#pragma once

#include "wootz/kernels/loops/addends.cuh"
#include "wootz/kernels/loops/gating.cuh"
#include "wootz/kernels/loops/staged_store.cuh"

namespace wootz::kernels {

struct GatingOptions {
  bool keeps_sums;
  /// Gates and sends a piece per K step of the next tile, while the tensor cores work.
  bool deferred;
  Rows rows;  ///< Strided or listed.
};

/// A TileEpilogue that adds a bias, rounds the sums to 16 bits and gates them, which halves their
/// columns. A warp must have all columns of its tile, and the rows of the result whole, aligned
/// vectors. Halves come from the loaders of halves_loaders.cuh. `Bias` is void without one.
template <class MMA, class Out, class Bias, class Gated, GatingOptions Options>
class GatedEpilogue {
  using Accumulators = typename MMA::Accumulators;
  static constexpr bool has_bias = !is_same<Bias, void>;
  static constexpr bool has_halves = Gated::layout == GateLayout::halves;
  static constexpr int half = Accumulators::columns / 2;
  static constexpr int width = 32;
  static constexpr int gated_pieces = half / width;
  static constexpr int strip_pieces = (Options.keeps_sums ? 3 : 1) * gated_pieces;
  static constexpr int pieces = Accumulators::rows / 16 * strip_pieces;
  using Buffer = tile::SharedTile<Out, 16, width>;
  static_assert(sizeof(Out) == 2 && half % width == 0 && Accumulators::rows <= 32);

  struct HalfMMA {
    using Accumulators = tile::MMATile<float, MMA::Accumulators::rows, half>;
    WOOTZ_DEVICE int row() const { return 0; }
    WOOTZ_DEVICE int column() const { return 0; }
  };

 public:
  using Addend = NoAddend;
  using Staging = Buffer;

  template <class Scheduler>
  WOOTZ_DEVICE GatedEpilogue(const EpilogueParams& params,
                             const GatedScheduler<Scheduler>& scheduler, const MMA& mma,
                             Staging& staging)
      : output_(params.output),
        biases_(scheduler.biases),
        sums_(scheduler.sums),
        gated_(scheduler.numbers),
        mma_(mma),
        buffer_(staging) {}

  WOOTZ_DEVICE void start(const Tile& tile) {
    if constexpr (has_bias) {
      Tile part = tile;
      part.batch.c = tile.batch.b;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        part.column = first_sum(static_cast<int>(tile.column), side);
        bias_[side].start(biases_, part, HalfMMA{});
      }
    }
  }

  WOOTZ_DEVICE void overlap(bool last_step) {
    if constexpr (Options.deferred) send(last_step);
  }

  WOOTZ_DEVICE void add(Accumulators& accumulators) {
    if constexpr (has_bias) {
#pragma unroll
      for (int j = 0; j < Accumulators::columns / 8; ++j) {
        const tile::Pair<float> bias = bias_[j / (half / 8)].read(0, j % (half / 8));
#pragma unroll
        for (auto& row : accumulators.pairs) row[j] = {row[j].x + bias.x, row[j].y + bias.y};
      }
    }
  }

  WOOTZ_DEVICE void store(const Tile& tile, Accumulators& accumulators) {
    const int down = ptx::lane_index() % Accumulators::rows;
    const int64 row = tile.row + mma_.row() + down / 16 * MMA::strip_pitch + down % 16;
    if constexpr (Options.rows == Rows::listed) {
      offset_ = output_.lists.out[row];
    } else {
      const StridedArray& out = output_.out;
      offset_ =
          row < output_.rows ? tile.batch.out * out.batch_stride + row * out.row_stride : no_row;
    }
    column_ = static_cast<int>(tile.column);
    held_ = accumulators.template cast<Out>();
    next_ = 0;
    if constexpr (!Options.deferred) send(true);
  }

  WOOTZ_DEVICE void close() { overlap(true); }

  Addend addend;

 private:
  WOOTZ_DEVICE int gates() const { return static_cast<int>(output_.columns) / 2; }

  /// The column of the sums at which the left or the right side of a tile starts.
  WOOTZ_DEVICE int first_sum(int tile_column, int side) const {
    return has_halves ? tile_column / 2 + side * gates() : tile_column + side * half;
  }

  WOOTZ_DEVICE void send(bool all) {
#pragma unroll 1
    for (bool go_on = true; go_on && next_ < pieces; go_on = all, ++next_) {
      __syncwarp();
      fill_next();
      __syncwarp();
      send_next();
    }
  }

  WOOTZ_DEVICE void send_next() const {
    const int side = next_ % strip_pieces / gated_pieces - 1;  // -1 for the result.
    const int first = side < 0 ? column_ / 2 : first_sum(column_, side);
    const int end = side < 0 || (has_halves && side == 0) ? gates() : 2 * gates();
    const int column = first + next_ % gated_pieces * width;
    const LaneOffsets offsets{
        __shfl_sync(~0U, offset_, next_ / strip_pieces * 16 + ptx::lane_index() % 16)};
    Out* const to = static_cast<Out*>(side < 0 ? output_.out.data : sums_) + column;
    tile::WarpStore<Buffer, LaneOffsets>(to, offsets).aligned(buffer_, end - column);
  }

  // The compiler would turn a loop into a run-time index, which moves a tile out of registers.
  template <int Piece = 0>
  WOOTZ_DEVICE void fill_next() {
    if constexpr (Piece + 1 < pieces) {
      if (next_ > Piece) return fill_next<Piece + 1>();
    }
    constexpr int row = Piece / strip_pieces * 16;
    constexpr int column = Piece % strip_pieces * width;
    if constexpr (column >= half) {
      held_.store(buffer_, row, column - half);
    } else {
      tile::MMATile<Out, 16, width> result;
      result.for_each_block(
          [&](int i, int j) { result.pairs[i][j] = gated_pair(row / 8 + i, column / 8 + j); });
      result.store(buffer_);
    }
  }

  WOOTZ_DEVICE tile::Pair<Out> gated_pair(int i, int j) {
    tile::Pair<Out> left = held_.pairs[i][has_halves ? j : 2 * j];
    tile::Pair<Out> right = held_.pairs[i][has_halves ? j + half / 8 : 2 * j + 1];
    // Or all of a tile would be gated ahead of the K loop, into registers that are not there.
    ptx::pin_register(left.bits);
    ptx::pin_register(right.bits);
    if constexpr (has_halves) {
      return tile::Pair<Out>::round(gated_(left.first(), right.first()),
                                    gated_(left.second(), right.second()));
    }
    // A lane has one result of each block, and needs two neighbours of one of them.
    const uint32 own = tile::Pair<Out>::round(gated_(left.first(), left.second()),
                                              gated_(right.first(), right.second()))
                           .bits;
    const int lane = ptx::lane_index();
    return {ptx::permute(__shfl_sync(~0U, own, 2 * lane, 4), __shfl_sync(~0U, own, 2 * lane + 1, 4),
                         lane % 4 < 2 ? 0x5410 : 0x7632)};
  }

  const OutputParams& output_;
  const OutputParams& biases_;
  void* const& sums_;
  Gated gated_;
  MMA mma_;
  Buffer& buffer_;
  BiasAddend<HalfMMA, Choose<has_bias, Bias, float>> bias_[2];
  tile::MMATile<Out, Accumulators::rows, Accumulators::columns> held_;
  int64 offset_;  ///< Of the row with this lane's number.
  int column_;
  int next_ = pieces;
};

}  // namespace wootz::kernels
