#pragma once

// Lines of quantized weights, decoded into L1: as packed A, or as a patch of B that the packer
// or the stream loop then reads as a plain operand.

#include "cpu/isa/code_lines.h"
#include "cpu/isa/decoders.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

template <class D>
WOOTZ_INLINE void decode_step(const D& decoder, const Byte* bytes, WordElement* target) {
  constexpr int vectors = D::step / (lanes * word_depth);
  if constexpr (vectors == 0) {
    store(target, decoder.values(bytes, 0));
  } else {
    // All loads come first, because a store could alias them.
    Floats words[vectors];
    WOOTZ_UNROLL
    for (int v = 0; v < vectors; ++v) words[v] = decoder.words(bytes, v);
    WOOTZ_UNROLL
    for (int v = 0; v < vectors; ++v) store_bytes(target + v * lanes * word_depth, words[v]);
  }
}

/// Decoded values in L1.
struct Decoded {
  WordElement* data;
  Index stride;
  Index lines;
  Index count;  ///< In a line, which has room for whole groups.

  Block block() const {
    return {data, word_depth == 1 ? DType::float32 : DType::bfloat16, stride, 1};
  }
};

template <class D>
[[gnu::noinline]] void decode_contiguous(const Block& words, const GroupTable table,
                                         Index group_size, const Decoded out) {
  const auto* const data = static_cast<const Byte*>(words.data);
  const Index line_step = words.row_stride * words.element_bytes();
  for (Index line = 0, group = 0; line < out.lines; ++line) {
    const Byte* bytes = data + line * line_step;
    prefetch_to_l2(bytes + out.lines * line_step, out.count / D::step * D::step_bytes);
    WordElement* target = out.data + line * out.stride;
    for (const WordElement* const end = target + out.count; target < end; ++group) {
      const D decoder = table.decoder<D>(group);
      const WordElement* const group_end = target + group_size;
      do {
        decode_step(decoder, bytes, target);
        bytes += D::step_bytes;
        target += D::step;
      } while (target != group_end);
    }
  }
}

/// The most that `decode_lines` takes at once.
inline constexpr Index most_decoded_lines = 16;
inline constexpr Index most_decoded_codes = (packed_a_stride - line_words) * word_depth;

/// For groups of 1.
inline void decode_bytes(const CodedBlock& block, const Block words, const Decoded out) {
  alignas(line_bytes) float scales[most_decoded_codes + lanes];
  const Index end = padded_count(block, out.count);
  for (Index i = out.count & -lanes; i < end; i += lanes) store(scales + i, Floats{});
  for (Index line = 0; line < out.lines; ++line) {
    if (line == 0 || ((block.first_line + line) & (block.group_lines - 1)) == 0) {
      widen_floats(block.at(line, 0).scales, 1, out.count, scales);
    }
    const auto* const bytes = static_cast<const Byte*>(words.at(line, 0).data);
    prefetch_to_l2(bytes + out.lines * words.row_stride, out.count);
    for (Index i = 0; i < end; i += ByteDecoder::step) {
      decode_step(ByteDecoder{scales + i}, bytes + i, out.data + line * out.stride + i);
    }
  }
}

/// It also prefetches as many lines as follow these.
[[gnu::noinline]] inline void decode_lines(const CodedBlock& block, const Decoded& out) {
  std::uint32_t copies[most_decoded_lines * most_decoded_codes / 4];
  const Block words = contiguous_groups(block, out.lines, out.count, copies);
  if (block.group == 1) return decode_bytes(block, words, out);
  GroupStorage<most_decoded_lines * most_decoded_codes / least_group> storage;
  const GroupTable table = storage.filled(block, out.lines, block.groups_for(out.count));
  with_decoder(block, [&]<class D>() { decode_contiguous<D>(words, table, block.group, out); });
  // An infinite scale has turned the zeros that pad a short group into NaN.
  const Index padding = padded_count(block, out.count) - out.count;
  for (Index line = 0; padding > 0 && line < out.lines; ++line) {
    __builtin_memset(out.data + line * out.stride + out.count, 0, padding * sizeof *out.data);
  }
}

/// `pack_rows` for lines of codes.
inline void decode_rows(const CodedBlock& a, Index rows, Index k, float* packed, Index row_words) {
  auto* const elements = reinterpret_cast<WordElement*>(packed);
  const Index stride = row_words * word_depth;
  // Only half a vector can be missing, after an odd number of the smallest groups.
  for (Index row = 0; k % (lanes * word_depth) != 0 && row < rows; ++row) {
    store(elements + row * stride + k, Floats{});
  }
  for (Index row = 0; row < rows; row += most_decoded_lines) {
    for (Index first = 0; first < k; first += most_decoded_codes) {
      decode_lines(a.at(row, first), {elements + row * stride + first, stride,
                                      std::min(most_decoded_lines, rows - row),
                                      std::min(most_decoded_codes, k - first)});
    }
  }
}

/// Calls `body(patch, row, column)` with each decoded patch of a block of rows of codes.
template <class Body>
WOOTZ_INLINE void each_decoded_patch(const CodedBlock& block, Index rows, Index columns,
                                     const Body& body) {
  constexpr Index width = max_block_words * word_depth;
  constexpr Index stride = width + line_words * word_depth;
  alignas(line_bytes) WordElement values[stream_k * stride];
  for (Index row = 0; row < rows; row += stream_k) {
    for (Index column = 0; column < columns; column += width) {
      const Decoded patch{values, stride, std::min<Index>(stream_k, rows - row),
                          std::min(width, columns - column)};
      decode_lines(block.at(row, column), patch);
      body(patch, row, column);
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
