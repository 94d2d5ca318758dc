#pragma once

// The dot loop's products with quantized columns, which are decoded in registers.

#include "cpu/isa/decoders.h"
#include "cpu/isa/epilogue.h"
#include "cpu/isa/lookahead.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

// Fewer accumulators than for plain columns leave room for each column's decoder.

inline constexpr int coded_dot_columns = vector_registers / 8;

#ifdef WOOTZ_BFLOAT16_PAIRS
/// Groups of half a vector of words, two at a time. The planner leaves no odd one.
template <class D>
struct TwoGroups {
  static constexpr int step = 2 * D::step;
  static constexpr int step_bytes = 2 * D::step_bytes;
  static constexpr int groups = 2;
  static constexpr float dot_unit = D::dot_unit;

  TwoGroups() = default;
  WOOTZ_INLINE TwoGroups(const float* scales, const float* biases)
      : first(scales, biases), second(scales + 1, biases + 1) {}

  WOOTZ_INLINE Floats dot_words(const Byte* bytes, int /*index*/) const {
    const Bits is_second = lane_numbers(each_lane) / 2 % 2 * 0x00100010;
    return first.look_up_pairs(second,
                               __m512i((Bits(nibbles_for_dots(bytes)) & 0x000F000F) | is_second));
  }

  D first, second;
};

template <class D>
using DotDecoder = std::conditional_t<(D::step < lanes * word_depth), TwoGroups<D>, D>;
#else
template <class D>
using DotDecoder = D;
#endif

/// `coded_dot_columns` columns of a block along K.
struct CodedColumns {
  const Byte* bytes[coded_dot_columns];
  Index first_groups[coded_dot_columns];  ///< In the table.
  GroupTable table;
  Index groups;
  Index group_size;
  Lookahead ahead;  ///< Fetched once for each cache line of a column.
};

/// Adds the products of `Rows` rows of packed A and the columns to the accumulators.
template <class D, int Rows>
[[gnu::noinline]] void dot_codes(const float* a, Index a_stride, CodedColumns& columns,
                                 Accumulators accumulators) {
  constexpr int vectors = D::step / (lanes * word_depth);
  // One row has too few sums to hide their latency, so neighbouring vectors get their own.
  constexpr int chains = Rows == 1 && vectors > 1 ? 2 : 1;
  CodedColumns b = columns;
  const Index group_bytes = b.group_size * D::groups / D::step * D::step_bytes;
  Floats sums[Rows * chains][4] = {};
  Index offset = 0;
  Index fetched = 0;
  for (Index group = 0; group < b.groups; group += D::groups) {
    D decoders[coded_dot_columns];
    WOOTZ_UNROLL
    for (int i = 0; i < coded_dot_columns; ++i)
      decoders[i] = b.table.decoder<D>(b.first_groups[i] + group);
    const Index group_end = offset + group_bytes;
    for (; fetched < group_end; fetched += line_bytes) b.ahead.fetch<coded_dot_columns>();
    do {
      WOOTZ_UNROLL
      for (int v = 0; v < vectors; ++v, a += lanes) {
        WOOTZ_UNROLL
        for (int i = 0; i < coded_dot_columns; ++i) {
          const Floats words = decoders[i].dot_words(b.bytes[i] + offset, v);
          WOOTZ_UNROLL
          for (int row = 0; row < Rows; ++row) {
            Floats& sum = sums[row + v % chains][i];
            sum = multiply_add(load(a + row * a_stride), words, sum);
          }
        }
      }
      offset += D::step_bytes;
    } while (offset != group_end);
  }
  columns.ahead = b.ahead;
  WOOTZ_UNROLL
  for (int i = 0; chains > 1 && i < coded_dot_columns; ++i) sums[0][i] += sums[chains - 1][i];
  WOOTZ_UNROLL
  for (int row = 0; row < Rows; ++row) {
    using Results = float __attribute__((vector_size(4 * coded_dot_columns)));
    const Floats total = D::dot_unit * sum_lanes(sums[row]);
    float* const sum = accumulators.at(row, 0).data;
    store_bytes(sum, load_bytes<Results>(sum) + load_bytes<Results>(&total));
  }
}

using DotCodes = void (*)(const float*, Index, CodedColumns&, Accumulators);

/// For 1 to `coded_dot_rows` rows.
template <class D>
inline constexpr DotCodes dots_of[coded_dot_rows] = {dot_codes<D, 1>, dot_codes<D, 2>,
                                                     dot_codes<D, 3>, dot_codes<D, 4>};

/// Adds the product of packed A and `k` codes of each line of `b`, which are contiguous whole
/// groups.
[[gnu::noinline]] inline void dot_coded(Index rows, Index columns, const CodedBlock& b, Index k,
                                        const Workspace& space) {
  const Index a_stride = space.block_words + line_words;
#ifdef WOOTZ_AVX512
  if (b.bits == 4) {
    update({space.a, a_stride}, rows, words_in(k),
           [](Floats x, Index, Index) { return arrange_for_dots(x); });
  }
#endif
  const DotCodes* dots = nullptr;
  with_decoder(b, [&]<class D>() { dots = dots_of<DotDecoder<D>>; });
  const Index groups = b.groups_in(k);
  const Index passes = ceil_div(rows, coded_dot_rows);
  const Index rows_per_pass = ceil_div(rows, passes);
  const Index step = ceil_div(line_bytes, passes);
  // Memory takes about as long to answer as this many bytes take to multiply.
  constexpr Index bytes_ahead = 8192;
  const Index columns_ahead = round_up(ceil_div(bytes_ahead, k * b.bits / 8), coded_dot_columns);
  // Short columns share the time that it takes to start widening their scales.
  constexpr Index most_groups = coded_dot_columns * most_dot_codes / least_group;
  constexpr Index few_groups = 256;
  const Index band = round_up(ceil_div(few_groups, groups), coded_dot_columns);
  GroupStorage<most_groups> storage;
  CodedColumns piece{{}, {}, {}, groups, b.group, {}};
  const auto* const data = static_cast<const Byte*>(b.words.data);
  const Index line_step = b.words.row_stride * b.words.element_bytes();
  for (Index first = 0; first < columns; first += band) {
    const Index end = std::min(first + band, columns);
    piece.table = storage.filled(b.at(first, 0), end - first, groups);
    for (Index column = first; column < end; column += coded_dot_columns) {
      // Past the edge the last column is repeated, into the padding of the accumulators.
      WOOTZ_UNROLL
      for (int i = 0; i < coded_dot_columns; ++i) {
        const Index line = std::min(column + i, end - 1);
        piece.bytes[i] = data + line * line_step;
        piece.first_groups[i] = (line - first) * groups;
      }
      piece.ahead = Lookahead::along(b.words.at(column + columns_ahead, 0), step);
      for (Index row = 0; row < rows; row += rows_per_pass) {
        dots[std::min(rows_per_pass, rows - row) - 1](space.a + row * a_stride, a_stride, piece,
                                                      space.accumulators.at(row, column));
      }
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
