#pragma once

// quantize_fp8. A block is read twice, the second time from cache unless it is large.

#include "cpu/isa/coding.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Calls `body(values, row, column, count)` for each vector of a block, padded with zeros.
template <class T, class Body>
WOOTZ_INLINE void each_vector_of(const Block x, Index rows, Index columns, const Body& body) {
  const Index whole = x.column_stride == 1 ? columns & -lanes : 0;
  for (Index row = 0; row < rows; ++row) {
    const T* const line = static_cast<const T*>(x.data) + row * x.row_stride;
    Index i = 0;
    for (; i < whole; i += lanes) body(load(line + i), row, i, Index{lanes});
    for (; i < columns; i += lanes) {
      const Index count = std::min<Index>(lanes, columns - i);
      body(load_some(line + i * x.column_stride, x.column_stride, count), row, i, count);
    }
  }
}

WOOTZ_INLINE auto is_finite(Floats x) { return absolute(x) < __builtin_inff(); }

/// Magnitudes are ordered like their bits, which take less time to compare.
WOOTZ_INLINE Floats larger_magnitude(Floats x, Floats y) {
  return Floats(Integers(x) > Integers(y) ? Integers(x) : Integers(y));
}

WOOTZ_INLINE Floats finite_magnitude(Floats x) { return is_finite(x) ? absolute(x) : Floats{}; }

template <class T>
WOOTZ_INLINE Floats largest_of(const Block& x, Index rows, Index columns) {
  Floats largest{};
  each_vector_of<T>(x, rows, columns, [&](Floats values, Index, Index, Index) {
    largest = larger_magnitude(largest, finite_magnitude(values));
  });
  return across_lanes(
      largest, [](Floats y, Floats z) { return larger_magnitude(y, z); }, each_lane);
}

/// It is a normal number, so that its reciprocal is finite.
WOOTZ_INLINE Floats fp8_scale(Floats largest) {
  const Floats scale = larger_magnitude(largest / e4m3_format.largest, broadcast(0x1p-126F));
  return largest == 0 ? broadcast(1) : scale;
}

/// `factor(column)` gives the reciprocals of the scales from that column on.
template <class T, class Factor>
WOOTZ_INLINE void encode_fp8(const Block& x, const Block codes, Index rows, Index columns,
                             const Factor& factor) {
  each_vector_of<T>(x, rows, columns, [=](Floats values, Index row, Index column, Index count) {
    const Bits nearest = e4m3_format.encode(values * factor(column));
    const Bytes bytes = low_bytes(is_finite(values) ? nearest : Bits{} + 0x7F);
    Byte* const target =
        static_cast<Byte*>(codes.data) + row * codes.row_stride + column * codes.column_stride;
    if (count == lanes && codes.column_stride == 1) return store_bytes(target, bytes);
    for (Index lane = 0; lane < count; ++lane) target[lane * codes.column_stride] = bytes[lane];
  });
}

/// For one row of blocks that are one column wide.
template <class T>
void quantize_fp8_columns(const Fp8Patch& patch) {
  alignas(line_bytes) float factors[most_fp8_columns];
  for (Index i = 0; i < patch.columns; i += lanes) store(factors + i, Floats{});
  each_vector_of<T>(patch.x, patch.rows, patch.columns, [&](Floats values, Index, Index i, Index) {
    store(factors + i, larger_magnitude(load(factors + i), finite_magnitude(values)));
  });
  for (Index i = 0; i < patch.columns; i += lanes) {
    const Floats scales = fp8_scale(load(factors + i));
    store_some(static_cast<float*>(patch.scales.at(0, i).data), patch.scales.column_stride,
               patch.columns - i, scales);
    store(factors + i, 1 / scales);
  }
  encode_fp8<T>(patch.x, patch.codes, patch.rows, patch.columns,
                [&](Index i) { return load(factors + i); });
}

/// For one row of wider blocks. The scales of neighbours are worked out side by side.
template <class T>
void quantize_fp8_blocks(const Fp8Patch& patch, Index width) {
  for (Index first = 0, block = 0; first < patch.columns; first += lanes * width, block += lanes) {
    const Index end = std::min(first + lanes * width, patch.columns);
    Floats largest{};
    std::uint32_t count = 0;
    for (Index column = first; column < end; column += width, ++count) {
      const Floats own =
          largest_of<T>(patch.x.at(0, column), patch.rows, std::min(width, end - column));
      largest = lane_numbers(each_lane) == count ? own : largest;
    }
    const Floats scales = fp8_scale(largest);
    store_some(static_cast<float*>(patch.scales.at(0, block).data), patch.scales.column_stride,
               count, scales);
    const Floats factors = 1 / scales;
    for (Index column = first, lane = 0; column < end; column += width, ++lane) {
      const Floats factor = broadcast(factors[lane]);
      encode_fp8<T>(patch.x.at(0, column), patch.codes.at(0, column), patch.rows,
                    std::min(width, end - column), [=](Index) { return factor; });
    }
  }
}

inline void quantize_fp8(const Fp8Patch& patch, Index block_rows, Index block_columns) {
  with_elements(patch.x, [&]<class T>(const T* /*data*/) {
    for (Index row = 0, block = 0; row < patch.rows; row += block_rows, ++block) {
      const Fp8Patch band{patch.x.at(row, 0), patch.codes.at(row, 0), patch.scales.at(block, 0),
                          std::min(block_rows, patch.rows - row), patch.columns};
      block_columns == 1 ? quantize_fp8_columns<T>(band)
                         : quantize_fp8_blocks<T>(band, block_columns);
    }
  });
}

inline float measure_fp8_part(const Fp8Patch& part) {
  float largest = 0;
  with_elements(part.x, [&]<class T>(const T* /*data*/) {
    largest = largest_of<T>(part.x, part.rows, part.columns)[0];
  });
  return largest;
}

inline float encode_fp8_part(const Fp8Patch& part, float largest) {
  const Floats scale = fp8_scale(broadcast(largest));
  const Floats factor = 1 / scale;
  with_elements(part.x, [&]<class T>(const T* /*data*/) {
    encode_fp8<T>(part.x, part.codes, part.rows, part.columns, [=](Index) { return factor; });
  });
  return scale[0];
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
