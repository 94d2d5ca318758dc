#pragma once

#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::tile {

/// How a BlockMMA multiplies float32 tiles. 16-bit tiles always use the tensor cores.
enum class FloatProducts {
  fma,      ///< Plain multiply-adds.
  split,    ///< As accurate as those, from four tensor-core products of TF32 halves.
  tf32,     ///< One product of values rounded to TF32.
  widened,  ///< For 8-bit tiles: as float16, which every card can multiply.
};

/// The product of two OperandTiles, shared out among a grid of warps. Each warp keeps the sums of
/// its own rectangle. It runs on sm_80 and later.
template <class TileA, class TileB, int WarpRows, int WarpColumns,
          FloatProducts Products = FloatProducts::split>
class BlockMMA {
 public:
  using A = TileA;
  using B = TileB;
  using Element = typename TileA::Element;
  using Sums = MMATile<float, TileA::extent / WarpRows, TileB::extent / WarpColumns>;
  using Accumulators = Sums;
  static constexpr int warps = WarpRows * WarpColumns;
  /// Rows from one 16-row strip of `Sums` to the next.
  static constexpr int strip_pitch = 16;
  /// The rows of the warps that must call `multiply` together.
  static constexpr int group_rows = Sums::rows;
  // SharedTile needs a warp's origin and its offsets to share no bit.
  static_assert((Sums::rows & (Sums::rows - 1)) == 0 && (Sums::columns & (Sums::columns - 1)) == 0);
  static_assert(is_same<Element, typename TileB::Element> && TileA::depth == TileB::depth);

  WOOTZ_DEVICE explicit BlockMMA(int warp)
      : row_(warp / WarpColumns * Sums::rows), column_(warp % WarpColumns * Sums::columns) {}

  /// Where this warp's sums start in the block's tile.
  WOOTZ_DEVICE int row() const { return row_; }
  WOOTZ_DEVICE int group_row() const { return row_; }
  WOOTZ_DEVICE int column() const { return column_; }

  /// sums = a @ b, added to the old sums if `add`.
  /// `depth` and `columns` may tell that the tiles hold only zeros from there on.
  WOOTZ_DEVICE void multiply(Sums& sums, const TileA& a, const TileB& b, bool add,
                             int depth = TileA::depth, int columns = TileB::extent) const {
    if (!add) sums.fill(0.0F);
    if constexpr (sizeof(Element) == 2) {
      multiply_around(sums, a, b, [](int /*slice*/) {});
    } else if constexpr (sizeof(Element) == 1) {
      multiply_bytes(sums, a, b);
    } else if constexpr (Products == FloatProducts::tf32) {
      multiply_tf32(sums, a, b);
    } else if constexpr (Products == FloatProducts::fma) {
      multiply_floats<8>(sums, a, b, depth);
    } else if (!multiply_split(sums, a, b, depth, columns - column_)) {
      multiply_floats<1>(sums, a, b, depth);
    }
  }

  /// Adds a product of 16-bit tiles, and calls `work(i)` in the shadow of its i-th slice of 16
  /// along K.
  template <class Work>
  WOOTZ_DEVICE void multiply_around(Sums& sums, const TileA& a, const TileB& b, Work work) const {
#pragma unroll
    for (int k = 0; k < TileA::depth; k += 16) {
      MMATile<Element, Sums::rows, 16> a_slice;
      MMATile<Element, Sums::columns, 16> b_slice;
      a_slice.template load<Side::a>(a, row_, k);
      b_slice.template load<Side::b>(b, column_, k);
      work(k / 16);
      mma(sums, a_slice, b_slice);
    }
  }

  /// What `multiply_columns` takes for a tile of B.
  WOOTZ_DEVICE const TileB& columns_of(const TileB& b) const { return b; }

  /// As `multiply`, for 16-bit rows in registers, and `Width` of this warp's columns of `b` from
  /// `column` and `k` on. They go to the columns of `sums` from `first` on. All three are
  /// constants.
  template <int Width, int Columns, int Depth>
  WOOTZ_DEVICE void multiply_columns(MMATile<float, Sums::rows, Columns>& sums, int first,
                                     const MMATile<Element, Sums::rows, Depth>& a, const TileB& b,
                                     int column, int k, bool add) const {
    auto part = sums.template part<Sums::rows, Width>(0, first);
    if (!add) part.fill(0.0F);
#pragma unroll
    for (int step = 0; step < Depth; step += 16) {
      MMATile<Element, Width, 16> b_slice;
      b_slice.template load<Side::b>(b, column_ + column, k + step);
      mma(part, a.template part<Sums::rows, 16>(0, step), b_slice);
    }
    sums.set_part(0, first, part);
  }

