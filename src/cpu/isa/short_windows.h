#pragma once

// Windows whose lines are shorter than a vector, as a first layer's are. Finding such a line takes
// longer than copying it, so it is found once for all windows that meet no padding.

#include <span>

#include "cpu/isa/planes.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Runs of neighbouring windows that meet no padding, and the lines that they fill.
class InnerWindows {
 public:
  InnerWindows(Index step, Index line_stride) : step_(step), line_stride_(line_stride) {}

  bool is_full() const { return count_ == most_runs; }

  void add(const WordElement* start, WordElement* line, Index windows) {
    runs_[count_++] = {start, line, windows};
  }

  /// Reads and forgets those that were added.
  [[gnu::noinline]] void read(const Windows& windows, Index first_step, Index steps) {
    if (count_ == 0) return;
    each_window_span(
        windows, first_step,
        steps, [&](const WindowSpan& span, Index done) __attribute__((always_inline)) {
          copy<vector_elements / 2>(span, done);
        });
    count_ = 0;
  }

 private:
  struct WindowRun {
    const WordElement* start;
    WordElement* line;
    Index windows;
  };

  /// A span is one or two moves of a power of two. Wider ones would cross more cache lines.
  template <Index Elements>
  WOOTZ_INLINE void copy(const WindowSpan& span, Index done) const {
    if constexpr (Elements > 1) {
      if (span.length < Elements) return copy<Elements / 2>(span, done);
    }
    const auto each_window =
        [&, step = step_, line_stride = line_stride_, offset = span.offset ](const auto& body)
            __attribute__((always_inline)) {
      for (const auto [start, line, windows] : std::span(runs_, count_)) {
        const WordElement* from = start + offset;
        WordElement* to = line + done;
        for (Index left = windows; left > 0; --left, from += step, to += line_stride)
          body(to, from);
      }
    };
    const auto move = [](WordElement* to, const WordElement* from) {
      __builtin_memcpy(to, from, Elements * sizeof(WordElement));
    };
    const Index rest = span.length - Elements;
    if (rest == 0) return each_window(move);
    each_window([&](WordElement* to, const WordElement* from) {
      move(to, from);
      move(to + rest, from + rest);
    });
  }

  static constexpr Index most_runs = 8;

  Index step_;
  Index line_stride_;
  WindowRun runs_[most_runs];
  Index count_ = 0;
};

/// What the windows below some others read anew. The hardware would only fetch it during their
/// copy.
WOOTZ_INLINE void prefetch_next_row(const ConvAxis& y, const WordElement* start, Index elements) {
  const Index stride = std::min(y.stride, y.input);
  for (Index tap = std::max<Index>(y.taps - stride, 0); tap < y.taps; ++tap) {
    const WordElement* const row = start + (stride + tap * y.dilation) * y.input_stride;
    for (Index i = 0; i < elements; i += line_bytes / sizeof(WordElement))
      __builtin_prefetch(row + i);
  }
}

/// `read_windows`, which still takes the windows that meet padding.
[[gnu::noinline]] inline void read_short_windows(const Windows& windows, const WordElement* input,
                                                 Index first_pixel, Index pixels, Index first_step,
                                                 Index steps, Lines target) {
  const auto& [z, y, x] = windows.axes;
  const auto holds = [](const ConvAxis& axis, Index start) {
    return start >= 0 && start + (axis.taps - 1) * axis.dilation < axis.input;
  };
  const Index left = first_reaching(x, 0, 0);
  const Index right = first_reaching(x, (x.taps - 1) * x.dilation, x.input);
  const Index step = std::min(x.stride, x.input) * x.input_stride;
  InnerWindows inner(step, target.stride);
  Pixel pixel(windows, first_pixel);
  for (Index done = 0; done < pixels;) {
    const Index place = pixel.place[2];
    Index count = std::min(pixels - done, pixel.left_in_row());
    const bool may_be_inner = holds(z, pixel.start(0)) && holds(y, pixel.start(1)) && place < right;
    if (may_be_inner) count = std::min(count, (place < left ? left : right) - place);
    if (may_be_inner && place >= left) {
      const WordElement* const start = input + pixel.nearest_input();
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

/// `read_windows`, in the best way that there is.
template <class T>
WOOTZ_INLINE void read_any_windows(const Windows& windows, const T* input, Index first_pixel,
                                   Index pixels, Index first_step, Index steps, Lines target) {
  if constexpr (std::is_same_v<T, WordElement>) {
    // Windows that are further apart wait for memory, not for instructions.
    const ConvAxis& x = windows.axes[2];
    const Index step_bytes = std::min(x.stride, x.input) * x.input_stride * Index{sizeof(T)};
    if (windows.channel_stride == 1 && step_bytes >= 0 && step_bytes < line_bytes &&
        windows.line_taps * windows.channels < vector_elements) {
      return read_short_windows(windows, input, first_pixel, pixels, first_step, steps, target);
    }
  }
  read_windows(windows, input, first_pixel, pixels, first_step, steps, target);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
