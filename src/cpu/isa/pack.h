#pragma once

// Packers turn any strides and type into words, and pad the last vector with zeros.
// A reader yields vectors from `lines` lines of `length` words; the first `whole` words of a line
// are contiguous and fill their vectors.

#ifdef WOOTZ_AMX
#include "cpu/isa/amx_kernel.h"
#else
#include "cpu/isa/micro_kernel.h"
#endif

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Fetches `count` elements if there are gaps between them. The hardware finds them too late.
template <class T>
WOOTZ_INLINE void prefetch_spaced(const T* first, Index stride, Index count) {
  const Index bytes = (stride < 0 ? -stride : stride) * Index{sizeof(T)};
  if (stride == 0 || stride == 1) return;
  // The elements of a cache line, rounded down to a power of two.
  const Index step = std::max<Index>(line_bytes >> (64 - __builtin_clzll(bytes - 1)), 1);
  for (Index i = 0; i < count; i += step) prefetch_to_l2(first + i * stride);
}

/// Reads an `outer` x `k` block in vectors that run along K.
template <class T>
struct AlongK {
  const T* data;
  Index outer_stride, k_stride, lines, k;
  Index length = words_in(k);
  Index whole = k_stride == 1 ? k / (lanes * word_depth) * lanes : 0;

  WOOTZ_INLINE const T* at(Index line, Index word) const {
    return data + line * outer_stride + word * word_depth;
  }
  WOOTZ_INLINE void prefetch(Index line, Index word) const { prefetch_to_l2(at(line, word)); }
  WOOTZ_INLINE Floats full(Index line, Index word) const { return load_words(at(line, word)); }
  WOOTZ_INLINE Floats part(Index line, Index word) const {
    const Index first = word * word_depth;
    const T* const source = at(line, 0) + first * k_stride;
    prefetch_spaced(source + lanes * outer_stride, k_stride, lanes * word_depth);
    return load_some_words(source, k_stride, k - first);
  }
};

/// Reads an `outer` x `k` block in vectors that run across K.
template <class T>
struct AcrossK {
  const T* data;
  Index k_stride, length, k;
  Index outer_stride = 1;
  Index lines = words_in(k);
  Index whole = outer_stride == 1 ? length / lanes * lanes : 0;

  WOOTZ_INLINE const T* at(Index word, Index outer) const {
    return data + word * word_depth * k_stride + outer;
  }
  WOOTZ_INLINE void prefetch(Index word, Index outer) const {
    for (int i = 0; i < word_depth; ++i) prefetch_to_l2(at(word, outer) + i * k_stride);
  }
  WOOTZ_INLINE bool has(Index word, int i) const { return i == 0 || word * word_depth + i < k; }
  WOOTZ_INLINE Floats full(Index word, Index outer) const {
    return make_words(
        [&](int i) { return has(word, i) ? load(at(word, outer) + i * k_stride) : Floats{}; });
  }
  WOOTZ_INLINE Floats part(Index word, Index outer) const {
    return make_words([&](int i) {
      const Index count = std::min<Index>(length - outer, lanes);
      if (!has(word, i)) return Floats{};
      const T* const source = at(word, 0) + i * k_stride + outer * outer_stride;
      prefetch_spaced(source + 4 * k_stride, outer_stride, lanes);
      return outer_stride == 1 ? load_few(source, count) : load_some(source, outer_stride, count);
    });
  }
};

/// Stores each vector at `target(line, position)`. Lines that a Lookahead covers need no prefetch.
template <bool Prefetches, class Reader, class Target>
void copy_lines(const Reader reader, const Target target) {
  const Index ahead = reader.length <= 4 * lanes ? 32 : 4;
  for (Index line = 0; line < reader.lines; ++line) {
    Index position = 0;
#pragma GCC unroll 4
    for (; position < reader.whole; position += lanes) {
      if constexpr (Prefetches) reader.prefetch(line + ahead, position);
      store(target(line, position), reader.full(line, position));
    }
    for (; position < reader.length; position += lanes) {
      store(target(line, position), reader.part(line, position));
    }
  }
}

