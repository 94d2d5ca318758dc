#pragma once

#include "wootz/ptx/grid.cuh"
#include "wootz/ptx/math.cuh"
#include "wootz/ptx/memory.cuh"
#include "wootz/ptx/mma.cuh"

namespace wootz::tile {

/// Two neighbours in a row. 16-bit ones share a register.
template <class T>
struct Pair {
  uint32 bits;

  WOOTZ_DEVICE static Pair round(float x, float y) { return {ptx::round_pair<T>(x, y)}; }
  WOOTZ_DEVICE float first() const { return ptx::to_float(T{static_cast<uint16>(bits)}); }
  WOOTZ_DEVICE float second() const { return ptx::to_float(T{static_cast<uint16>(bits >> 16)}); }
};

template <>
struct alignas(8) Pair<float> {
  float x, y;

  WOOTZ_DEVICE static Pair round(float x, float y) { return {x, y}; }
  WOOTZ_DEVICE float first() const { return x; }
  WOOTZ_DEVICE float second() const { return y; }
};

/// Where this lane's pair lies in each 8x8 block of an MMATile.
WOOTZ_DEVICE int lane_row() { return ptx::lane_index() / 4; }
WOOTZ_DEVICE int lane_column() { return ptx::lane_index() % 4 * 2; }

/// One value per row of an MMATile. The four lanes that share a row all hold it.
template <int Rows>
struct RowValues {
  float values[Rows / 8];
};

/// The side of a product that a register tile is for.
enum class Side { a, b };

/// A matrix in the registers of one warp, in the layout that mma.sync and wgmma share: each lane
/// holds one pair of every 8x8 block.
template <class T, int Rows, int Columns>
struct MMATile {
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static_assert(Rows % 8 == 0 && Columns % 8 == 0);

  Pair<T> pairs[Rows / 8][Columns / 8];

