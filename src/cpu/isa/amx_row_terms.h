#pragma once

// A few filters would leave most columns of a tile register idle. So each innermost tap of each
// filter gets a column, the image is read in place, and these terms are shifted and added in L1.

#include "cpu/isa/band_loop.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Writes a row of terms for each of `count` samples from `first` on, and overwrites up to a square
/// after them. Returns false, and writes nothing, if the band's windows hold only padding.
inline bool multiply_row(const BandLayout& layout, const Band& band, Index first, Index count,
                         Accumulators terms) {
  const auto& [z, y, x] = layout.axes;
  const Index top = y.origin + band.first[1] * y.stride;
  const Index first_tap = clamped(ceil_div(-top, y.dilation), 0, y.taps);
  const Index taps = clamped(ceil_div(y.input - top, y.dilation), first_tap, y.taps) - first_tap;
  const Index tap_steps = layout.channels / word_depth / layout.depth;
  const Index columns = x.taps * layout.filters;
  // A last square that would pass the row's end starts earlier.
  const Index whole = count / lanes * lanes;
  const Index overlap = whole < count ? std::max<Index>(first + whole + lanes - x.input, 0) : 0;
  const Index even = overlap > 0 ? whole : count;
  bool accumulates = false;
  for (Index plane = 0; plane < z.taps && taps > 0 && count > 0; ++plane) {
    const Index at_z = z.origin + band.first[0] * z.stride + plane * z.dilation;
    if (!is_inside(z, at_z)) continue;
    Block samples =
        band.input.moved(at_z * z.input_stride + (top + first_tap * y.dilation) * y.input_stride);
    samples.row_stride = x.input_stride;
    PackedB b = band_filters(layout, band.packed_filters);
    b.data = b.at((plane * y.taps + first_tap) * tap_steps * step_words, 0);
    const auto multiply_samples = [&](Index sample, Index rows, Index row) {
      const Block a = samples.at(first + sample, 0);
      // The rows of the other taps were read for the outputs above.
      PrefetchList list;
      list.add(a.at(2 * tile_rows, 0).moved((taps - 1) * y.dilation * y.input_stride), rows,
               layout.channels);
      multiply_windows(layout,
                       {static_cast<const float*>(a.data), x.input_stride / word_depth, rows, b,
                        taps * tap_steps, columns, terms.at(row, 0), accumulates},
                       list);
    };
    for (Index row = 0; row < even; row += tile_rows)
      multiply_samples(row, std::min<Index>(tile_rows, even - row), row);
    if (overlap > 0) multiply_samples(whole - overlap, lanes, whole);
    accumulates = true;
  }
  if (accumulates && overlap > 0) {
    __builtin_memmove(terms.at(whole, 0).data, terms.at(whole + overlap, 0).data,
                      (count - whole) * terms.stride * sizeof(float));
  }
  return accumulates;
}

/// Writes the results of `width` outputs end to end, and those of a few idle ones.
WOOTZ_INLINE void add_row_terms(const BandLayout& layout, Accumulators terms, Floats bias,
                                Index width, float* results) {
  using Few = float __attribute__((vector_size(most_row_filters * sizeof(float))));
  constexpr int together = 8;
  const Index taps = layout.axes[2].taps;
  const Index filters = layout.filters;
  const Index tap_stride = layout.axes[2].dilation * terms.stride + filters;
  for (Index first = 0; first < width; first += together) {
    Few sums[together];
    WOOTZ_UNROLL
    for (Few& sum : sums) sum = load_bytes<Few>(&bias);
    const float* term = terms.at(first, 0).data;
    for (Index tap = 0; tap < taps; ++tap, term += tap_stride) {
      WOOTZ_UNROLL
      for (int i = 0; i < together; ++i) sums[i] += load_bytes<Few>(term + i * terms.stride);
    }
    WOOTZ_UNROLL
    for (int i = 0; i < together; ++i) store_bytes(results + (first + i) * filters, sums[i]);
  }
}

inline void convolve_row_in_place(const BandLayout& layout, const Band& band) {
  const KernelScope scope(layout.depth);
  const ConvAxis& x = layout.axes[2];
  const Index filters = layout.filters;
  alignas(line_bytes) float memory[(most_row_samples + lanes) * most_row_terms];
  const Accumulators terms{memory, round_up(x.taps * filters, lanes)};
  const auto clear = [&](Index first, Index end) {
    for (Index i = first * terms.stride; i < end * terms.stride; i += lanes)
      store(memory + i, Floats{});
  };
  const Index samples = band.width + x.reach();
  const Index left = x.origin + band.first[2];
  const Index begin = clamped(-left, 0, samples);
  const Index end = clamped(x.input - left, begin, samples);
  const bool has_terms = multiply_row(layout, band, left + begin, end - begin, terms.at(begin, 0));
  clear(0, begin);
  // Idle lanes read a few rows more, where stale subnormal numbers would be slow.
  clear(has_terms ? end : begin, samples + lanes / 2);

  const auto& [out, c, alpha, beta, activation] = band.epilogue;
  alignas(line_bytes) float results[most_row_samples * most_row_filters + lanes];
  add_row_terms(layout, terms, bias_at(c, 0, filters), band.width, results);
  const Index count = band.width * filters;
  add_and_activate({.activation = activation}, {results, 0}, 1, count);
  if (out.row_stride == filters && (filters == 1 || out.column_stride == 1))
    return store_accumulators({out.data, out.dtype, 0, 1}, {results, 0}, 1, count);
  store_accumulators(out, {results, filters}, band.width, filters);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
