#pragma once

// Prefetching for attention's keys and values. Reading in place goes through a block's keys, its
// values, and the next block's keys. Each class here runs ahead of that: it gives a Lookahead for
// `dot_columns` keys, and a band for `stream_k` values.

#include "cpu/isa/attention_steps.h"
#include "cpu/isa/dot_loop.h"
#include "cpu/isa/stream_loop.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Fetches in the order of the reads, which is faster than fetching values beside keys.
class OneStream {
 public:
  OneStream(const QueryTile& tile, const AttentionStep& step, Index keys)
      : tile_(tile), step_(step), keys_(keys) {}

  WOOTZ_INLINE Lookahead beside_keys(Index head, Index key, Index step_bytes) const {
    if (head == 0) touch_pages(key, dot_columns, step_.block.k, step_.block.v, keys_);
    move_ahead(head, key);
    if (key < keys_) return along(step_.block.k.from(key, head), tile_.depth, step_bytes);
    return along(step_.block.v.from(std::min(key - keys_, keys_ - 1), head), tile_.value_depth,
                 step_bytes);
  }

  WOOTZ_INLINE LongBand beside_values(Index head, Index key) const {
    if (head == 0) touch_pages(key, stream_k, step_.block.v, step_.next.k, step_.ahead.end);
    move_ahead(head, key);
    const Range ahead{key, key + stream_k};
    prefetch_rows(step_.block.v, ahead.within({0, keys_}), tile_.value_depth, head);
    prefetch_rows(step_.next.k, step_.ahead.within({ahead.begin - keys_, ahead.end - keys_}),
                  tile_.depth, head);
    return {};
  }

 private:
  /// Rows of several heads lie far apart, so their addresses are translated before the fetches.
  WOOTZ_INLINE void touch_pages(Index key, Index count, const CacheRows& cache,
                                const CacheRows& next, Index next_keys) const {
    const Index first = key + keys_ahead_ + 2 * stream_k;
    for (Index i = first; step_.heads > 1 && i < std::min(first + count, keys_ + next_keys); ++i)
      prefetch_to_l2(i < keys_ ? cache.rows[i] : next.rows[i - keys_]);
  }

  WOOTZ_INLINE void move_ahead(Index& head, Index& key) const {
    head += heads_ahead_;
    key += keys_ahead_;
    if (head < step_.heads) return;
    head -= step_.heads;
    key += stream_k;
  }

  /// Fetches `dot_columns` rows, by `step` bytes of each at a time. Rows without gaps go in the
  /// order of their addresses.
  WOOTZ_INLINE static Lookahead along(const Block& rows, Index depth, Index step) {
    const Lookahead ahead = Lookahead::along(rows, step);
    if (rows.row_stride != depth) return ahead;
    return {ahead.position, step, dot_columns * step};
  }

  const QueryTile& tile_;
  const AttentionStep& step_;
  Index keys_;
  /// The hardware does not help with the short rows of several heads.
  Index bands_ahead_ = step_.heads > 1 ? 5 : 2;
  Index heads_ahead_ = bands_ahead_ % step_.heads;
  Index keys_ahead_ = bands_ahead_ / step_.heads * stream_k;
};

/// The hardware runs ahead of a stream, but a page of the cache ends too soon for it to get far. So
/// this fetches the next window of rows as `stream_k` streams side by side.
class ManyStreams {
 public:
  /// Whether the keys fill several pages without gaps, and make up for the slow start.
  static bool suits(const CacheRows& k, Index keys, Index depth) {
    constexpr Index least_stream_bytes = 1024;
    const Index bytes = k.layout.element_bytes();
    const bool is_even = k.rows[keys - 1] == k.from(0).at(keys - 1, 0).data;
    return !is_even && k.layout.row_stride == depth && keys >= 2 * window &&
           stream_length * depth * bytes >= least_stream_bytes;
  }

  ManyStreams(const AttentionStep& step, Index keys) : first_value_(round_up(keys, stream_k)) {
    const char** end = rows_;
    const auto append = [&](void* const* rows, Index count, Index padded) {
      for (Index i = 0; i < padded; ++i) *end++ = static_cast<char*>(rows[std::min(i, count - 1)]);
    };
    append(step.block.k.rows, keys, first_value_);
    append(step.block.v.rows, keys, first_value_);
    if (step.ahead.empty()) {
      append(step.block.v.rows + keys - 1, 1, 2 * window);
    } else {
      append(step.next.k.rows, step.ahead.end, 2 * window);
    }
    // The translation of a new page's address takes longer than a window.
    for (Index key = 0; key < step.ahead.end; key += 2 * stream_length) {
      prefetch_to_l2(step.next.k.rows[key]);
      prefetch_to_l2(step.next.v.rows[key]);
    }
  }

  struct KeyLookahead {
    const char* rows[dot_columns];
    Index step_bytes;
    Index offset = 0;

    template <int Rows>
    WOOTZ_INLINE void fetch() {
      WOOTZ_UNROLL
      for (int row = 0; row < Rows; ++row) prefetch_to_l2(rows[row] + offset);
      offset += step_bytes;
    }
  };

  /// Each row that is read fetches the same columns from one of the streams.
  struct ValueBand : LongBand {
    const char* const* streams;

    template <int Rows, int Vectors, class T>
    WOOTZ_INLINE void take_in(RegisterTile<Rows, Vectors>& tile, const float* a, InPlaceB<T> b,
                              Index column) const {
#pragma GCC unroll 2
      for (int row = 0; row < rows; row += word_depth) {
        WOOTZ_UNROLL
        for (int i = 0; i < word_depth; ++i) {
          WOOTZ_UNROLL
          for (int done = 0; done < Vectors * lanes; done += line_bytes / sizeof(T)) {
            prefetch_to_l2(streams[(row + i) * stream_length] + (column + done) * sizeof(T));
          }
        }
        tile.step(a, b);
      }
    }
  };

  WOOTZ_INLINE KeyLookahead beside_keys(Index /*head*/, Index key, Index step_bytes) const {
    const char* const* const rows = streams_at(key) + key % stream_k * stream_length;
    return {{rows[0], rows[stream_length], rows[2 * stream_length], rows[3 * stream_length]},
            step_bytes};
  }

  WOOTZ_INLINE ValueBand beside_values(Index /*head*/, Index key) const {
    return {{}, streams_at(first_value_ + key)};
  }

 private:
  static constexpr Index stream_length = 8;  ///< In rows.
  static constexpr Index window = stream_k * stream_length;

  /// Where the first stream is while that row is read.
  WOOTZ_INLINE const char* const* streams_at(std::uint64_t row) const {
    return rows_ + (row / window + 1) * window + row % window / stream_k;
  }

  Index first_value_;
  const char* rows_[2 * max_block_keys + 2 * window];  ///< In the order of the reads.
};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
