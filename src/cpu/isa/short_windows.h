#pragma once

// Windows whose lines are shorter than a vector, as a first layer's are. Masked loads merge several
// lines in a register, so that the stores are whole and aligned.

#include <span>

#include "cpu/isa/planes.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

#ifdef WOOTZ_AVX512

/// Some lanes of a vector of steps, and where its lane 0 would lie from a window's start.
struct LinePiece {
  Index offset;
  std::uint32_t mask;
};

/// Windows that meet no padding, and the lines that they fill.
template <class T>
class InnerWindows {
 public:
  InnerWindows(Index step, Index line_stride) : step_(step), line_stride_(line_stride) {}

  static constexpr Index least_run = 4;

  bool is_full() const { return end_ == std::end(runs_); }

  /// At least `least_run` neighbours in a row.
  void add(const T* start, WordElement* line, Index count) { *end_++ = {start, line, count}; }

  /// Reads and forgets those that were added.
  WOOTZ_INLINE void read(const Windows& windows, Index first_step, Index steps) {
    if (end_ == runs_) return;
    LinePiece pieces[vector_elements];
    LinePiece* next = pieces;
    each_window_span(windows, first_step, steps, [&](const WindowSpan& span, Index done) {
      for (Index step = done, end = done + span.length; step < end;) {
        const Index first = step & -vector_elements;
        const Index stop = std::min(first + vector_elements, end);
        *next++ = {span.offset + first - done,
                   static_cast<std::uint32_t>((Index{1} << (stop - first)) -
                                              (Index{1} << (step - first)))};
        step = stop;
        if (step == steps || step == first + vector_elements)
          merge(pieces, std::exchange(next, pieces), first);
      }
    });
    end_ = runs_;
  }

 private:
  struct WindowRun {
    const T* start;
    WordElement* line;
    Index count;
  };

  static constexpr bool widens = sizeof(T) < sizeof(WordElement);
  using Elements = std::conditional_t<widens, Halves, Floats>;

  WOOTZ_INLINE static Elements with_lanes(Elements x, std::uint32_t mask, const T* source) {
    if constexpr (widens) {
      return Halves(_mm256_mask_loadu_epi16(__m256i(x), mask, source));
    } else if constexpr (sizeof(T) == 4) {
      return _mm512_mask_loadu_ps(x, mask, source);
    } else {
      return Floats(_mm512_mask_loadu_epi16(__m512i(x), mask, source));
    }
  }

  [[gnu::noinline]] void merge(const LinePiece* begin, const LinePiece* end, Index first) const {
    const Index step = step_;
    const Index line_stride = line_stride_;
    for (const auto [start, line, count] : std::span<const WindowRun>(runs_, end_)) {
      for (Index next = 0; next < count; next += least_run) {
        // The last few overlap their neighbours.
        const Index pixel = std::min(next, count - least_run);
        Elements merged[least_run] = {};
        for (const LinePiece* piece = begin; piece != end; ++piece) {
          const T* const source = start + pixel * step + piece->offset;
          WOOTZ_UNROLL
          for (int i = 0; i < least_run; ++i)
            merged[i] = with_lanes(merged[i], piece->mask, source + i * step);
        }
        WOOTZ_UNROLL
        for (int i = 0; i < least_run; ++i) {
          const Elements x = merged[i];
          store_bytes(line + (pixel + i) * line_stride + first,
                      load_words(reinterpret_cast<const T*>(&x)));
        }
      }
    }
  }

  Index step_;
  Index line_stride_;
  WindowRun runs_[strip_rows / least_run];
  WindowRun* end_ = runs_;
};

/// What the windows below some others read anew. The hardware would only fetch it during their
/// copy.
template <class T>
WOOTZ_INLINE void prefetch_next_row(const ConvAxis& y, const T* start, Index elements) {
  const Index stride = std::min(y.stride, y.input);
  for (Index tap = std::max<Index>(y.taps - stride, 0); tap < y.taps; ++tap) {
    const T* const row = start + (stride + tap * y.dilation) * y.input_stride;
    for (Index i = 0; i < elements; i += line_bytes / sizeof(T)) __builtin_prefetch(row + i);
  }
}

/// `read_windows`, which still takes the windows that meet padding.
template <class T>
[[gnu::noinline]] void read_short_windows(const Windows& windows, const T* input, Index first_pixel,
                                          Index pixels, Index first_step, Index steps,
                                          Lines target) {
  const auto& [z, y, x] = windows.axes;
  const auto holds = [](const ConvAxis& axis, Index start) {
    return start >= 0 && start + (axis.taps - 1) * axis.dilation < axis.input;
  };
  const Index left = first_reaching(x, 0, 0);
  const Index right = first_reaching(x, (x.taps - 1) * x.dilation, x.input);
  const Index step = std::min(x.stride, x.input) * x.input_stride;
  InnerWindows<T> inner(step, target.stride);
  Pixel pixel(windows, first_pixel);
  for (Index done = 0; done < pixels;) {
    const Index place = pixel.place[2];
    Index count = std::min(pixels - done, pixel.left_in_row());
    const bool may_be_inner = holds(z, pixel.start(0)) && holds(y, pixel.start(1)) && place < right;
    if (may_be_inner) count = std::min(count, (place < left ? left : right) - place);
    if (may_be_inner && place >= left && count >= inner.least_run) {
      const T* const start = input + pixel.nearest_input();
      inner.add(start, target.at(done, 0).data, count);
      if (y.output > 1) prefetch_next_row(y, start, count * step);
      if (inner.is_full()) inner.read(windows, first_step, steps);
    } else {
      read_windows(windows, input, first_pixel + done, count, first_step, steps,
                   target.at(done, 0));
    }
    pixel.advance(count);
    done += count;
  }
  inner.read(windows, first_step, steps);
}

#endif

/// `read_windows`, in the best way that there is.
template <class T>
WOOTZ_INLINE void read_any_windows(const Windows& windows, const T* input, Index first_pixel,
                                   Index pixels, Index first_step, Index steps, Lines target) {
#ifdef WOOTZ_AVX512
  // Masked lanes would touch more cache lines, unless the neighbouring windows read those anyway.
  const ConvAxis& x = windows.axes[2];
  const Index step_bytes = std::min(x.stride, x.input) * x.input_stride * Index{sizeof(T)};
  if (windows.channel_stride == 1 && step_bytes >= 0 && step_bytes < line_bytes &&
      windows.line_taps * windows.channels < vector_elements) {
    return read_short_windows(windows, input, first_pixel, pixels, first_step, steps, target);
  }
#endif
  read_windows(windows, input, first_pixel, pixels, first_step, steps, target);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
