#pragma once

#include "wootz/kernels/loops/parts.cuh"
#include "wootz/kernels/masked/masked_scheduler.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

/// A K block of an operand, of which only some cells are needed.
struct LiveBlock {
  int k;
  uint32 cells;

  /// A loader may as well load the whole block.
  WOOTZ_DEVICE operator int() const { return k; }
};

/// The K step of a block-masked product. A warp's rows lie in one cell. It holds them in registers,
/// and multiplies them by just the needed cells of B. If an operand's cells have factors, each
/// cell's product is made apart, and then added with its factor in float32. Scaling the operand
/// instead could overflow float16.
///
/// With `WholeRows`, only A has a mask, so a warp multiplies all its columns or none.
template <class MMA, class Cell, bool ScalesA, bool ScalesB, bool WholeRows>
class MaskedStep : public StepDefaults {
  static constexpr bool scales = ScalesA || ScalesB;

 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;
  /// Its warps do not keep together, and loads set the pace.
  static constexpr bool releases_early = true;

  WOOTZ_DEVICE static LiveBlock a_block(LiveStep step) { return {step.k, step.word & 0xffff}; }
  WOOTZ_DEVICE static LiveBlock b_block(LiveStep step) { return {step.k, step.word >> 16}; }

  WOOTZ_DEVICE MaskedStep(const MMA& mma, const MaskedTile<Cell>& tile) : mma_(mma), tile_(tile) {
    const int layer = ptx::lane_index() / parts % Cell::layers;
    const int column = column_cell() + ptx::lane_index() % parts;
    if constexpr (ScalesA) a_factors_ = tile.a_factors() + layer * Cell::rows + row_cell();
    if constexpr (ScalesB) b_factors_ = tile.b_factors() + layer * Cell::columns + column;
    if constexpr (scales) find_next();
    accumulators_.fill(0.0F);
    accumulators_.pin();
  }

  WOOTZ_DEVICE void prepare() {
    if constexpr (!scales) find_next();
    live_ = next_live_;
    if constexpr (scales) {
      // Factors are fetched a step ahead.
      factors_ = next_a_factor_ * next_b_factor_;
      if constexpr (group_cells > 1) {
        const int index = ptx::lane_index() % (Cell::layers * parts);
        if ((live_ >> index & live_ >> 16 >> index / parts & 1) == 0) factors_ = 0.0F;
      }
      find_next();
    } else {
      mma_.template wait<0>(accumulators_);
    }
  }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply(const TileA& a, const TileB& b, int /*step*/, int /*depth*/,
                             int /*columns*/) {
    if constexpr (parts == 1 && group_cells == 1 && Cell::layers == 1) {
      if ((live_ & 1) != 0) multiply_only_cell(a, b);
    } else {
      Rows rows[Cell::layers];
#pragma unroll
      for (int layer = 0; layer < Cell::layers; ++layer) {
        rows[layer].template load<tile::Side::a>(a, mma_.row(), layer * Cell::depth);
        if constexpr (!scales && group_cells > 1) keep_if(live_ >> 16 >> layer & 1, rows[layer]);
      }
      if constexpr (scales) {
        add_scaled(rows, mma_.columns_of(b));
      } else {
        add(rows, mma_.columns_of(b));
      }
    }
  }