/// `copy_lines` for contiguous lines that are too short to pay for a loop each.
template <class T, class Target>
void copy_short_lines(const AlongK<T> reader, const Target target) {
  for (Index word = 0; word < reader.whole; word += lanes) {
    for (Index line = 0; line < reader.lines; ++line)
      store(target(line, word), reader.full(line, word));
  }
  const Index rest = reader.k - reader.whole * word_depth;
  for (Index line = 0; rest > 0 && line < reader.lines; ++line) {
    store(target(line, reader.whole), load_few_words(reader.at(line, reader.whole), 1, rest));
  }
}

/// Stores transposed squares at `target(position, line)`, so it pads in both directions.
template <class Reader, class Target>
void transpose_lines(const Reader reader, const Target target) {
  for (Index line = 0; line < reader.lines; line += lanes) {
    const auto move_square = [&](Index position, Floats(&square)[lanes])
        __attribute__((always_inline)) {
      transpose(square);
      WOOTZ_UNROLL
      for (int i = 0; i < lanes; ++i) store(target(position + i, line), square[i]);
    };
    Index position = 0;
    for (; position < reader.whole && line + lanes <= reader.lines; position += lanes) {
      Floats square[lanes];
      WOOTZ_UNROLL
      for (int i = 0; i < lanes; ++i) {
        reader.prefetch(line + lanes + i, position);
        square[i] = reader.full(line + i, position);
      }
      move_square(position, square);
    }
    for (; position < reader.length; position += lanes) {
      Floats square[lanes] = {};
      for (int i = 0; i < lanes && line + i < reader.lines; ++i) {
        square[i] = position < reader.whole ? reader.full(line + i, position)
                                            : reader.part(line + i, position);
      }
      move_square(position, square);
    }
  }
}

/// Whether an `outer` x `k` block is better read across K.
WOOTZ_INLINE bool reads_across_k(const Block& block) {
  return is_nearer(block.row_stride, block.column_stride);
}

/// Packs rows of A, `stride` words apart, without transposing.
inline void pack_rows(const Block& a, Index rows, Index k, float* packed, Index stride) {
  with_operand(a, [&]<class T>(const T* data) {
    const AlongK<T> reader{data, a.row_stride, a.column_stride, rows, k};
    const auto target = [=](Index row, Index word) { return packed + row * stride + word; };
    if (reader.length > 3 * lanes || a.column_stride != 1) return copy_lines<false>(reader, target);
    copy_short_lines(reader, target);
  });
}

/// Packs at most `strip_rows` rows of A for the micro-kernel.
inline void pack_a(const Block& a, Index rows, Index k, float* packed) {
  if (!reads_across_k(a)) return pack_rows(a, rows, k, packed, packed_a_stride);
  with_operand(a, [&]<class T>(const T* data) {
    transpose_lines(AcrossK<T>{data, a.column_stride, rows, k, a.row_stride},
                    [=](Index row, Index word) { return packed + row * packed_a_stride + word; });
  });
}

inline void pack_b(const Block& b, Index k, Index columns, PackedB packed) {
  const auto target = [=](Index word, Index column) { return packed.at(word, column); };
  with_operand(b, [&]<class T>(const T* data) {
    if (reads_across_k(b.transposed())) {
      copy_lines<true>(AcrossK<T>{data, b.row_stride, columns, k, b.column_stride}, target);
    } else {
      transpose_lines(AlongK<T>{data, b.column_stride, b.row_stride, columns, k}, target);
    }
  });
}

/// Fills the kernel's last step along K with zeros, as the last vector of a row of A is. Either
/// zero alone would turn whatever the other operand held into NaN, if that was not finite.
WOOTZ_INLINE void pad_last_step(PackedB packed, Index words, Index columns) {
  for (Index word = words; word % step_words != 0; ++word) {
    for (Index column = 0; column < columns; column += lanes) {
      store(packed.at(word, column), Floats{});
    }
  }
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