  /// Nothing is ever in flight. These let one K step serve both this and WarpgroupMMA.
  template <class Tile>
  WOOTZ_DEVICE void reserve(Tile& /*sums*/) const {}
  template <int Pending, class Tile>
  WOOTZ_DEVICE void wait(Tile& /*sums*/) const {}

 private:
  /// Eight values along K for each of `Extent` rows or columns, as the TF32 instruction takes them.
  template <int Extent>
  struct Slice {
    float values[Extent / 8][2];

    template <class Tile>
    WOOTZ_DEVICE static Slice load(const Tile& tile, int mn, int k, int mn_step = 0) {
      Slice slice;
      slice.for_each([&](int i, int half) {
        slice.values[i][half] =
            tile.at(mn + lane_row(), ptx::lane_index() % 4, mn_step + 8 * i, k + 4 * half);
      });
      return slice;
    }

    template <class Op>
    WOOTZ_DEVICE Slice map(Op op) const {
      Slice slice;
      for_each([&](int i, int half) { slice.values[i][half] = op(values[i][half]); });
      return slice;
    }

    template <class Visit>
    WOOTZ_DEVICE static void for_each(Visit visit) {
#pragma unroll
      for (int index = 0; index < Extent / 4; ++index) visit(index / 2, index % 2);
    }

    WOOTZ_DEVICE uint32 bits(int i, int half) const { return __float_as_uint(values[i][half]); }
  };
  /// Warps of one strip stop at the last columns. Others take all at once, and stop at the end of
  /// K.
  static constexpr int split_width = Sums::rows == 16 && Sums::columns >= 64 ? 16 : Sums::columns;
  using SliceA = Slice<Sums::rows>;
  using SliceB = Slice<Sums::columns>;

  template <int Columns>
  WOOTZ_DEVICE static void add_product(MMATile<float, Sums::rows, Columns>& sums, const SliceA& a,
                                       const Slice<Columns>& b) {
    sums.for_each_block([&](int i, int j) {
      if (i % 2 != 0) return;
      Pair<float>& top = sums.pairs[i][j];
      Pair<float>& bottom = sums.pairs[i + 1][j];
      ptx::mma<float>(top.x, top.y, bottom.x, bottom.y,
                      {a.bits(i, 0), a.bits(i + 1, 0), a.bits(i, 1), a.bits(i + 1, 1)},
                      {b.bits(j, 0), b.bits(j, 1)});
    });
  }

  template <class Codes>
  WOOTZ_DEVICE static Codes widen(Codes slice, bool second) {
    constexpr bool converts = ptx::has_float8 && Products != FloatProducts::widened;
    slice.for_each_block([&](int i, int j) {
      uint32& bits = slice.pairs[i][j].bits;
      if constexpr (converts) bits = ptx::convert_e4m3_pair(bits, second);
      if constexpr (!converts) bits = ptx::widen_e4m3_pair(bits, second);
    });
    return slice;
  }

  /// Two neighbours along K lie in registers as one 16-bit element would. Their order is free,
  /// since it is the same on both sides.
  WOOTZ_DEVICE void multiply_bytes(Sums& sums, const TileA& a, const TileB& b) const {
    static_assert(TileA::k_major && TileB::k_major);
    constexpr int depth = TileA::depth / 2;
    const auto& a_pairs =
        reinterpret_cast<const OperandTile<float16, TileA::extent, Major::k, depth>&>(a);
    const auto& b_pairs =
        reinterpret_cast<const OperandTile<float16, TileB::extent, Major::k, depth>&>(b);
    constexpr int unrolled = Products == FloatProducts::widened ? 1 : 2;
#pragma unroll unrolled
    for (int k = 0; k < depth; k += 16) {
      MMATile<float16, Sums::rows, 16> a_slice;
      a_slice.template load<Side::a>(a_pairs, row_, k);
#pragma unroll
      for (int first = 0; first < Sums::columns; first += 16) {
        MMATile<float16, 16, 16> b_slice;
        b_slice.template load<Side::b>(b_pairs, column_, k, first);
        auto part = sums.template part<Sums::rows, 16>(0, first);
        if constexpr (Products == FloatProducts::widened || !ptx::has_float8_mma) {
          mma(part, widen(a_slice, false), widen(b_slice, false));
          mma(part, widen(a_slice, true), widen(b_slice, true));
        } else {
          mma(part, reinterpret_cast<const MMATile<Element, Sums::rows, 16>&>(a_slice),
              reinterpret_cast<const MMATile<Element, 16, 16>&>(b_slice));
        }
        sums.set_part(0, first, part);
      }
    }
  }

