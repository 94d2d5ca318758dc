#pragma once

// Copies of codes for the decoders, which read whole groups from contiguous lines.

#include "cpu/isa/decoders.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

inline constexpr int byte_square = 16;

template <int Half, class Vector, int... Lane>
WOOTZ_INLINE Vector zip_bytes(Vector x, Vector y, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(x, y, (Lane % 2 * byte_square + Half * 8 + Lane / 2)...);
}

WOOTZ_INLINE void transpose_bytes(const Byte* source, Index source_stride, Byte* target,
                                  Index target_stride) {
  using Line = Byte __attribute__((vector_size(byte_square)));
  constexpr std::make_integer_sequence<int, byte_square> each;
  Line lines[byte_square];
  WOOTZ_UNROLL
  for (int i = 0; i < byte_square; ++i) lines[i] = load_bytes<Line>(source + i * source_stride);
  WOOTZ_UNROLL
  for (int round = 0; round < 4; ++round) {
    Line zipped[byte_square];
    WOOTZ_UNROLL
    for (int i = 0; i < byte_square; i += 2) {
      zipped[i] = zip_bytes<0>(lines[i / 2], lines[i / 2 + 8], each);
      zipped[i + 1] = zip_bytes<1>(lines[i / 2], lines[i / 2 + 8], each);
    }
    WOOTZ_UNROLL
    for (int i = 0; i < byte_square; ++i) lines[i] = zipped[i];
  }
  WOOTZ_UNROLL
  for (int i = 0; i < byte_square; ++i) store_bytes(target + i * target_stride, lines[i]);
}

/// Copies the elements from `first` to `length` of each line.
template <class T>
WOOTZ_INLINE void gather_elements(const Block source, Index lines, Index first, Index length,
                                  T* target, Index stride) {
  const auto* const data = static_cast<const T*>(source.data);
  for (Index i = first; i < length; ++i) {
    for (Index line = 0; line < lines; ++line) {
      target[line * stride + i] = data[line * source.row_stride + i * source.column_stride];
    }
  }
}

/// The codes that a decoder reads of a line of `count`.
WOOTZ_INLINE Index padded_count(const CodedBlock& block, Index count) {
  const Index unit = block.group > 1 ? block.group : ByteDecoder::step;
  return (count + unit - 1) & -unit;
}

/// The words of `count` codes of each line, copied to `memory` if they are not contiguous or end
/// within a group.
inline Block contiguous_groups(const CodedBlock& block, Index lines, Index count,
                               std::uint32_t* memory) {
  const Block words = block.words;
  const Index length = block.words_for(count);
  const Index stride = block.words_for(padded_count(block, count));
  if (words.column_stride == 1 && length == stride) return words;
  if (!block.has_bytes()) {
    gather_elements(words, lines, 0, length, memory, stride);
    return {memory, words.dtype, stride, 1};
  }
  const auto* const data = static_cast<const Byte*>(words.data);
  auto* const bytes = reinterpret_cast<Byte*>(memory);
  Index done = words.column_stride == 1 ? length : 0;
  for (Index line = 0; line < lines; ++line) {
    __builtin_memcpy(bytes + line * stride, data + line * words.row_stride, done);
    __builtin_memset(bytes + line * stride + length, 0, stride - length);
  }
  if (words.row_stride == 1 && lines == byte_square) {
    for (; done + byte_square <= length; done += byte_square) {
      transpose_bytes(data + done * words.column_stride, words.column_stride, bytes + done, stride);
    }
  }
  gather_elements(words, lines, done, length, bytes, stride);
  return {memory, words.dtype, stride, 1};
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
