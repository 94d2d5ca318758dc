#pragma once

// What the packed loop hands to AMX in place of float32 words. The words stay where they were
// packed, so that the vector micro-kernel can take the parts whose values do not suit AMX.

#include "cpu/isa/float_pieces.h"
#include "cpu/isa/next_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Feeds AMX the rows of a tile, for the block of B that starts at `first_k`.
class PieceFeed {
 public:
  using Scope = TileRegisters;
  static constexpr Index rows_at_once = 2 * Index{lanes};
  // Rows skip the packer, or are packed late, a register tile at a time.
  static_assert(strip_rows < 2 * rows_at_once);

  PieceFeed(const Tile& tile, Index first_k, Index k, PackedB b, const Workspace& space)
      : tile_(tile), first_k_(first_k), k_(k), b_(b), space_(space) {
    for (Index column = 0; column < tile.n; column += tile_columns) split_panel(column);
  }

  bool reads_in_place(Index row) const { return a_in_place(row).data != nullptr; }

  /// As in Feed. The results always go to the accumulators.
  bool multiply_rows(Index row, const float* packed, Index next_row,
                     Accumulators accumulators) const {
    const Index rows = rows_at(row);
    const Block in_place = a_in_place(row);
    bool is_packed = in_place.data == nullptr;
    const SplitValues of_a =
        is_packed ? split_rows(packed, packed_a_stride, rows)
                  : split_rows(static_cast<const float*>(in_place.data), in_place.row_stride, rows);
    PrefetchList list;
    if (next_row < tile_.m)
      list_memory_of_rows(tile_, next_row, rows_at(next_row), first_k_, k_, space_, list);
    PrefetchList::Cursor ahead = list.over(fetches_per_step * steps_ * panels_);
    for (Index column = 0; column < tile_.n; column += tile_columns) {
      const Accumulators sums = accumulators.at(0, column);
      const SplitValues of_b = values_of_panel(column);
      if (of_a.multiply_safely(of_b)) {
        multiply_pieces({pieces_of_a(), of_a.has_low_pieces},
                        {pieces_of_panel(column), of_b.has_low_pieces}, rows, columns_at(column),
                        sums, ahead);
        continue;
      }
      if (!is_packed) pack_a(tile_, row, rows, first_k_, k_, space_.a);
      is_packed = true;
      multiply_words(packed, rows, column, sums);
    }
    return false;
  }

 private:
  Index rows_at(Index row) const { return std::min(rows_at_once, tile_.m - row); }
  Index columns_at(Index column) const { return std::min<Index>(tile_columns, tile_.n - column); }

  // Behind packed B come the pieces of A, those of each panel, and what is known of its values.
  PieceStep* pieces_of_a() const {
    return reinterpret_cast<PieceStep*>(b_.data + panels_ * b_.panel_stride);
  }
  PieceStep* pieces_of_panel(Index column) const {
    return pieces_of_a() + (1 + column / tile_columns) * steps_;
  }
  SplitValues& values_of_panel(Index column) const {
    return reinterpret_cast<SplitValues*>(
        pieces_of_panel(panels_ * tile_columns))[column / tile_columns];
  }

  /// Null data unless the rows are float32 words in one matrix.
  Block a_in_place(Index row) const {
    const bool has_words =
        tile_.coded_a == nullptr && tile_.a.dtype == DType::float32 && tile_.a.column_stride == 1;
    return has_words ? even_rows(tile_, row, rows_at(row), first_k_) : Block{};
  }

  /// Rows that are missing from a square keep old pieces, and their sums are never read.
  [[gnu::noinline]] SplitValues split_rows(const float* a, Index stride, Index rows) const {
    Splitter splitter;
    const Index k = k_;
    PieceStep* const steps = pieces_of_a();
    for (Index row = 0; row < rows; ++row, a += stride) {
      PieceStep* step = steps;
      Index first = 0;
      for (; first + piece_step <= k; first += piece_step, ++step)
        splitter.split(load(a + first), load(a + first + lanes), *step, row / lanes, row % lanes);
      if (first == k) continue;
      const auto part = [&](Index at) {
        return at < k ? load_few(a + at, std::min<Index>(k - at, lanes)) : Floats{};
      };
      splitter.split(part(first), part(first + lanes), *step, row / lanes, row % lanes);
    }
    return splitter.values();
  }

  [[gnu::noinline]] void split_panel(Index column) const {
    Splitter splitter;
    const Index k = k_;
    const Index columns = columns_at(column);
    PieceStep* step = pieces_of_panel(column);
    const float* const words = b_.at(0, column);
    for (Index first = 0; first < k; first += piece_step, ++step) {
      for (Index half = 0; half * lanes < columns; ++half) {
        const std::uint16_t mask = first_lanes(columns - half * lanes);
        const auto line = [&](Index word) {
          return _mm512_maskz_loadu_ps(word < k ? mask : 0,
                                       words + word * tile_columns + half * lanes);
        };
        for (Index i = 0; i < lanes; ++i)
          splitter.split(line(first + i), line(first + i + lanes), *step, half, i);
      }
    }
    values_of_panel(column) = splitter.values();
  }

  /// AMX starts from zero, since it would flush accumulators that are subnormal.
  WOOTZ_INLINE void multiply_pieces(Pieces a, Pieces b, Index rows, Index columns,
                                    Accumulators sums, PrefetchList::Cursor& ahead) const {
    alignas(line_bytes) float block[rows_at_once][tile_columns];
    const bool is_wide = columns > lanes;
    const auto multiply = rows > lanes ? (is_wide ? PieceTile<true, true>::multiply
                                                  : PieceTile<true, false>::multiply)
                          : is_wide    ? PieceTile<false, true>::multiply
                                       : PieceTile<false, false>::multiply;
    multiply(a, b, steps_, block[0], ahead);
    const bool accumulates = first_k_ > 0;
    for (Index row = 0; row < rows; ++row, sums = sums.at(1, 0)) {
      const auto add = [&](Index at) {
        const Floats terms = load(block[row] + at);
        store(sums.data + at, accumulates ? terms + load(sums.data + at) : terms);
      };
      add(0);
      if (is_wide) add(lanes);
    }
  }

  void multiply_words(const float* packed, Index rows, Index column, Accumulators sums) const {
    for (Index row = 0; row < rows; row += tile_rows) {
      PanelProduct product{.a = packed + row * packed_a_stride,
                           .b = {b_.at(0, column), b_.panel_stride},
                           .words = k_,
                           .accumulators = sums.at(row, 0),
                           .accumulates = first_k_ > 0,
                           .next_a = {Lookahead::idle(packed)},
                           .out = Lookahead::idle(packed)};
      multiply(product, std::min<Index>(tile_rows, rows - row), columns_at(column));
    }
  }

  const Tile& tile_;
  Index first_k_;
  Index k_;
  PackedB b_;
  const Workspace& space_;
  Index steps_ = ceil_div(k_, piece_step);
  Index panels_ = ceil_div(tile_.n, tile_columns);
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
