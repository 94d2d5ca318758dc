#pragma once

// What the packed loop hands to the AMX micro-kernel. That is fast enough to feel every other pass
// over its operands and results, so it skips those that it can.

#include "cpu/isa/amx_kernel.h"
#include "cpu/isa/tile_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

// Rows skip the packer or the epilogue a register tile at a time, so neither may wait for more.
static_assert(tiled_strip_rows == tile_rows);

/// Feeds the micro-kernel the rows of a tile, for the block of B that starts at `first_k`.
class Feed {
 public:
  Feed(const Tile& tile, Index first_k, Index k, PackedB b, const Workspace& space)
      : tile_(tile), first_k_(first_k), k_(k), b_(b), space_(space) {}

  /// Whether the register tile at `row` reads A where it lies. That takes whole, aligned squares.
  bool reads_in_place(Index row) const {
    if (unfolds_a(tile_) || tile_.mask.along_k != nullptr) return false;
    const Index rows = rows_at(row);
    const Run run = run_at(tile_, row, rows);
    const Block a = run.a(tile_).at(0, first_k_);
    const Index stride = a.row_stride * a.element_bytes();
    // Such rows evict each other from L1, which is worth a copy if many panels read them.
    const bool collides = stride % 2048 == 0 && tile_.n > 4 * tile_columns;
    return run.rows == rows && rows % lanes == 0 && k_ % (step_words * word_depth) == 0 &&
           a.column_stride == 1 && stride % line_bytes == 0 &&
           reinterpret_cast<std::uintptr_t>(a.data) % line_bytes == 0 && !collides;
  }

  /// Multiplies the register tile at `row`, whose A is at `packed` unless it is read in place, and
  /// prefetches for the one at `next_row`. Returns whether it also stored the results.
  bool multiply_rows(Index row, const float* packed, Index next_row,
                     Accumulators accumulators) const {
    const Index rows = rows_at(row);
    const Index steps = ceil_div(words_in(k_), step_words);
    const Run run = run_at(tile_, row, rows);
    const Epilogue epilogue = run.epilogue(tile_);
    const bool stores = is_last_block() && run.rows == rows && only_rounds(epilogue);
    PrefetchList list;
    if (next_row < tile_.m) list_memory_of(next_row, list);
    AmxProduct product{.a = packed,
                       .a_stride = packed_a_stride,
                       .b = b_,
                       .steps = steps,
                       .accumulators = accumulators,
                       .accumulates = first_k_ > 0,
                       .out = stores ? static_cast<BFloat16*>(epilogue.out.data) : nullptr,
                       .out_stride = epilogue.out.row_stride,
                       .ahead = list.over(steps * ceil_div(tile_.n, tile_columns))};
    if (reads_in_place(row)) {
      product.a = static_cast<const float*>(run.a(tile_).at(0, first_k_).data);
      product.a_stride = tile_.a.row_stride / word_depth;
    }
    multiply(product, rows, tile_.n);
    return stores;
  }

 private:
  Index rows_at(Index row) const { return std::min<Index>(tile_rows, tile_.m - row); }
  bool is_last_block() const { return first_k_ + k_ == tile_.k; }
  bool has_plain_columns() const {
    return tile_.column_stack.matrices == nullptr && !scatters(tile_);
  }

  bool only_rounds(const Epilogue& epilogue) const {
    return has_plain_columns() && epilogue.out.dtype == DType::bfloat16 &&
           epilogue.out.column_stride == 1 && epilogue.c.data == nullptr &&
           epilogue.alpha == 1.0F && epilogue.activation == Activation::none;
  }

  void list_memory_of(Index row, PrefetchList& list) const {
    const Index rows = rows_at(row);
    // Windows move along the rows of an image, which the hardware predicts.
    if (!unfolds_a(tile_)) {
      each_piece_of_a(tile_, row, rows, first_k_, k_,
                      [&](const Block& a, Index count, const Span& span, Index, Index) {
                        list.add(a, count, span.length);
                      });
    }
    if (k_ < tile_.k) {
      const Accumulators accumulators = space_.accumulators.at(row, 0);
      list.add({accumulators.data, DType::float32, accumulators.stride, 1}, rows, tile_.n);
    }
    if (!is_last_block() || !has_plain_columns()) return;
    each_run(tile_, row, rows, [&](const Run& run, Index /*done*/) {
      list.add(run.epilogue(tile_).out, run.rows, tile_.n);
    });
  }

  const Tile& tile_;
  Index first_k_;
  Index k_;
  PackedB b_;
  const Workspace& space_;
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
