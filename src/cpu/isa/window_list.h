#pragma once

// Windows whose lines are contiguous and need no conversion. Finding a line takes longer than
// copying it, so the windows are listed once, and each line is then found once for all of them.

#include <span>

#include "cpu/isa/planes.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Where some windows start, and which of their lines meet padding.
class WindowList {
 public:
  static constexpr Index capacity = 64;

  /// Whether a word has a bit for each place of a line along each axis.
  static bool suits(const Windows& windows) {
    return windows.channel_stride == 1 &&
           marked_planes(windows) + windows.axes[1].taps + lines_of_row(windows) < 64;
  }

  /// Takes `count` windows, and moves `pixel` past them.
  WOOTZ_INLINE WindowList(const WordElement* input, Pixel& pixel, Index count)
      : windows_(pixel.windows), count_(count) {
    for (Index done = 0; done < count;) {
      const Index run = std::min(count - done, pixel.left_in_row());
      list_row(input, pixel, done, done + run);
      pixel.advance(run);
      done += run;
    }
  }

  WOOTZ_INLINE void read(const WindowSpan& span, Lines target) const {
    const Address offset = offset_of(span.reach) + span.first * element_bytes;
    const Marks plane = span.tap[0] < marked_planes_ ? Marks{1} << span.tap[0] : 0;
    const Marks outer = outer_marks(plane, Marks{1} << span.tap[1]);
    copy<vector_elements>(offset, outer | Marks{1} << span.tap[2], span.length, target);
    for (const auto [window, inside_begin, inside_end] : std::span(edges_, edge_count_)) {
      const Index begin = std::max(inside_begin - span.first, Index{0});
      const Index end = std::min(inside_end - span.first, span.length);
      if ((padded_[window] & outer) != 0 || begin >= end) continue;
      __builtin_memcpy(target.at(window, begin).data,
                       element_at(starts_[window] + offset + begin * element_bytes),
                       (end - begin) * element_bytes);
    }
  }

 private:
  /// It may wrap round for a window that starts far outside the input.
  using Address = std::uintptr_t;
  /// A bit for each line along the innermost axis, and then for each tap of the other two.
  using Marks = std::uint64_t;

  /// A window whose lines of several taps lie only partly in the input.
  struct Edge {
    Index window;
    Index begin, end;  ///< The elements of a line that do.
  };

  static constexpr Address element_bytes = sizeof(WordElement);

  static Index lines_of_row(const Windows& windows) {
    return windows.line_taps > 1 ? 1 : windows.axes[2].taps;
  }

  /// Channels may stand in for the outermost taps. They are many, but never meet padding.
  static Index marked_planes(const Windows& windows) {
    const ConvAxis& z = windows.axes[0];
    return z.output == 1 && holds_window(z, z.origin) ? 0 : z.taps;
  }

  static const WordElement* element_at(Address address) {
    return reinterpret_cast<const WordElement*>(address);
  }

  WOOTZ_INLINE static Marks padded_taps(const ConvAxis& axis, Index start) {
    Marks marks = 0;
    if (holds_window(axis, start)) return marks;
    for (Index tap = 0; tap < axis.taps; ++tap)
      marks |= Marks{!is_inside(axis, start + tap * axis.dilation)} << tap;
    return marks;
  }

  WOOTZ_INLINE Marks outer_marks(Marks z, Marks y) const {
    return (z << windows_.axes[1].taps | y) << lines_of_row(windows_);
  }

  WOOTZ_INLINE Address offset_of(const Index (&position)[3]) const {
    Address offset = 0;
    WOOTZ_UNROLL
    for (int i = 0; i < 3; ++i)
      offset += position[i] * element_bytes * windows_.axes[i].input_stride;
    return offset;
  }

  WOOTZ_INLINE void list_row(const WordElement* input, const Pixel& pixel, Index begin, Index end) {
    const ConvAxis* const axes = windows_.axes;
    const Index position[] = {pixel.start(0), pixel.start(1), pixel.start(2)};
    const Marks outer =
        outer_marks(padded_taps(axes[0], position[0]), padded_taps(axes[1], position[1]));
    const Index stride = axes[2].stride;
    const Address step = stride * element_bytes * axes[2].input_stride;
    Address start = reinterpret_cast<Address>(input + pixel.image * windows_.image_stride) +
                    offset_of(position);
    // The windows below are less than a cache line apart. The hardware would only fetch them
    // during their copy.
    if (step < line_bytes && axes[1].output > 1) prefetch_next_row(start, (end - begin) * step);
#pragma GCC unroll 4
    for (Index i = begin; i < end; ++i, start += step) {
      starts_[i] = start;
      padded_[i] = outer;
    }
    any_padded_ |= outer;
    const auto meets_padding = [&](Index window) __attribute__((always_inline)) {
      const Index x = position[2] + (window - begin) * stride;
      if (holds_window(axes[2], x)) return false;
      mark_edge(window, x);
      return true;
    };
    Index left = begin;
    while (left < end && meets_padding(left)) ++left;
    while (left < end && meets_padding(end - 1)) --end;
  }