  WOOTZ_DEVICE void multiply_tf32(Sums& sums, const TileA& a, const TileB& b) const {
    const auto round = [](float x) { return ptx::round_to_tf32(x); };
#pragma unroll
    for (int k = 0; k < TileA::depth; k += 8) {
      add_product(sums, SliceA::load(a, row_, k).map(round),
                  SliceB::load(b, column_, k).map(round));
    }
  }

  /// Returns false, with `sums` unchanged, if it met an infinity, a NaN or an overflow.
  WOOTZ_DEVICE bool multiply_split(Sums& sums, const TileA& a, const TileB& b, int depth,
                                   int columns) const {
    const auto high = [](float x) {
      return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffU);
    };
    const auto low = [=](float x) { return x - high(x); };
    // Scaled up, the low halves of tiny values keep all their bits.
    const auto scaled_low = [=](float x) { return low(x) * 0x1p11F; };
    constexpr int slices = TileA::depth / 8;
    SliceA x[slices];
#pragma unroll
    for (int k = 0; k < slices; ++k) x[k] = SliceA::load(a, row_, 8 * k);
    Sums products;
    products.fill(0.0F);
    float zero_if_finite = 0.0F;
#pragma unroll
    for (int first = 0; first < Sums::columns; first += split_width) {
      if (first > 0 && first >= columns) break;
      // Tensor cores truncate as they add, so they start from zero and keep small terms apart.
      MMATile<float, Sums::rows, split_width> large = {};
      MMATile<float, Sums::rows, split_width> small = {};
#pragma unroll
      for (int k = 0; k < slices; ++k) {
        if (k > 0 && split_width == Sums::columns && 8 * k >= depth) break;
        const auto y = Slice<split_width>::load(b, column_, 8 * k, first);
        add_product(small, x[k].map(low), y.map(scaled_low));
        add_product(small, x[k].map(high), y.map(scaled_low));
        add_product(large, x[k].map(high), y.map(high));
        add_product(small, x[k].map(scaled_low), y.map(high));
      }
      large.for_each_block([&](int i, int j) {
        Pair<float>& pair = products.pairs[i][first / 8 + j];
        pair = {fmaf(small.pairs[i][j].x, 0x1p-11F, large.pairs[i][j].x),
                fmaf(small.pairs[i][j].y, 0x1p-11F, large.pairs[i][j].y)};
        zero_if_finite = fmaf(pair.x + pair.y, 0.0F, zero_if_finite);
      });
    }
    if (__any_sync(~0U, zero_if_finite != 0.0F)) return false;
    Sums::for_each_block([&](int i, int j) {
      sums.pairs[i][j].x += products.pairs[i][j].x;
      sums.pairs[i][j].y += products.pairs[i][j].y;
    });
    return true;
  }

  template <class Tile>
  WOOTZ_DEVICE static Vector<float> four_along_k(const Tile& tile, int mn, int mn_step, int k) {
    if constexpr (Tile::k_major) {
      return Vector<float>::load(&tile.at(mn, 0, mn_step, k));
    } else {
      return {{tile.at(mn, 0, mn_step, k), tile.at(mn, 0, mn_step, k + 1),
               tile.at(mn, 0, mn_step, k + 2), tile.at(mn, 0, mn_step, k + 3)}};
    }
  }

  template <int Unroll>
  WOOTZ_DEVICE void multiply_floats(Sums& sums, const TileA& a, const TileB& b, int depth) const {
#pragma unroll Unroll
    for (int k = 0; k < TileA::depth; k += 4) {
      if (k > 0 && k % 8 == 0 && k >= depth) break;
      Sums::for_each_block([&](int i, int j) {
        const auto a_row = four_along_k(a, row_ + lane_row(), 8 * i, k);
        const auto b_left = four_along_k(b, column_ + lane_column(), 8 * j, k);
        const auto b_right = four_along_k(b, column_ + lane_column(), 8 * j + 1, k);
        Pair<float>& pair = sums.pairs[i][j];
#pragma unroll
        for (int step = 0; step < 4; ++step) {
          pair.x = fmaf(a_row.values[step], b_left.values[step], pair.x);
          pair.y = fmaf(a_row.values[step], b_right.values[step], pair.y);
        }
      });
    }
  }

  int row_;
  int column_;
};

}  // namespace wootz::tile