  WOOTZ_DEVICE Accumulators& finish() {
    if constexpr (!scales) mma_.template wait<0>(accumulators_);
    if (!tile_.masks_result()) return accumulators_;
    const float* factors = tile_.out_factors() + row_cell() * Cell::columns + column_cell();
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      const float factor = factors[part];
      Part::for_each_block([&](int i, int j) {
        tile::Pair<float>& pair = accumulators_.pairs[i][part * width / 8 + j];
        pair = factor != 0.0F ? tile::Pair<float>{factor * pair.x, factor * pair.y}
                              : tile::Pair<float>{};
      });
    }
    return accumulators_;
  }

 private:
  /// A part is what a warp has of one cell of the result.
  static constexpr int parts = WholeRows ? 1 : ceil_div(Accumulators::columns, Cell::size);
  static constexpr int width = Accumulators::columns / parts;
  /// The rows of cells that the warps of one instruction span.
  static constexpr int group_cells = ceil_div(MMA::group_rows, Cell::size);
  using Part = tile::MMATile<float, Accumulators::rows, width>;
  using Rows = tile::MMATile<typename MMA::Element, Accumulators::rows, Cell::depth>;
  static_assert(Accumulators::rows <= Cell::size && MMA::group_rows <= 64);

  WOOTZ_DEVICE int row_cell() const { return mma_.row() / Cell::size; }
  WOOTZ_DEVICE int column_cell() const { return mma_.column() / Cell::size; }

  /// The pins keep the compiler from clearing rows later, in registers that a product still reads.
  WOOTZ_DEVICE static void keep_if(bool is_kept, Rows& rows) {
    if (!is_kept) rows = {};
    Rows::for_each_block([&](int i, int j) { ptx::pin_register(rows.pairs[i][j].bits); });
  }

  /// From what a step needs, a bit for each part of each layer that this warp's group multiplies,
  /// and from bit 16 one for each layer in which its own rows count.
  WOOTZ_DEVICE uint32 digest(uint32 needs) const {
    uint32 live = 0;
#pragma unroll
    for (int layer = 0; layer < Cell::layers; ++layer) {
      const uint32 rows = needs >> layer * Cell::rows;
      uint32 columns = 0;
#pragma unroll
      for (int cell = 0; cell < group_cells; ++cell) {
        const int row = mma_.group_row() / Cell::size + cell;
        if ((rows >> row & 1) != 0) columns |= tile_.kept_columns(row);
      }
      columns &= needs >> 16 >> layer * Cell::columns;
      live |= (columns >> column_cell() & ((1U << parts) - 1)) << layer * parts;
      live |= (rows >> row_cell() & 1) << 16 << layer;
    }
    return live;
  }

  WOOTZ_DEVICE void find_next() {
    const LiveStep step = steps_.next(
        tile_.k_steps, [&](int k) { return tile_.needs(k); },
        [&](uint32 needs) { return digest(needs); });
    next_live_ = step.word;
    if constexpr (ScalesA) next_a_factor_ = a_factors_[step.k * (Cell::layers * Cell::rows)];
    if constexpr (ScalesB) next_b_factor_ = b_factors_[step.k * (Cell::layers * Cell::columns)];
  }

  template <class Products>
  WOOTZ_DEVICE void add_part(int part, float factor, const Products& products, int first) {
    Part::for_each_block([&](int i, int j) {
      tile::Pair<float>& pair = accumulators_.pairs[i][part * width / 8 + j];
      const tile::Pair<float>& term = products.pairs[i][first / 8 + j];
      pair = {fmaf(factor, term.x, pair.x), fmaf(factor, term.y, pair.y)};
    });
  }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply_only_cell(const TileA& a, const TileB& b) {
    if constexpr (scales) {
      Part product;
      mma_.multiply(product, a, b, false);
      mma_.template wait<0>(product);
      add_part(0, factors_, product, 0);
    } else {
      mma_.multiply(accumulators_, a, b, true);
    }
  }

  // Every product has one shape: ptxas serialises wgmmas of several shapes on the same
  // accumulators.
  template <class Columns>
  WOOTZ_DEVICE void add(const Rows (&rows)[Cell::layers], const Columns& b) {
#pragma unroll
    for (int index = 0; index < Cell::layers * parts; ++index) {
      if ((live_ >> index & 1) == 0) continue;
      const int layer = index / parts;
      const int first = index % parts * width;
      mma_.template multiply_columns<width>(accumulators_, first, rows[layer], b, first,
                                            layer * Cell::depth, true);
    }
  }

  template <class Columns>
  WOOTZ_DEVICE void add_scaled(const Rows (&rows)[Cell::layers], const Columns& b) {
    // Where products run on, as many parts share a wait as the registers allow.
    constexpr int span = MMA::group_rows == Accumulators::rows ? 1
                         : Accumulators::columns > 128         ? 128 / width
                                                               : parts;
    // Small cells take longer to branch around than to multiply. A factor of zero drops them.
    constexpr bool joins = group_cells > 1;
    constexpr int joined = joins ? span : 1;
#pragma unroll
    for (int index = 0; index < Cell::layers * parts; index += span) {
      const int layer = index / parts;
      const int first = index % parts;
      const uint32 wanted = live_ >> index & ((1U << span) - 1);
      if (wanted == 0) continue;
      tile::MMATile<float, Accumulators::rows, span * width> products;
      float factors[span];
#pragma unroll
      for (int part = 0; part < span; part += joined) {
        if (!joins && (wanted >> part & 1) == 0) continue;
        mma_.template multiply_columns<joined * width>(products, part * width, rows[layer], b,
                                                       (first + part) * width, layer * Cell::depth,
                                                       false);
      }
#pragma unroll
      for (int part = 0; part < span; ++part)
        factors[part] = __shfl_sync(~0U, factors_, index + part);
      mma_.template wait<0>(products);
#pragma unroll
      for (int part = 0; part < span; ++part) {
        if (joins ? factors[part] != 0.0F : (wanted >> part & 1) != 0)
          add_part(first + part, factors[part], products, part * width);
      }
    }
  }

  MMA mma_;
  const MaskedTile<Cell>& tile_;
  LiveSteps steps_;
  Accumulators accumulators_;
  uint32 live_;
  uint32 next_live_;
  // Each lane has the factors of the part that has its bit in `live_`.
  const float* a_factors_;
  const float* b_factors_;
  float factors_;
  float next_a_factor_ = 1.0F;
  float next_b_factor_ = 1.0F;
};

}  // namespace wootz::kernels
