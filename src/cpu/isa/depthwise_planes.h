#pragma once

// One filter for each plane, with vectors along its pixels, so nothing is transposed. Each tap is a
// shifted load, whose mask stands for the padding. So it is only for types that have masked loads.

#include "cpu/isa/epilogue.h"
#include "cpu/isa/windows.h"
#include "cpu/prefetch.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

#ifdef WOOTZ_AVX512

/// Those of the `among` lanes whose position, moved by `shift`, holds a sample.
WOOTZ_INLINE LaneMask lanes_inside(const ConvAxis& axis, Bits positions, Index shift,
                                   LaneMask among = 0xFFFF) {
  return _mm512_mask_cmplt_epu32_mask(among, __m512i(positions + static_cast<std::uint32_t>(shift)),
                                      _mm512_set1_epi32(static_cast<int>(axis.input)));
}

WOOTZ_INLINE bool has_lanes(LaneMask mask) { return mask != 0; }

/// The even lanes of x and y, in the order that is quickest. `in_order` sorts them.
WOOTZ_INLINE Floats even_lanes(Floats x, Floats y) {
  return _mm512_permutex2var_ps(x, __m512i(2 * lane_numbers(each_lane)), y);
}

WOOTZ_INLINE Floats in_order(Floats evens) { return evens; }

#else

/// Only the sign bit of a lane counts.
WOOTZ_INLINE LaneMask lanes_inside(const ConvAxis& axis, Bits positions, Index shift,
                                   LaneMask among = ~Bits{}) {
  const Bits moved = positions + static_cast<std::uint32_t>(shift);
  return ~moved & (moved - static_cast<std::uint32_t>(axis.input)) & among;
}

WOOTZ_INLINE bool has_lanes(LaneMask mask) { return _mm256_movemask_ps(as_floats(mask)) != 0; }

WOOTZ_INLINE Floats even_lanes(Floats x, Floats y) {
  return __builtin_shufflevector(x, y, 0, 2, 8, 10, 4, 6, 12, 14);
}

WOOTZ_INLINE Floats in_order(Floats evens) {
  return __builtin_shufflevector(evens, evens, 0, 1, 4, 5, 2, 3, 6, 7);
}

#endif

/// Up to `Planes` planes, which share the work of finding the masks.
template <int Planes, int Stride, class T>
class PlaneProduct {
 public:
  /// The planes from `first` on. Those past the tile's last repeat it.
  WOOTZ_INLINE PlaneProduct(const DepthwiseSource& source, Index first)
      : axes_(source.layout.axes),
        filters_(source.tile.packed_filters + first),
        ahead_(Planes * source.tile.input.column_stride) {
    const Block& input = source.tile.input;
    WOOTZ_UNROLL
    for (Index i = 0; i < Planes; ++i) {
      planes_[i] = static_cast<const T*>(input.data) +
                   std::min(first + i, source.tile.groups - 1) * input.column_stride;
    }
  }

  /// A vector of outputs from `place` on. If it `wraps`, it runs on into the next rows.
  WOOTZ_INLINE void multiply(const Index (&place)[3], bool wraps, Accumulators results) const {
    const auto start = [&](int i) { return axes_[i].origin + place[i] * axes_[i].stride; };
    Bits rows{};
    Bits columns = lane_numbers(each_lane);
    for (Index end = axes_[2].output - place[2]; wraps && end < lanes; end += axes_[2].output) {
      const auto is_later = Bits(lane_numbers(each_lane) >= static_cast<std::uint32_t>(end));
      rows += is_later & 1;
      columns -= is_later & static_cast<std::uint32_t>(axes_[2].output);
    }
    prefetch_next_planes(row_at(start(0), start(1) + axes_[1].reach() / 2) + start(2));
    Floats sums[Planes] = {};
    const float* filter = filters_;
    for (Index i = 0, z = start(0); i < axes_[0].taps; ++i, z += axes_[0].dilation) {
      for (Index j = 0, y = start(1); j < axes_[1].taps; ++j, y += axes_[1].dilation) {
        const LaneMask in_rows = lanes_inside(axes_[1], rows, y);
        if (is_inside(axes_[0], z) && has_lanes(in_rows))
          add_row(sums, filter, row_at(z, y), start(2), columns, in_rows);
        filter += axes_[2].taps * lanes;
      }
    }
    WOOTZ_UNROLL
    for (int i = 0; i < Planes; ++i)
      store(results.at(i, 0).data, Stride == 2 ? in_order(sums[i]) : sums[i]);
  }

