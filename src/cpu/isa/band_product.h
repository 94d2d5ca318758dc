#pragma once

// Hands the windows of a band to the micro-kernel where they lie.

#include "cpu/band_kernels.h"
#include "cpu/isa/pack.h"
#include "cpu/isa/prefetch_list.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

WOOTZ_INLINE PackedB band_filters(const BandLayout& layout, const float* packed) {
  return PackedB::in(const_cast<float*>(packed), layout.packed_depth);
}

/// Small register tiles go several at a time, to share the planning of their prefetches.
inline constexpr int product_windows = tile_rows < 12 ? 6 * tile_rows : tile_rows;

/// Up to that many windows, which start `a_stride` words apart. The last tile's rows past `rows`
/// are idle.
struct WindowProduct {
  const float* a;
  Index a_stride;
  Index rows;
  PackedB b;
  Index steps;
  Index columns;
  Accumulators sums;
  bool accumulates = false;
};

#ifdef WOOTZ_AMX

WOOTZ_INLINE void multiply_windows(const BandLayout& layout, const WindowProduct& p,
                                   PrefetchList& list) {
  multiply({.a = p.a,
            .a_stride = p.a_stride,
            .a_offsets = layout.offsets,
            .b = p.b,
            .steps = p.steps,
            .accumulators = p.sums,
            .accumulates = p.accumulates,
            .out = nullptr,
            .out_stride = 0,
            .bias = nullptr,
            .ahead = list.over(p.steps * ceil_div(p.columns, tile_columns))},
           p.rows, p.columns);
}

#else

template <int Vectors>
[[gnu::noinline]] void multiply_window_panel(const BandLayout& layout, const WindowProduct& p,
                                             Index row, Index column, PrefetchList::Cursor& ahead) {
  RegisterTile<tile_rows, Vectors> tile{};
  const Accumulators sums = p.sums.at(row, column);
  if (p.accumulates) tile.each(sums, [](Floats& x, const float* sum) { x = load(sum); });
  PackedB b{p.b.at(0, column), p.b.panel_stride};
  const Index stride = p.a_stride;
  for (Index step = 0; step < p.steps; ++step) {
    ahead.fetch();
    const float* a = p.a + row * stride + layout.offsets[step];
    for (const float* const end = a + layout.depth; a != end;) tile.step(a, b, stride);
  }
  tile.each(sums, [](Floats x, float* sum) { store(sum, x); });
}

WOOTZ_INLINE void multiply_windows(const BandLayout& layout, const WindowProduct& p,
                                   PrefetchList& list) {
  PrefetchList::Cursor ahead =
      list.over(p.steps * ceil_div(p.rows, tile_rows) * ceil_div(p.columns, tile_columns));
  for (Index row = 0; row < p.rows; row += tile_rows) {
    for (Index column = 0; column < p.columns; column += tile_columns) {
      with_constant<tile_vectors>(ceil_div(p.columns - column, lanes), [&](auto vectors) {
        multiply_window_panel<decltype(vectors)::value>(layout, p, row, column, ahead);
      });
    }
  }
}

#endif

}  // namespace wootz::detail::cpu::WOOTZ_ISA