  /// Calls `visit(i, j)` for the indices of `pairs`, unrolled so that they stay in registers.
  template <class Visit>
  WOOTZ_DEVICE static void for_each_block(Visit visit) {
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < Columns / 8; ++j) visit(i, j);
    }
  }

  WOOTZ_DEVICE void fill(float value) {
    for_each_block([&](int i, int j) { pairs[i][j] = Pair<T>::round(value, value); });
  }

  /// Replaces each element with `op(value, row, column)`.
  template <class Op>
  WOOTZ_DEVICE void transform(Op op) {
    for_each_block([&](int i, int j) {
      const int row = 8 * i + lane_row();
      const int column = 8 * j + lane_column();
      pairs[i][j] = Pair<T>::round(op(pairs[i][j].first(), row, column),
                                   op(pairs[i][j].second(), row, column + 1));
    });
  }

  /// Combines the elements of each row with an associative and commutative `op(x, y)`.
  template <class Op>
  WOOTZ_DEVICE RowValues<Rows> row_reduce(Op op) const {
    RowValues<Rows> result{};
    for_each_block([&](int i, int j) {
      const float both = op(pairs[i][j].first(), pairs[i][j].second());
      result.values[i] = j == 0 ? both : op(result.values[i], both);
    });
#pragma unroll
    for (float& value : result.values) {
      value = op(value, __shfl_xor_sync(~0U, value, 1));
      value = op(value, __shfl_xor_sync(~0U, value, 2));
    }
    return result;
  }

  /// Replaces each element with `op(value, its row's value)`.
  template <class Op>
  WOOTZ_DEVICE void row_apply(const RowValues<Rows>& row, Op op) {
    for_each_block([&](int i, int j) {
      pairs[i][j] = Pair<T>::round(op(pairs[i][j].first(), row.values[i]),
                                   op(pairs[i][j].second(), row.values[i]));
    });
  }

  /// The part that starts at the given constants, multiples of 8.
  template <int PartRows, int PartColumns>
  WOOTZ_DEVICE MMATile<T, PartRows, PartColumns> part(int row, int column) const {
    MMATile<T, PartRows, PartColumns> result;
    result.for_each_block(
        [&](int i, int j) { result.pairs[i][j] = pairs[row / 8 + i][column / 8 + j]; });
    return result;
  }

  template <int PartRows, int PartColumns>
  WOOTZ_DEVICE void set_part(int row, int column, const MMATile<T, PartRows, PartColumns>& part) {
    part.for_each_block(
        [&](int i, int j) { pairs[row / 8 + i][column / 8 + j] = part.pairs[i][j]; });
  }

  /// Keeps the compiler from moving the making or the uses of float32 values across this point.
  WOOTZ_DEVICE void pin() {
    for_each_block([&](int i, int j) {
      ptx::pin_register(pairs[i][j].x);
      ptx::pin_register(pairs[i][j].y);
    });
  }

  /// Rounded accumulators are ready to be the A side of another product.
  template <class U>
  WOOTZ_DEVICE MMATile<U, Rows, Columns> cast() const {
    MMATile<U, Rows, Columns> result;
    for_each_block([&](int i, int j) {
      result.pairs[i][j] = Pair<U>::round(pairs[i][j].first(), pairs[i][j].second());
    });
    return result;
  }

  /// Loads from a 16-bit OperandTile of either order. Rows run along M or N, and columns along K.
  /// `mn` is a multiple of `Rows`, which is a power of two, and `k` is a multiple of 16.
  /// A constant part of `mn` costs less as `mn_step`.
  /// Both sides get the same values, but in the register order that saves `mma` its moves.
  template <Side For, class Operand>
  WOOTZ_DEVICE void load(const Operand& operand, int mn, int k, int mn_step = 0) {
    static_assert(is_same<T, typename Operand::Element> && sizeof(T) == 2 && Columns % 16 == 0);
    static_assert(Rows >= 16 && (Rows & (Rows - 1)) == 0);
    constexpr int down = For == Side::a;
    const int lane = ptx::lane_index();
    mn += 8 * (down ? lane / 8 % 2 : lane / 16) + (Operand::k_major ? lane % 8 : 0);
    const int lane_k = 8 * (down ? lane / 16 : lane / 8 % 2) + (Operand::k_major ? 0 : lane % 8);
    for_each_block([&](int i, int j) {
      if (i % 2 != 0 || j % 2 != 0) return;
      ptx::load_blocks<!Operand::k_major>(
          pairs[i][j].bits, pairs[i + down][j + 1 - down].bits, pairs[i + 1 - down][j + down].bits,
          pairs[i + 1][j + 1].bits, &operand.at(mn, lane_k, mn_step + 8 * i, k + 8 * j));
    });
  }

  /// Fills a whole SharedTile with the part of this tile that starts at the given constants.
  template <class Shared>
  WOOTZ_DEVICE void store(Shared& shared, int row = 0, int column = 0) const {
    static_assert(is_same<T, typename Shared::Element>);
    const int lane = ptx::lane_index();
    MMATile<T, Shared::rows, Shared::columns>::for_each_block([&](int i, int j) {
      const auto pair = [&](int di, int dj) {
        return pairs[row / 8 + i + di][column / 8 + j + dj];
      };
      if constexpr (ptx::is_hopper && sizeof(T) == 2 && Shared::columns % 16 == 0) {
        if (i % 2 != 0 || j % 2 != 0) return;
        ptx::store_blocks(&shared(lane % 16, lane / 16 * 8, 8 * i, 8 * j), pair(0, 0).bits,
                          pair(1, 0).bits, pair(0, 1).bits, pair(1, 1).bits);
      } else {
        reinterpret_cast<Pair<T>&>(shared(lane_row(), lane_column(), 8 * i, 8 * j)) = pair(0, 0);
      }
    });
  }

  /// The same with that part's columns as its rows, for 16-bit types on Hopper.
  template <class Shared>
  WOOTZ_DEVICE void store_transposed(Shared& shared, int row = 0, int column = 0) const {
    static_assert(is_same<T, typename Shared::Element> && sizeof(T) == 2);
    static_assert(Shared::rows % 16 == 0 && Shared::columns % 16 == 0);
    const int lane = ptx::lane_index();
    MMATile<T, Shared::columns, Shared::rows>::for_each_block([&](int i, int j) {
      if (i % 2 != 0 || j % 2 != 0) return;
      const auto bits = [&](int di, int dj) {
        return pairs[row / 8 + i + di][column / 8 + j + dj].bits;
      };
      ptx::store_transposed_blocks(&shared(lane % 16, lane / 16 * 8, 8 * j, 8 * i), bits(0, 0),
                                   bits(0, 1), bits(1, 0), bits(1, 1));
    });
  }
};

/// sums += a @ b^T, on the tensor cores.
template <class T, int M, int N, int K>
WOOTZ_DEVICE void mma(MMATile<float, M, N>& sums, const MMATile<T, M, K>& a,
                      const MMATile<T, N, K>& b) {
  static_assert(M % 16 == 0 && K % 16 == 0);
#pragma unroll
  for (int k = 0; k < K / 8; k += 2) {
    sums.for_each_block([&](int i, int j) {
      if (i % 2 != 0) return;
      Pair<float>& top = sums.pairs[i][j];
      Pair<float>& bottom = sums.pairs[i + 1][j];
      ptx::mma<T>(top.x, top.y, bottom.x, bottom.y,
                  {a.pairs[i][k].bits, a.pairs[i + 1][k].bits, a.pairs[i][k + 1].bits,
                   a.pairs[i + 1][k + 1].bits},
                  {b.pairs[j][k].bits, b.pairs[j][k + 1].bits});
    });
  }
}

}  // namespace wootz::tile
