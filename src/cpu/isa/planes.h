#pragma once

// Reads the windows of a convolution whose channels are planes. A line holds one tap of one channel
// for many pixels, so it is a shifted copy of its plane.

#include "cpu/isa/windows.h"
#include "cpu/prefetch.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

template <int... Lane>
WOOTZ_INLINE Floats even_then_odd_lanes(Floats x, Floats y,
                                        std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(x, y, (2 * Lane + (2 * Lane >= lanes ? 1 : 0))...);
}

/// Half a vector, with every other element of the words.
WOOTZ_INLINE Halves even_elements(Floats words) {
  if constexpr (word_depth == 2) return narrow(as_bits(words));
  return low_half(even_then_odd_lanes(words, words, each_lane));
}

/// `load_few_words` with a stride of 2.
template <class T>
WOOTZ_INLINE Floats load_every_other(const T* source, Index count) {
#ifdef WOOTZ_AVX512
  const std::uint64_t mask = ~std::uint64_t{0} >> (65 - 2 * count);
  const Bits evens = 2 * lane_numbers(each_lane);
  if constexpr (sizeof(T) == 4) {
    return _mm512_permutex2var_ps(_mm512_maskz_loadu_ps(mask, source), __m512i(evens),
                                  _mm512_maskz_loadu_ps(mask >> lanes, source + lanes));
  } else if constexpr (word_depth == 2) {
    return Floats(_mm512_permutex2var_epi16(
        _mm512_maskz_loadu_epi16(mask, source), __m512i(evens * 0x20002 + 0x20000),
        _mm512_maskz_loadu_epi16(mask >> 2 * lanes, source + 2 * lanes)));
  } else {
    const auto pairs = Bits(_mm512_maskz_loadu_epi16(mask, source));
    return std::is_same_v<T, Float16> ? from_float16(narrow(pairs)) : as_floats(pairs << 16);
  }
#else
  if (count == lanes) return even_then_odd_lanes(load(source), load(source + lanes - 1), each_lane);
  if (!has_masked_loads<T> || 2 * count <= lanes) return load_some(source, 2, count);
  return even_then_odd_lanes(load(source), load_few(source + lanes - 1, 2 * count - lanes),
                             each_lane);
#endif
}

/// One tap's samples in several planes.
template <class T>
struct PlaneRows {
  const T* data;
  Index plane_stride;
  Index planes;
  Index ahead;  ///< To the planes that the next call reads.

  /// Copies `count` samples, `stride` apart, from each. It may write up to a vector more.
  WOOTZ_INLINE void copy(Index stride, Index count, Lines target) const {
    const auto each_plane = [&](Index i, const auto& read) {
      for (Index plane = 0; plane < planes; ++plane) {
        const T* const source = data + plane * plane_stride + i * stride;
        prefetch_to_l2(source + ahead);
        store_bytes(target.at(plane, i).data, read(source));
      }
    };
    // Short rows take one load, and a store that seldom crosses a cache line.
    if (stride == 2 && 2 * count <= vector_elements) {
      return each_plane(
          0, [&](const T* at) { return even_elements(load_few_words(at, 1, 2 * count - 1)); });
    }
    if (count < vector_elements) {
      if (stride == 2)
        return each_plane(0, [&](const T* at) { return load_every_other(at, count); });
      return each_plane(0, [&](const T* at) { return load_few_words(at, stride, count); });
    }
    // The last vector overlaps its neighbour.
    const Index last = count - vector_elements;
    const auto each_vector = [&](const auto& read) {
      for (Index plane = 0; plane < planes; ++plane) {
        const T* const source = data + plane * plane_stride;
        WordElement* const line = target.at(plane, 0).data;
        for (Index i = 0; i < last; i += vector_elements) {
          prefetch_to_l2(source + i * stride + ahead);
          store_bytes(line + i, read(source + i * stride));
        }
        prefetch_to_l2(source + last * stride + ahead);
        store_bytes(line + last, read(source + last * stride));
      }
    };
    if (stride == 1) return each_vector([](const T* at) { return load_words(at); });
    if (stride == 2)
      return each_vector([](const T* at) { return load_every_other(at, vector_elements); });
    each_vector([&](const T* at) { return load_some_words(at, stride, vector_elements); });
  }
};

