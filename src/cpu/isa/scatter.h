#pragma once

// The epilogue of a convolution whose rows or columns are each several axes of the output.

#include "cpu/conv_kernels.h"
#include "cpu/isa/epilogue.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

WOOTZ_INLINE bool scatters(const Tile& tile) {
  return tile.conv != nullptr && tile.conv->rows != nullptr;
}

/// An element of a Nest, which can step on to the next.
class NestPlace {
 public:
  WOOTZ_INLINE NestPlace(const Nest& nest, Index position) : nest_(nest) {
    for (int i = 0; position > 0; position /= nest.extents[i++]) {
      place_[i] = position % nest.extents[i];
      offset_ += place_[i] * nest.strides[i];
    }
  }

  WOOTZ_INLINE Index offset() const { return offset_; }

  /// Calls `body(offset, done, length)` for each evenly spaced run of the next `count` elements.
  template <class Body>
  WOOTZ_INLINE void each_run(Index count, const Body& body) const {
    NestPlace next = *this;
    for (Index done = 0; done < count;) {
      const Index length = std::min(count - done, nest_.extents[0] - next.place_[0]);
      body(next.offset_, done, length);
      done += length;
      next.start_next_run();
    }
  }

 private:
  WOOTZ_INLINE void start_next_run() {
    for (int i = 0; i < 3; ++i) {
      offset_ += nest_.strides[i + 1] - place_[i] * nest_.strides[i];
      place_[i] = 0;
      if (++place_[i + 1] < nest_.extents[i + 1]) return;
    }
  }

  const Nest& nest_;
  Index place_[4] = {};
  Index offset_ = 0;
};

/// Where a row of the tile starts in the output.
[[gnu::noinline]] inline Block scattered_row(const Tile& tile, Index row) {
  const ConvTile& conv = *tile.conv;
  return tile.epilogue.out.moved(NestPlace(*conv.rows, conv.first_row + row).offset() +
                                 NestPlace(*conv.columns, conv.first_column).offset());
}

/// `finish` for rows of such a tile. It may read up to a vector past a row of accumulators.
[[gnu::noinline]] inline void finish_scattered(const Tile& tile, Index first_row, Index rows,
                                               Accumulators accumulators) {
  const ConvTile& conv = *tile.conv;
  add_and_activate(tile.epilogue.at(first_row, 0), accumulators, rows, tile.n);
  const Block out{tile.epilogue.out.data, tile.epilogue.out.dtype, conv.rows->strides[0],
                  conv.columns->strides[0]};
  const NestPlace first_column(*conv.columns, conv.first_column);
  NestPlace(*conv.rows, conv.first_row + first_row)
      .each_run(rows, [&](Index row_offset, Index row, Index height) {
        first_column.each_run(tile.n, [&](Index column_offset, Index column, Index width) {
          const Block block = out.moved(row_offset + column_offset);
          // A few rows do not pay for a transposition.
          if (height <= 2 || !finishes_by_columns(out)) {
            return store_accumulators(block, accumulators.at(row, column), height, width);
          }
          each_transposed(accumulators.at(row, column), height, width,
                          [&](Index done, Index count, Accumulators transposed) {
                            store_accumulators(block.at(0, done).transposed(), transposed, count,
                                               height);
                          });
        });
      });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
