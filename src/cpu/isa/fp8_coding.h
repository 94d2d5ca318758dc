#pragma once

// quantize_fp8. A first pass over a patch finds its scales. The second one encodes it from cache,
// while it prefetches the next patch.

#include "cpu/isa/coding.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Calls `body(values, position)` for each vector of a line, padded with zeros.
template <class T, class Body>
WOOTZ_INLINE void each_vector_of(const Block line, Index count, const Body& body) {
  const T* const data = static_cast<const T*>(line.data);
  const Index whole = line.column_stride == 1 ? count & -lanes : 0;
  Index i = 0;
  for (; i < whole; i += lanes) body(load(data + i), i);
  for (; i < count; i += lanes) {
    body(load_some(data + i * line.column_stride, line.column_stride, count - i), i);
  }
}

WOOTZ_INLINE auto is_finite(Floats x) { return absolute(x) < __builtin_inff(); }

/// Magnitudes are ordered like their bits, which take less time to compare.
WOOTZ_INLINE Floats larger_magnitude(Floats x, Floats y) {
  return Floats(Integers(x) > Integers(y) ? Integers(x) : Integers(y));
}

WOOTZ_INLINE Floats finite_magnitude(Floats x) { return is_finite(x) ? absolute(x) : Floats{}; }

/// Lane by lane, and at least `largest`.
template <class T>
WOOTZ_INLINE Floats largest_in_line(const Block& line, Index count, Floats largest) {
  each_vector_of<T>(line, count, [&](Floats values, Index /*position*/) {
    largest = larger_magnitude(largest, finite_magnitude(values));
  });
  return largest;
}

WOOTZ_INLINE float largest_lane(Floats x) {
  return across_lanes(
      x, [](Floats y, Floats z) { return larger_magnitude(y, z); }, each_lane)[0];
}

/// It is a normal number, so that its reciprocal is finite.
WOOTZ_INLINE Floats fp8_scale(Floats largest) {
  const Floats scale = larger_magnitude(largest / e4m3_format.largest, broadcast(0x1p-126F));
  return largest == 0 ? broadcast(1) : scale;
}

WOOTZ_INLINE void store_fp8_scales(const Block& scales, const float* largest, Index count) {
  for (Index i = 0; i < count; i += lanes) {
    store_some(static_cast<float*>(scales.at(0, i).data), scales.column_stride, count - i,
               fp8_scale(load(largest + i)));
  }
}

/// For a row of blocks that are one column wide.
template <class T>
void find_column_scales(const Block x, Index rows, Index columns, const Block& scales) {
  alignas(line_bytes) float largest[most_fp8_columns];
  for (Index i = 0; i < columns; i += lanes) store(largest + i, Floats{});
  for (Index row = 0; row < rows; ++row) {
    each_vector_of<T>(x.at(row, 0), columns, [&](Floats values, Index i) {
      store(largest + i, larger_magnitude(load(largest + i), finite_magnitude(values)));
    });
  }
  store_fp8_scales(scales, largest, columns);
}

/// For a row of wider blocks, of which neighbours are read together, for longer runs of memory.
template <class T>
void find_block_scales(const Block x, Index rows, Index columns, Index width, const Block& scales) {
  for (Index first = 0, done = 0; first < columns; first += lanes * width, done += lanes) {
    const Index end = std::min(first + lanes * width, columns);
    Floats by_lane[lanes];
    float largest[lanes] = {};
    Index block = 0;
    for (Index row = 0; row < rows; ++row) {
      block = 0;
      for (Index column = first; column < end; column += width, ++block) {
        by_lane[block] = largest_in_line<T>(x.at(row, column), std::min(width, end - column),
                                            row > 0 ? by_lane[block] : Floats{});
      }
    }
    for (Index i = 0; i < block; ++i) largest[i] = largest_lane(by_lane[i]);
    store_fp8_scales(scales.at(0, done), largest, block);
  }
}

/// `factor(position)` gives the reciprocals of the scales. It stores whole vectors.
template <class T, class Factor>
WOOTZ_INLINE void encode_fp8_line(const Block& x, Index count, Index ahead, const Factor& factor,
                                  Byte* codes) {
  const T* const next = static_cast<const T*>(x.data) + ahead;
  each_vector_of<T>(x, count, [=](Floats values, Index i) {
    prefetch_to_l2(next + i);
    const Bits nearest = e4m3_format.encode(values * factor(i));
    store_bytes(codes + i, low_bytes(is_finite(values) ? nearest : Bits{} + 0x7F));
  });
}