 private:
  WOOTZ_INLINE Index row_at(Index z, Index y) const {
    return z * axes_[0].input_stride + y * axes_[1].input_stride;
  }

  WOOTZ_INLINE void prefetch_next_planes(Index offset) const {
    for (int i = 0; i < Stride * Stride; ++i) {
      const Index line = ahead_ + offset + row_at(0, i / 2) + i % 2 * Index{lanes};
      WOOTZ_UNROLL
      for (const T* plane : planes_) prefetch_to_l2(plane + line);
    }
  }

  WOOTZ_INLINE void add_row(Floats (&sums)[Planes], const float* filter, Index row, Index x,
                            Bits columns, LaneMask in_rows) const {
    for (Index tap = 0; tap < axes_[2].taps; ++tap, x += axes_[2].dilation, filter += lanes) {
      const LaneMask low = lanes_inside(axes_[2], columns, x, in_rows);
      const LaneMask high = lanes_inside(axes_[2], columns, x + lanes);
      WOOTZ_UNROLL
      for (int i = 0; i < Planes; ++i) {
        const T* const source = planes_[i] + (row + x);
        Floats samples = load_lanes(source, low);
        if constexpr (Stride == 2) samples = even_lanes(samples, load_lanes(source + lanes, high));
        sums[i] += filter[i] * samples;
      }
    }
  }

  const ConvAxis* axes_;
  const float* filters_;  ///< Their taps lie a vector apart.
  Index ahead_;
  const T* planes_[Planes];
};

/// Computes some rows of the tile from (z, y) on, which continue each other in the output.
template <int Planes, int Stride, class T>
[[gnu::noinline]] void convolve_plane_rows(const DepthwiseSource& source, Index first_plane,
                                           Index z, Index y, Index rows) {
  constexpr Index capacity = 256;
  alignas(line_bytes) float memory[Planes][capacity + lanes];
  const Accumulators results{memory[0], capacity + lanes};
  const DepthwiseTile& tile = source.tile;
  const ConvAxis* const axes = source.layout.axes;
  const PlaneProduct<Planes, Stride, T> product(source, first_plane);
  Epilogue epilogue = tile.epilogue.at(0, first_plane).transposed();
  epilogue.out = epilogue.out.moved(z * axes[0].out_stride + y * axes[1].out_stride);
  const bool wraps = Stride == 1 && rows_continue(axes[1], axes[2]);
  const Index width = axes[2].output;
  const Index count = rows * tile.outputs[2];
  Index place[] = {tile.first[0] + z, tile.first[1] + y, tile.first[2]};
  for (Index finished = 0, done = 0; done < count;) {
    product.multiply(place, wraps, results.at(0, done - finished));
    const Index length = wraps ? lanes : std::min<Index>(width - place[2], lanes);
    done = std::min(done + length, count);
    for (place[2] += length; place[2] >= width; place[2] -= width) ++place[1];
    if (done < count && done - finished < capacity) continue;
    finish_by_rows(epilogue.at(0, finished), results,
                   std::min<Index>(Planes, tile.groups - first_plane), done - finished);
    finished = done;
  }
}

template <int Stride, class T>
WOOTZ_INLINE void convolve_planes_of(const DepthwiseSource& source) {
  const DepthwiseTile& tile = source.tile;
  const ConvAxis* const axes = source.layout.axes;
  const bool is_dense = tile.outputs[2] == axes[2].output && axes[1].out_stride == axes[2].output;
  const Index rows = is_dense ? tile.outputs[1] : 1;
  for (Index plane = 0; plane < tile.groups; plane += 2 * few_planes) {
    const auto convolve = tile.groups - plane > few_planes
                              ? convolve_plane_rows<2 * few_planes, Stride, T>
                              : convolve_plane_rows<few_planes, Stride, T>;
    for (Index z = 0; z < tile.outputs[0]; ++z) {
      for (Index y = 0; y < tile.outputs[1]; y += rows) convolve(source, plane, z, y, rows);
    }
  }
}

inline void convolve_planes(const DepthwiseSource& source) {
  with_operand(source.tile.input, [&]<class T>(const T*) {
    if constexpr (has_masked_loads<T>) {
      source.layout.axes[2].stride == 1 ? convolve_planes_of<1, T>(source)
                                        : convolve_planes_of<2, T>(source);
    }
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
