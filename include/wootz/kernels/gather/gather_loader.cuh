#pragma once

#include "wootz/kernels/gather/params.h"
#include "wootz/ptx/barrier.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Fills stages with listed rows of A, in both main loops. It takes 128 threads. With `Vectors`,
/// rows are whole aligned vectors of the stage's type, within 2^31 vectors of the array's origin.
/// Without, they may have any stride and type, and only the portable loop can wait for them.
template <class OperandTile, bool Vectors, class Source = typename OperandTile::Element>
class GatherLoader {
  using T = typename OperandTile::Element;
  static constexpr int vector = OperandTile::vector;
  static constexpr int row_threads = OperandTile::depth / vector;
  static constexpr int pass_rows = 128 / row_threads;
  static constexpr int passes = OperandTile::extent / pass_rows;
  static constexpr int no_vector = -0x7fffffff - 1;
  static_assert(OperandTile::k_major && OperandTile::extent % pass_rows == 0);

 public:
  using Params = ListedOperand;
  using Stage = OperandTile;
  struct Overhang {};
  static constexpr int threads = 128;
  static constexpr bool issues_slowly = false;

  WOOTZ_DEVICE GatherLoader(const Params& operand, ClusterShape /*cluster*/) : operand_(operand) {}
  WOOTZ_DEVICE GatherLoader(const Params& operand, const Tile& tile) : operand_(operand) {
    start(tile);
  }

  WOOTZ_DEVICE void start(const Tile& tile) {
    used_rows_ = tile.used_rows;
    offsets_ = operand_.row_offsets + tile.row + first_row();
    if constexpr (Vectors) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        const int64 offset = offsets_[pass * pass_rows];
        vectors_[pass] = offset == no_row ? no_vector : static_cast<int>(offset / vector);
      }
    }
  }

  /// For the portable loop.
  WOOTZ_DEVICE void load(Stage& stage, Overhang& /*overhang*/, int k_block) const {
    const int64 k = int64{k_block} * Stage::depth + column();
    if constexpr (Vectors) {
      copy_vectors(stage, k, Stage::extent);
    } else {
      copy_elements(stage, k);
    }
  }

  WOOTZ_DEVICE int whole_blocks() const { return static_cast<int>(operand_.depth / Stage::depth); }

  WOOTZ_DEVICE void load_whole(Stage& stage, int k_block) const {
    Overhang none;
    load(stage, none, k_block);
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

  WOOTZ_DEVICE void prefetch_map() const {}
  WOOTZ_DEVICE uint32 bytes(int /*k_block*/) const { return 0; }

  /// For Hopper. Each thread arrives at `landed` when its copies have.
  WOOTZ_DEVICE void load(Stage& stage, int k_block, ptx::Barrier& landed) const {
    static_assert(Vectors);
    // Whatever the later rows hold reaches only accumulators that are never stored.
    copy_vectors(stage, int64{k_block} * Stage::depth + column(), used_rows_);
    landed.arrive_after_copies();
  }

 private:
  WOOTZ_DEVICE static int first_row() { return threadIdx.x % threads / row_threads; }
  WOOTZ_DEVICE static int column() { return threadIdx.x % row_threads * vector; }

  WOOTZ_DEVICE void copy_vectors(Stage& stage, int64 k, int rows) const {
    const auto* from =
        reinterpret_cast<const tile::Vector<T>*>(static_cast<const T*>(operand_.data) + k);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      if (pass * pass_rows % 64 == 0 && pass * pass_rows >= rows) break;
      ptx::copy_async_or_zero<16>(&stage(first_row(), column(), pass * pass_rows),
                                  from + vectors_[pass],
                                  vectors_[pass] != no_vector && k < operand_.depth);
    }
  }

  WOOTZ_DEVICE void copy_elements(Stage& stage, int64 k) const {
    const Source* from = static_cast<const Source*>(operand_.data) + k * operand_.column_stride;
#pragma unroll 2
    for (int down = 0; down < Stage::extent; down += pass_rows) {
      const int64 offset = offsets_[down];
      const int valid = offset == no_row ? 0 : valid_count(operand_.depth, k, vector);
      tile::Vector<T>::gather(from + offset, operand_.column_stride, valid)
          .store_shared(&stage(first_row() + down, column()));
    }
  }

  const Params& operand_;
  const int64* offsets_;
  int vectors_[passes];
  int used_rows_;
};

}  // namespace wootz::kernels
