#pragma once

// What the packed loop hands to the AMX micro-kernel. That is fast enough to feel every other pass
// over its operands and results, so it skips those that it can.

#include "cpu/isa/amx_kernel.h"
#include "cpu/isa/next_rows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

// Rows skip the packer or the epilogue a register tile at a time, so neither may wait for more.
static_assert(tiled_strip_rows == tile_rows);

/// Feeds the micro-kernel the rows of a tile, for the block of B that starts at `first_k`.
class Feed {
 public:
  using Scope = KernelScope;
  static constexpr Index rows_at_once = tile_rows;

  Feed(const Tile& tile, Index first_k, Index k, PackedB b, const Workspace& space)
      : tile_(tile),
        first_k_(first_k),
        k_(k),
        b_(b),
        space_(space),
        biased_(tile, is_last_block() && has_plain_columns(tile_) &&
                          tile.row_stack.matrices == nullptr && tile.epilogue.c.data != nullptr) {
    if (windows_ == nullptr) return;
    each_window_span(
        *windows_, tile.conv->first_k + first_k, k, [&](const WindowSpan& span, Index done) {
          for (Index i = 0; i < span.length; i += step_elements)
            window_offsets_[(done + i) / step_elements] = (span.offset + i) / word_depth;
        });
  }

  /// Whether the register tile at `row` reads A where it lies.
  bool reads_in_place(Index row) const { return a_in_place(row).data != nullptr; }

  /// Multiplies the register tile at `row`, whose A is at `packed` unless it is read in place, and
  /// prefetches for the one at `next_row`. Returns whether it also stored the results.
  bool multiply_rows(Index row, const float* packed, Index next_row,
                     Accumulators accumulators) const {
    const Index rows = rows_at(row);
    const Run run = run_at(tile_, row, rows);
    const Epilogue epilogue = run.epilogue(tile_);
    const float* const bias = biased_.at(row).bias;
    const bool stores = is_last_block() && run.rows == rows && only_rounds(epilogue) &&
                        (epilogue.c.data == nullptr || bias != nullptr);
    PrefetchList list;
    if (next_row < tile_.m)
      list_memory_of_rows(tile_, next_row, rows_at(next_row), first_k_, k_, space_, list);
    AmxProduct product{.a = packed,
                       .a_stride = packed_a_stride,
                       .a_offsets = even_steps.offsets,
                       .b = b_,
                       .steps = steps_,
                       .accumulators = accumulators,
                       .accumulates = first_k_ > 0,
                       .out = stores ? static_cast<BFloat16*>(epilogue.out.data) : nullptr,
                       .out_stride = epilogue.out.row_stride,
                       .bias = bias,
                       .ahead = list.over(steps_ * ceil_div(tile_.n, tile_columns))};
    if (const Block a = a_in_place(row); a.data != nullptr) {
      product.a = static_cast<const float*>(a.data);
      product.a_stride = a.row_stride / word_depth;
      if (windows_ != nullptr) product.a_offsets = window_offsets_;
    }
    multiply(product, rows, tile_.n);
    return stores;
  }

 private:
  static constexpr Index step_elements = step_words * word_depth;
  static constexpr Index most_steps = max_amx_block_words / step_words;

  /// Null unless the rows of A are windows whose every step is a cache line of the image.
  static const Windows* windows_of_whole_steps(const Tile& tile) {
    const Windows* const windows = window_rows(tile);
    const auto is_aligned = [](const ConvAxis& axis) {
      return axis.input_stride % step_elements == 0;
    };
    return windows != nullptr && windows->channel_stride == 1 &&
                   windows->channels % step_elements == 0 && is_aligned(windows->axes[0]) &&
                   is_aligned(windows->axes[1]) && is_aligned(windows->axes[2])
               ? windows
               : nullptr;
  }

  /// The starts of windows that lie in one row of the output and meet no padding, or null data.
  Block even_windows(Index row, Index rows) const {
    const Pixel pixel(*windows_, tile_.conv->first_row + row);
    const auto& [z, y, x] = windows_->axes;
    if (rows > pixel.left_in_row() || !holds_window(z, pixel.start(0)) ||
        !holds_window(y, pixel.start(1)) || pixel.start(2) < 0 ||
        !holds_window(x, pixel.start(2) + (rows - 1) * x.stride)) {
      return {};
    }
    return {tile_.a.moved(pixel.nearest_input()).data, tile_.a.dtype, x.stride * x.input_stride, 1};
  }

  /// Null data unless the register tile's A is whole, aligned squares.
  Block a_in_place(Index row) const {
    const Index rows = rows_at(row);
    if (rows % lanes != 0 || k_ % step_elements != 0) return {};
    const Block a =
        windows_ != nullptr ? even_windows(row, rows) : even_rows(tile_, row, rows, first_k_);
    const Index stride = a.row_stride * a.element_bytes();
    // Such rows evict each other from L1, which is worth a copy if many panels read them.
    const bool collides = stride % 2048 == 0 && tile_.n > 4 * tile_columns;
    const bool is_aligned = a.column_stride == 1 && stride % line_bytes == 0 &&
                            reinterpret_cast<std::uintptr_t>(a.data) % line_bytes == 0;
    return is_aligned && !collides ? a : Block{};
  }

  Index rows_at(Index row) const { return std::min<Index>(tile_rows, tile_.m - row); }
  bool is_last_block() const { return first_k_ + k_ == tile_.k; }

  /// But for `c`.
  bool only_rounds(const Epilogue& epilogue) const {
    return has_plain_columns(tile_) && epilogue.out.dtype == DType::bfloat16 &&
           epilogue.out.column_stride == 1 && epilogue.alpha == 1.0F &&
           epilogue.activation == Activation::none;
  }

  const Tile& tile_;
  Index first_k_;
  Index k_;
  PackedB b_;
  const Workspace& space_;
  DirectTile biased_;
  const Windows* windows_ = windows_of_whole_steps(tile_);
  Index steps_ = ceil_div(k_, step_elements);
  Index window_offsets_[most_steps];
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