  WOOTZ_INLINE void mark_edge(Index window, Index x) {
    const ConvAxis& axis = windows_.axes[2];
    any_padded_ |= padded_[window] |= windows_.line_taps > 1 ? 1 : padded_taps(axis, x);
    if (windows_.line_taps == 1) return;
    edges_[edge_count_++] = {window, clamped(-x, 0, axis.taps) * windows_.channels,
                             clamped(axis.input - x, 0, axis.taps) * windows_.channels};
  }

  WOOTZ_INLINE void prefetch_next_row(Address start, Address bytes) const {
    const ConvAxis& y = windows_.axes[1];
    for (Index tap = std::max<Index>(y.taps - y.stride, 0); tap < y.taps; ++tap) {
      const Address row = start + offset_of({0, y.stride + tap * y.dilation, 0});
      for (Address done = 0; done < bytes; done += line_bytes)
        __builtin_prefetch(element_at(row + done));
    }
  }

  /// Copies a line of each window, or zeros if it has one of `marks`. The moves are of a power of
  /// two, and the last overlaps its neighbour, so nothing else is read.
  template <Index Elements>
  WOOTZ_INLINE void copy(Address offset, Marks marks, Index length, Lines target) const {
    if constexpr (Elements > 1) {
      if (length < Elements) return copy<Elements / 2>(offset, marks, length, target);
    }
    const auto each_line = [&, count = count_ ](const auto& source) __attribute__((always_inline)) {
      const Index last = length - Elements;
      WordElement* to = target.data;
#pragma GCC unroll 2
      for (Index window = 0; window < count; ++window, to += target.stride) {
        const WordElement* const from = element_at(source(window));
        const auto move = [=](Index i) {
          __builtin_memcpy(to + i, from + i, Elements * element_bytes);
        };
        move(0);
        for (Index i = Elements; Elements == vector_elements && i < last; i += Elements) move(i);
        if (last > 0) move(last);
      }
    };
    if ((any_padded_ & marks) == 0)
      return each_line([&](Index window) { return starts_[window] + offset; });
    alignas(line_bytes) static constexpr WordElement zeros[packed_a_stride * word_depth] = {};
    each_line([&](Index window) {
      const Address line = starts_[window] + offset;
      return (padded_[window] & marks) == 0 ? line : reinterpret_cast<Address>(zeros);
    });
  }

  const Windows& windows_;
  Index marked_planes_ = marked_planes(windows_);
  Index count_;
  Index edge_count_ = 0;
  Marks any_padded_ = 0;
  Address starts_[capacity];
  Marks padded_[capacity];
  Edge edges_[capacity];
};

[[gnu::noinline]] inline void read_listed_windows(const Windows& windows, const WordElement* input,
                                                  Index first_pixel, Index pixels, Index first_step,
                                                  Index steps, Lines target) {
  Pixel pixel(windows, first_pixel);
  for (Index done = 0; done < pixels; done += WindowList::capacity) {
    const WindowList list(input, pixel, std::min(pixels - done, Index{WindowList::capacity}));
    each_window_span(
        windows, first_step,
        steps, [&](const WindowSpan& span, Index step) __attribute__((always_inline)) {
          list.read(span, target.at(done, step));
        });
  }
}

/// `read_windows`, in the best way that there is.
template <class T>
WOOTZ_INLINE void read_any_windows(const Windows& windows, const T* input, Index first_pixel,
                                   Index pixels, Index first_step, Index steps, Lines target) {
  if constexpr (std::is_same_v<T, WordElement>) {
    if (WindowList::suits(windows))
      return read_listed_windows(windows, input, first_pixel, pixels, first_step, steps, target);
  }
  read_windows(windows, input, first_pixel, pixels, first_step, steps, target);
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