/// Encodes `count` columns of a row, from `first` on. Blocks wider than a column are whole vectors.
template <class T>
WOOTZ_INLINE void encode_fp8_row(const Fp8Patch& patch, Index row, Index first, Index count,
                                 Byte* codes) {
  const Block x = patch.x.at(row, first);
  const Index width = patch.block_columns;
  const Block scales = patch.scales.at(row / patch.block_rows, first / width);
  const auto* scale = static_cast<const float*>(scales.data);
  if (width == 1) {
    const auto factor = [=](Index i) {
      return 1 / load_some(scale + i * scales.column_stride, scales.column_stride, count - i);
    };
    return encode_fp8_line<T>(x, count, patch.ahead, factor, codes);
  }
  for (Index i = 0; i < count; i += width, scale += scales.column_stride) {
    const Floats factor = broadcast(1 / *scale);
    encode_fp8_line<T>(
        x.at(0, i), std::min(width, count - i), patch.ahead, [=](Index) { return factor; },
        codes + i);
  }
}

/// From rows that lie `stride` apart.
inline void store_codes(const Byte* source, Index stride, Index rows, Index columns,
                        const Block codes) {
  auto* const target = static_cast<Byte*>(codes.data);
  const bool transposes = codes.row_stride == 1 && rows % byte_square == 0;
  const Index done = transposes ? columns & -byte_square : 0;
  for (Index column = 0; column < done; column += byte_square) {
    for (Index row = 0; row < rows; row += byte_square) {
      transpose_bytes(source + row * stride + column, stride,
                      target + column * codes.column_stride + row, codes.column_stride);
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = done; column < columns; ++column) {
      target[row * codes.row_stride + column * codes.column_stride] = source[row * stride + column];
    }
  }
}

/// Whole pieces of contiguous codes are stored directly, and the others pass through L1.
template <class T>
void encode_fp8(const Fp8Patch& patch) {
  constexpr Index piece = 128;
  const Block& codes = patch.codes;
  const Index direct = codes.column_stride == 1 ? patch.columns & -piece : 0;
  for (Index row = 0; direct > 0 && row < patch.rows; ++row) {
    encode_fp8_row<T>(patch, row, 0, direct, static_cast<Byte*>(codes.at(row, 0).data));
  }
  alignas(line_bytes) Byte staged[fp8_transposed_rows * piece];
  for (Index row = 0; row < patch.rows; row += fp8_transposed_rows) {
    const Index rows = std::min(fp8_transposed_rows, patch.rows - row);
    for (Index column = direct; column < patch.columns; column += piece) {
      const Index count = std::min(piece, patch.columns - column);
      for (Index i = 0; i < rows; ++i) {
        encode_fp8_row<T>(patch, row + i, column, count, staged + i * piece);
      }
      store_codes(staged, piece, rows, count, codes.at(row, column));
    }
  }
}

inline void quantize_fp8(const Fp8Patch& patch) {
  with_elements(patch.x, [&]<class T>(const T* /*data*/) {
    for (Index row = 0, band = 0; row < patch.rows; row += patch.block_rows, ++band) {
      const Block x = patch.x.at(row, 0);
      const Block scales = patch.scales.at(band, 0);
      const Index rows = std::min(patch.block_rows, patch.rows - row);
      patch.block_columns == 1
          ? find_column_scales<T>(x, rows, patch.columns, scales)
          : find_block_scales<T>(x, rows, patch.columns, patch.block_columns, scales);
    }
    encode_fp8<T>(patch);
  });
}

inline float measure_fp8_part(const Fp8Patch& part) {
  Floats largest{};
  with_elements(part.x, [&]<class T>(const T* /*data*/) {
    for (Index row = 0; row < part.rows; ++row) {
      largest = largest_in_line<T>(part.x.at(row, 0), part.columns, largest);
    }
  });
  return largest_lane(largest);
}

inline float encode_fp8_part(Fp8Patch part, float largest) {
  float scale = fp8_scale(broadcast(largest))[0];
  part.scales = {&scale};
  with_elements(part.x, [&]<class T>(const T* /*data*/) { encode_fp8<T>(part); });
  return scale;
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