/// The first output from which a tap at `reach` reads nothing before `position`.
WOOTZ_INLINE Index first_reaching(const ConvAxis& axis, Index reach, Index position) {
  const Index distance = position - axis.origin - reach;
  if (distance <= 0) return 0;
  return std::min(axis.stride <= 2 ? (distance + axis.stride - 1) >> (axis.stride - 1)
                                   : ceil_div(distance, axis.stride),
                  axis.output);
}

/// Reads a tap for `count` pixels, which lie in `rows` rows of the output that continue each other.
template <class T>
WOOTZ_INLINE void read_tap(PlaneRows<T> source, const Pixel& pixel, Index rows, Index count,
                           const Index (&tap)[3], Lines target) {
  const ConvAxis* const axes = pixel.windows.axes;
  const Index z = pixel.start(0) + tap[0] * axes[0].dilation;
  const Index y = pixel.start(1) + tap[1] * axes[1].dilation;
  const Index reach = tap[2] * axes[2].dilation;
  const Index width = axes[2].output;
  const Index left = first_reaching(axes[2], reach, 0) - pixel.place[2];
  const Index right = first_reaching(axes[2], reach, axes[2].input) - pixel.place[2];
  const Index top = clamped(-y, 0, rows);
  const Index bottom = clamped(axes[1].input - y, 0, rows);
  const Index begin = clamped(top * width + left, 0, count);
  const Index end = clamped((bottom - 1) * width + right, 0, count);
  if (!is_inside(axes[0], z) || top >= bottom || left >= right || begin >= end) {
    return target.clear(source.planes, count);
  }
  if (begin > 0) target.clear(source.planes, begin);
  source.data += z * axes[0].input_stride + y * axes[1].input_stride +
                 (pixel.start(2) + reach + begin * axes[2].stride) * axes[2].input_stride;
  source.copy(std::min(axes[2].stride, axes[2].input) * axes[2].input_stride, end - begin,
              target.at(0, begin));
  if (end < count) target.at(0, end).clear(source.planes, count - end);
  // Between two rows, the copy has brought samples where the padding belongs.
  for (Index gap = right; gap < left + width; ++gap) {
    const Index first = top * width + gap + (top * width + gap < begin ? width : 0);
    for (Index plane = 0; first < end && plane < source.planes; ++plane) {
      WordElement* const line = target.at(plane, 0).data;
      for (Index i = first; i < end; i += width) line[i] = {};
    }
  }
}

/// Reads some steps of some pixels, with a line for each step.
template <class T>
[[gnu::noinline]] void read_planes(const Windows windows, const T* input, Index first_step,
                                   Index steps, Index first_pixel, Index pixels, Lines target) {
  const ConvAxis* const axes = windows.axes;
  const Index taps = axes[0].taps * axes[1].taps * axes[2].taps;
  const Index first_row = first_step % taps / axes[2].taps;
  const Index first_tap[3] = {first_row / axes[1].taps, first_row % axes[1].taps,
                              first_step % axes[2].taps};
  // The first `longer` taps come in one plane more than the others.
  const Index planes = steps / taps;
  const Index longer = steps % taps;
  input += first_step / taps * windows.channel_stride;
  for (Index done = 0; done < pixels;) {
    const Pixel pixel(windows, first_pixel + done);
    Index count = 0;
    Index rows = 0;
    do {
      count += rows++ == 0 ? pixel.left_in_row() : axes[2].output;
    } while (windows.rows_continue && count < pixels - done &&
             pixel.place[1] + rows < axes[1].output);
    count = std::min(count, pixels - done);
    const T* plane = input + pixel.image * windows.image_stride;
    Index tap[3] = {first_tap[0], first_tap[1], first_tap[2]};
    for (Index line = 0; line < std::min(steps, taps); ++line) {
      const PlaneRows<T> source{plane, windows.channel_stride, planes + (line < longer ? 1 : 0),
                                (planes + 1) * windows.channel_stride};
      read_tap(source, pixel, rows, count, tap, {target.at(line, done).data, taps * target.stride});
      for (int i = 2; i >= 0 && ++tap[i] == axes[i].taps; --i) {
        tap[i] = 0;
        if (i == 0) plane += windows.channel_stride;
      }
    }
    done += count;
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
