#pragma once

// Reads the windows of a convolution as lines of words, straight from the image.

#include <algorithm>

#include "cpu/conv_kernels.h"
#include "cpu/isa/words.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

WOOTZ_INLINE Index clamped(Index x, Index least, Index most) {
  return x < least ? least : x > most ? most : x;
}

WOOTZ_INLINE bool is_inside(const ConvAxis& axis, Index position) {
  return position >= 0 && position < axis.input;
}

/// Whether all taps of a window that starts there meet a sample.
WOOTZ_INLINE bool holds_window(const ConvAxis& axis, Index start) {
  return start >= 0 && start + axis.reach() < axis.input;
}

/// An output pixel, which can step on to the next.
struct Pixel {
  const Windows& windows;
  Index image;
  Index place[3];

  Pixel(const Windows& all, Index position) : windows(all), image(position) {
    for (int i = 2; i >= 0; --i) {
      const Index extent = windows.axes[i].output;
      place[i] = extent > 1 ? image % extent : 0;
      if (extent > 1) image /= extent;
    }
  }

  WOOTZ_INLINE Index left_in_row() const { return windows.axes[2].output - place[2]; }

  /// Moves by at most `left_in_row()`.
  WOOTZ_INLINE void advance(Index count) {
    place[2] += count;
    for (int i = 2; i >= 0 && place[i] == windows.axes[i].output; --i) {
      place[i] = 0;
      ++(i > 0 ? place[i - 1] : image);
    }
  }

  /// Where the window starts along an axis.
  WOOTZ_INLINE Index start(int i) const {
    return windows.axes[i].origin + place[i] * windows.axes[i].stride;
  }

  /// The offset of the input pixel that is nearest to the window's start.
  WOOTZ_INLINE Index nearest_input() const {
    Index offset = image * windows.image_stride;
    for (int i = 0; i < 3; ++i) {
      offset += clamped(start(i), 0, windows.axes[i].input - 1) * windows.axes[i].input_stride;
    }
    return offset;
  }
};

/// Steps of K that lie in one line: a tap's channels, or those of `line_taps` taps.
struct WindowSpan {
  Index tap[3];    ///< The line's first.
  Index reach[3];  ///< From the window's start to the line's, in pixels.
  Index first;     ///< In the line.
  Index length;
  Index offset;  ///< From the window's start, if the window lies inside the input.
};

/// Calls `body(span, done)` for the spans of `k` steps, of which `done` precede that span.
template <class Body>
WOOTZ_INLINE void each_window_span(const Windows& windows, Index first_k, Index k,
                                   const Body& body) {
  if (k == 0) return;
  const ConvAxis* axes = windows.axes;
  const Index line = windows.line_taps * windows.channels;
  const Index taps = first_k / line * windows.line_taps;
  const Index rows = taps / axes[2].taps;
  Index tap[3] = {rows / axes[1].taps, rows % axes[1].taps, taps % axes[2].taps};
  for (Index done = 0, first = first_k % line; done < k; first = 0) {
    WindowSpan span{{tap[0], tap[1], tap[2]},
                    {},
                    first,
                    std::min(line - first, k - done),
                    first * windows.channel_stride};
    WOOTZ_UNROLL
    for (int i = 0; i < 3; ++i) {
      span.reach[i] = tap[i] * axes[i].dilation;
      span.offset += std::min(span.reach[i], axes[i].input) * axes[i].input_stride;
    }
    body(span, done);
    done += span.length;
    tap[2] += windows.line_taps;
    if (tap[2] < axes[2].taps) continue;
    tap[2] = 0;
    if (++tap[1] < axes[1].taps) continue;
    tap[1] = 0;
    ++tap[0];
  }
}

// The next two may write up to a vector past their end, so a row is filled from left to right.

inline constexpr Index vector_elements = lanes * word_depth;

WOOTZ_INLINE void clear_elements(WordElement* target, Index count) {
  for (Index i = 0; i < count; i += vector_elements) store_bytes(target + i, Floats{});
}

WOOTZ_INLINE Halves low_half(Floats x) { return load_bytes<Halves>(&x); }

/// Lines of elements that are ready to be words.
struct Lines {
  WordElement* data;
  Index stride;

  WOOTZ_INLINE Lines at(Index line, Index element) const {
    return {data + line * stride + element, stride};
  }
  WOOTZ_INLINE void clear(Index lines, Index count) const {
    for (Index line = 0; line < lines; ++line) clear_elements(data + line * stride, count);
  }
};

