#pragma once

// What the packed loop hands to the vector micro-kernel.

#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Leads a JumpingLookahead through what one round of packing reads of a row of A.
class RowPath {
 public:
  RowPath(const Tile& tile, Index first_k, Index k) {
    const Index bytes = tile.a.element_bytes();
    if (const Windows* const windows = window_rows(tile)) {
      each_window_span(*windows, tile.conv->first_k + first_k, k,
                       [&](const WindowSpan& span, Index /*done*/) {
                         visit(span.offset * bytes, span.length * bytes);
                       });
      return;
    }
    if (tile.mask.along_k == nullptr) {
      const Index fetches = ceil_div(tile.n, tile_columns) * fetches_per_panel(words_in(k));
      first_k_ = first_k;
      step_bytes_ = Lookahead::step_for(k * bytes, fetches);
      return;
    }
    each_span(tile, first_k, k, [&](const Span& span, Index /*word*/) {
      visit(span.first * bytes, span.length * bytes);
    });
  }

  JumpingLookahead along(const Block& rows) const {
    return {Lookahead::along(rows.at(0, first_k_), step_bytes_), jumps_, jumps_ + count_};
  }

 private:
  /// One for each line, and for each span's end. The many short spans of a window may not all fit.
  static constexpr Index most_jumps = 2 * max_block_words / line_words;

  void visit(Index first, Index bytes) {
    const Index last = first + bytes - 1;
    for (Index next = first; position_ != last && count_ < most_jumps; next += line_bytes) {
      jumps_[count_] = std::min(next, last) - position_;
      position_ += jumps_[count_++];
    }
  }

  Index first_k_ = 0;
  Index step_bytes_ = 0;
  Index count_ = 0;
  Index position_ = 0;
  Index jumps_[most_jumps];
};

/// Feeds the micro-kernel the rows of a tile, for the block of B that starts at `first_k`.
class Feed {
 public:
  using Scope = KernelScope;
  static constexpr Index rows_at_once = tile_rows;

  WOOTZ_INLINE Feed(const Tile& tile, Index first_k, Index k, PackedB b, const Workspace& space)
      : tile_(tile),
        first_k_(first_k),
        k_(k),
        b_(b),
        idle_(Lookahead::idle(space.a)),
        path_(tile, first_k, k),
        direct_(tile,
                k == tile.k && has_plain_columns(tile) && tile.row_stack.matrices == nullptr) {}

  static bool reads_in_place(Index /*row*/) { return false; }

  /// Multiplies the register tile at `row`, and prefetches for the one at `next_row`. Returns
  /// whether it also stored the results.
  WOOTZ_INLINE bool multiply_rows(Index row, const float* packed, Index next_row,
                                  Accumulators accumulators) const {
    const Block& out = tile_.epilogue.out;
    const Index out_row = std::min(row + out_rows_ahead_, tile_.m - 1);
    PanelProduct product{.a = packed,
                         .b = b_,
                         .words = words_in(k_),
                         .accumulators = accumulators,
                         .accumulates = first_k_ > 0,
                         .next_a = tile_.a.column_stride == 1 && next_row < tile_.m
                                       ? path_.along(a_at(next_row))
                                       : JumpingLookahead{idle_},
                         .out = out.column_stride == 1 && first_k_ + k_ == tile_.k
                                    ? Lookahead::along(out_at(out_row), lanes * out.element_bytes())
                                    : idle_,
                         .results = direct_.at(row)};
    multiply(product, std::min<Index>(tile_rows, tile_.m - row), tile_.n);
    return product.results.out.data != nullptr;
  }

 private:
  /// A row of few multiply-adds is done before its own output could arrive.
  WOOTZ_INLINE static Index rows_ahead(Index multiply_adds) {
    constexpr Index latency = 256;  // In those of each row of a register tile.
    Index tiles = 0;
    while (tiles < 4 && (tiles + 1) * multiply_adds <= latency) ++tiles;
    return tiles * tile_rows;
  }

  WOOTZ_INLINE Block a_at(Index row) const {
    return unfolds_a(tile_) ? near_window(tile_, row) : run_at(tile_, row, 1).a(tile_);
  }
  WOOTZ_INLINE Block out_at(Index row) const {
    return scatters(tile_) ? scattered_row(tile_, row) : run_at(tile_, row, 1).epilogue(tile_).out;
  }

  const Tile& tile_;
  Index first_k_;
  Index k_;
  PackedB b_;
  Lookahead idle_;
  RowPath path_;
  DirectTile direct_;
  Index out_rows_ahead_ = rows_ahead(words_in(k_) * ceil_div(tile_.n, lanes));
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
