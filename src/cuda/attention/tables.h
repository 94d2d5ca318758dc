#pragma once

// What tells attention's loops which tiles there are, and in what order they come. The host reads
// no mask and no offset, so first kernels turn those into tables.

#include <array>

#include "cuda/attention/arrays.h"
#include "cuda/planning/queue.h"

namespace wootz::detail::cuda {

/// Whether the sequences differ in length.
inline bool has_own_lengths(const AttentionProblem& problem) {
  return problem.is_packed() || problem.lengths.data != nullptr;
}

/// The most tiles of `size` that a batch entry's `rows` can need.
std::int64_t most_tiles(const AttentionProblem& problem, std::int64_t rows, int size);

/// A section has at most `section_units`.
kernels::TileOrder tile_order(std::int64_t units, std::int64_t unit_tiles,
                              std::int64_t section_units);

/// A tile of scores, whose rows are `pack` heads of one query after another.
struct ScoreTile {
  int rows;
  int keys;
  int pack = 1;
};

/// The kinds of a mask's blocks, for (sequence, pack of heads, rows, keys).
struct KindTable {
  KindTable(const AttentionProblem& problem, ScoreTile tile);

  std::int64_t count() const { return extents[0] * extents[1] * extents[2] * extents[3]; }
  std::size_t bytes() const { return 4 + count(); }

  /// Fills it, after a count of claimed tiles at the start of `memory`, which becomes 0.
  kernels::HeadArray classify(const AttentionProblem& problem, std::byte* memory, Queue& queue,
                              const kernels::HeadArray& bits = {}) const;

  /// Scratch memory in which `classify` can leave a boolean mask as bits.
  kernels::HeadArray room_for_bits(const AttentionProblem& problem, Queue& queue) const;

  ScoreTile tile;
  std::array<std::int64_t, 4> extents = {};  ///< 1 where the mask is broadcast, and 0 without one.
};

/// The device type of a mask's elements.
const char* mask_type(const Heads& mask);

inline kernels::PackedRows packed_rows(const Heads& array, std::int64_t heads, int columns) {
  return {head_array(array), heads, columns, static_cast<int>(size_of(array.dtype))};
}

/// How packed sequences are cut.
struct ListedSide {
  bool cuts_keys;
  int rows;
  int pack = 1;
  std::array<kernels::PackedRows, 2> cleared = {};  ///< Outside every sequence.
  int shares = 0;                                   ///< As in kernels::ListParams.
  kernels::SplitQuery* split_queries = nullptr;
};

kernels::TileList* list_tiles(const AttentionProblem& problem, const ListedSide& side,
                              Queue& queue);

}  // namespace wootz::detail::cuda