/// Copies `count` elements to each of `rows` lines. The memory from the first to `spare` past the
/// last is readable, unless that is negative.
template <class T>
[[gnu::noinline]] void copy_elements(Lines target, const T* source, Index row_stride, Index rows,
                                     Index stride, Index count, Index spare) {
  const auto each_row = [=](Index first, Index end, Index i, auto read)
      __attribute__((always_inline)) {
    WordElement* to = target.at(first, i).data;
    const T* from = source + first * row_stride + i * stride;
#pragma GCC unroll 2
    for (Index row = first; row < end; ++row, to += target.stride, from += row_stride)
      store_bytes(to, read(from));
  };
  const auto whole = [](const T* at) { return load_words(at); };
  if (stride == 1 && count >= vector_elements) {
    for (Index i = 0; i < count; i += vector_elements)
      each_row(0, rows, std::min(i, count - vector_elements), whole);
    return;
  }
  // Masked loads are slower, so only the last few rows take them.
  Index safe = stride == 1 && spare >= 0 ? rows : 0;
  for (; safe > 0 && count + spare < vector_elements; --safe) spare += row_stride;
  // So are stores that cross a cache line.
  if (2 * count <= vector_elements) {
    each_row(0, safe, 0, [](const T* at) { return low_half(load_words(at)); });
  } else {
    each_row(0, safe, 0, whole);
  }
  for (Index i = 0; i < count; i += vector_elements) {
    const Index length = std::min(count - i, Index{vector_elements});
    each_row(safe, rows, i, [=](const T* at) { return load_few_words(at, stride, length); });
  }
}

/// Packs a span for `rows` pixels of one row of the output.
template <class T>
WOOTZ_INLINE void pack_span(const T* input, const Pixel& pixel, Index rows, const WindowSpan& span,
                            Lines target) {
  const Windows& windows = pixel.windows;
  const ConvAxis& axis = windows.axes[2];
  Index line = pixel.image * windows.image_stride;
  for (int i = 0; i < 2; ++i) {
    const Index position = pixel.start(i) + span.reach[i];
    if (!is_inside(windows.axes[i], position)) return target.clear(rows, span.length);
    line += position * windows.axes[i].input_stride;
  }
  const auto source = [&](Index x, Index element) {
    return input + (line + x * axis.input_stride + (span.first + element) * windows.channel_stride);
  };
  const auto pack_edge = [&](Index x, Lines row) {
    x = clamped(x, -windows.line_taps, axis.input);
    const Index begin = clamped(-x * windows.channels - span.first, 0, span.length);
    const Index end = clamped((axis.input - x) * windows.channels - span.first, begin, span.length);
    row.clear(1, begin);
    if (begin < end) {
      copy_elements(row.at(0, begin), source(x, begin), 0, 1, windows.channel_stride, end - begin,
                    -1);
    }
    row.at(0, end).clear(1, span.length - end);
  };
  Index x = pixel.start(2) + span.reach[2];
  for (; rows > 0 && x < 0; --rows, x += axis.stride, target = target.at(1, 0))
    pack_edge(x, target);
  for (; rows > 0 && x + (rows - 1) * axis.stride + windows.line_taps > axis.input; --rows) {
    pack_edge(x + (rows - 1) * axis.stride, target.at(rows - 1, 0));
  }
  if (rows == 0) return;
  const Index pixels_after = axis.input - 1 - x - (rows - 1) * axis.stride;
  const Index spare =
      pixels_after * axis.input_stride + windows.channels - span.first - span.length;
  copy_elements(target, source(x, 0), rows > 1 ? axis.stride * axis.input_stride : 0, rows,
                windows.channel_stride, span.length, axis.input_stride > 0 ? spare : -1);
}

/// Reads some steps of some pixels, with a line for each pixel.
template <class T>
[[gnu::noinline]] void read_windows(const Windows& windows, const T* input, Index first_pixel,
                                    Index pixels, Index first_step, Index steps, Lines target) {
  Pixel pixel(windows, first_pixel);
  while (pixels > 0) {
    const Index count = std::min(pixels, pixel.left_in_row());
    each_window_span(windows, first_step, steps, [&](const WindowSpan& span, Index done) {
      pack_span(input, pixel, count, span, target.at(0, done));
    });
    pixel.advance(count);
    pixels -= count;
    target = target.at(count, 0);
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
