#pragma once

// Convolutions with few filters in a group, where unfolding the windows would take about as long as
// multiplying them. Each sample is copied once, and the rows of a register tile overlap.

#include "cpu/isa/band_product.h"
#include "cpu/isa/epilogue.h"
#include "cpu/isa/windows.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

inline void pack_band_filters(const BandLayout& layout, const Block& filters, Index columns,
                              float* packed) {
  const PackedB b = band_filters(layout, packed);
  const Index k = layout.depth * word_depth;
  if (layout.depth % step_words == 0) return pack_b(filters, layout.steps * k, columns, b);
  for (Index step = 0; step < layout.steps; ++step)
    pack_b(filters.at(step * k, 0), k, columns, {b.at(step * step_words, 0), b.panel_stride});
}

/// Makes `count` pixels dense. It may write up to a vector past their end.
WOOTZ_INLINE void copy_pixels(const WordElement* source, Index stride, Index count, Index channels,
                              WordElement* target) {
  if (stride == channels) channels *= std::exchange(count, 1);
  const Index whole = channels / vector_elements * vector_elements;
  const Index rest = channels - whole;
  const auto each_pixel = [&](const auto& copy) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) copy(source + i * stride, target + i * channels);
  };
#ifdef WOOTZ_BFLOAT16_PAIRS
  if (channels <= lanes) {
    return each_pixel([mask = first_lanes(channels)](const WordElement* from, WordElement* to) {
      store_bytes(to, _mm256_maskz_loadu_epi16(mask, from));
    });
  }
#endif
  each_pixel([&](const WordElement* from, WordElement* to) {
    for (Index i = 0; i < whole; i += vector_elements) store_bytes(to + i, load_words(from + i));
    if (rest > 0) store_bytes(to + whole, load_few_words(from + whole, 1, rest));
  });
}

/// The positions that some outputs read along an axis. Those from `begin` to `end` hold samples.
struct BandReach {
  Index start, count, begin, end;

  WOOTZ_INLINE BandReach(const ConvAxis& axis, Index first, Index outputs)
      : start(axis.origin + first * axis.stride),
        count((outputs - 1) * axis.stride + axis.reach() + 1),
        begin(clamped(-start, 0, count)),
        end(clamped(axis.input - start, begin, count)) {}
};

/// Hands out the samples of a band's last plane, to be prefetched a few at a time.
class SamplesAhead {
 public:
  SamplesAhead() = default;

  SamplesAhead(const BandLayout& layout, const Band& band, Index group)
      : channels_(layout.channels) {
    const auto& [z, y, x] = layout.axes;
    const BandReach planes(z, band.first[0], 1);
    const BandReach rows(y, band.first[1], band.height);
    const BandReach columns(x, band.first[2], band.width);
    if (planes.begin == planes.end || rows.begin == rows.end || columns.begin == columns.end)
      return;
    row_ = band.input.moved((planes.start + planes.end - 1) * z.input_stride +
                            (rows.start + rows.begin) * y.input_stride +
                            (columns.start + columns.begin) * x.input_stride + group * channels_);
    row_.row_stride = x.input_stride;
    row_stride_ = y.input_stride;
    width_ = columns.end - columns.begin;
    left_ = (rows.end - rows.begin) * width_;
  }

  Index left() const { return left_; }

  WOOTZ_INLINE void take(Index count, PrefetchList& list) {
    for (count = std::min(count, left_); count > 0;) {
      if (column_ == width_) {
        column_ = 0;
        row_ = row_.moved(row_stride_);
      }
      const Index run = std::min(count, width_ - column_);
      list.add(row_.at(column_, 0), run, channels_);
      column_ += run;
      count -= run;
      left_ -= run;
    }
  }

 private:
  Block row_;
  Index channels_ = 0;
  Index row_stride_ = 0;
  Index width_ = 0;
  Index column_ = 0;
  Index left_ = 0;
};

/// Fills the rows in the order of their memory, since each may spill into the next.
inline void stage_band(const BandLayout& layout, const Band& band, const WordElement* input,
                       WordElement* staged) {
  const auto& [z, y, x] = layout.axes;
  const Index channels = layout.channels;
  const BandReach rows(y, band.first[1], band.height);
  const auto [left, samples, begin, end] = BandReach(x, band.first[2], band.width);
  const Index row_elements = layout.pitch * x.stride * channels;
  for (Index tap = 0; tap < z.taps; ++tap) {
    const Index at_z = z.origin + band.first[0] * z.stride + tap * z.dilation;
    for (Index phase = 0; phase < y.stride; ++phase) {
      WordElement* target = staged + (tap * y.stride + phase) * layout.phase_rows * row_elements;
      for (Index row = phase; row < rows.count; row += y.stride, target += row_elements) {
        const Index at_y = rows.start + row;
        if (!is_inside(z, at_z) || !is_inside(y, at_y) || begin == end) {
          clear_elements(target, samples * channels);
          continue;
        }
        clear_elements(target, begin * channels);
        copy_pixels(
            input + at_z * z.input_stride + at_y * y.input_stride + (left + begin) * x.input_stride,
            x.input_stride, end - begin, channels, target + begin * channels);
        clear_elements(target + end * channels, (samples - end) * channels);
      }
    }
  }
}

/// An epilogue that only adds a bias, in one pass.
WOOTZ_INLINE void store_biased(const Block& out, const Floats* bias, Accumulators sums, Index rows,
                               Index filters) {
  with_elements(out, [&, stride = out.row_stride](auto* data) {
    for (Index filter = 0; filter < filters; filter += lanes) {
      const Floats addend = bias[filter / lanes];
#pragma GCC unroll 2
      for (Index row = 0; row < rows; ++row)
        store_first(data + row * stride + filter, filters - filter,
                    load(sums.at(row, filter).data) + addend);
    }
  });
}

inline void multiply_band(const BandLayout& layout, const Band& band, const float* staged,
                          PackedB b, const Epilogue& epilogue, SamplesAhead ahead) {
  // Several register tiles are multiplied before any is read, so that the vectors wait only once.
  constexpr Index most_sums = 64 * most_band_columns;
  alignas(line_bytes) float memory[most_sums];
  const Accumulators sums{memory, round_up(layout.filters, lanes)};
  const Index height = most_sums / sums.stride / product_windows * product_windows;
  const Index stride = layout.axes[2].stride * layout.channels / word_depth;
  const Index windows = (band.height - 1) * layout.pitch + band.width;
  const Index pace = ceil_div(ahead.left(), ceil_div(windows, product_windows));
  Floats bias[most_band_columns / lanes];
  for (Index filter = 0; filter < layout.filters; filter += lanes)
    bias[filter / lanes] = bias_at(epilogue.c, filter, layout.filters);
  // Calls `body(window, count, epilogue)` for the runs of windows that are not idle.
  const auto each_run = [&](Index first, Index end, const auto& body) {
    for (Index row = first / layout.pitch; row * layout.pitch < end; ++row) {
      const Index start = row * layout.pitch;
      const Index begin = std::max(first, start);
      const Index count = std::min(end, start + band.width) - begin;
      Epilogue run = epilogue.at(begin - start, 0);
      run.out = run.out.moved(row * layout.axes[1].out_stride);
      if (count > 0) body(begin, count, run);
    }
  };
  for (Index first = 0; first < windows; first += height) {
    const Index end = std::min(first + height, windows);
    for (Index window = first; window < end; window += product_windows) {
      const Index rows = std::min<Index>(product_windows, end - window);
      PrefetchList list;
      ahead.take(pace, list);
      // A narrower group mostly finds the lines that its neighbours wrote.
      if (layout.filters >= vector_elements) {
        each_run(window, window + rows, [&](Index, Index count, const Epilogue& run) {
          list.add(run.out, count, layout.filters);
        });
      }
      multiply_windows(layout,
                       {staged + window * stride, stride, rows, b, layout.steps, layout.filters,
                        sums.at(window - first, 0)},
                       list);
    }
    each_run(first, end, [&](Index window, Index count, const Epilogue& run) {
      const Accumulators rows = sums.at(window - first, 0);
      if (run.activation != Activation::none)
        return finish_by_rows(run, rows, count, layout.filters);
      store_biased(run.out, bias, rows, count, layout.filters);
    });
  }
}

inline void convolve_staged_band(const BandLayout& layout, const Band& band, const Band& next,
                                 float* staged) {
#ifdef WOOTZ_AMX
  const KernelScope scope(layout.depth);
#endif
  for (Index group = 0; group < band.groups; ++group) {
    stage_band(layout, band,
               static_cast<const WordElement*>(band.input.data) + group * layout.channels,
               reinterpret_cast<WordElement*>(staged));
    // Groups that start in the same cache line need it only once.
    const bool starts_line = (group + 1) * layout.channels % vector_elements < layout.channels;
    SamplesAhead ahead;
    if (group + 1 == band.groups) {
      ahead = {layout, next, 0};
    } else if (starts_line) {
      ahead = {layout, band, group + 1};
    }
    multiply_band(layout, band, staged,
                  band_filters(layout, band.packed_filters + group * layout.filter_words),
                  band.epilogue.at(0, group * layout.filters), ahead);
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
