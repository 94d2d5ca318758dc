#include "cpu/attention_mask_gradient.h"

#include <array>
#include <numeric>

#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// Sequences, heads, strips of queries and blocks of keys.
using TileAxes = std::array<Index, 4>;

Index tiles_in(const TileAxes& extents) {
  return extents[0] * extents[1] * extents[2] * extents[3];
}

TileAxes tile_at(Index position, const TileAxes& extents, TileAxes origin = {}) {
  for (int axis = 3; axis >= 0; --axis) {
    origin[axis] += position % extents[axis];
    position /= extents[axis];
  }
  return origin;
}

Range piece_of(Index count, Index size, Index index) {
  return Range{index * size, (index + 1) * size}.within({0, count});
}

/// Adds the rows to the first one, or the columns, where the mask has only that.
void fold_tile(Accumulators sums, Index& rows, Index& columns, const Heads& d_mask) {
  for (; d_mask.row_stride == 0 && rows > 1; --rows) {
    std::transform(sums.data, sums.data + columns, sums.at(rows - 1, 0).data, sums.data,
                   std::plus());
  }
  if (d_mask.row_stride == 0) rows = 1;
  if (d_mask.column_stride != 0) return;
  for (Index row = 0; row < rows; ++row) {
    float* const first = sums.at(row, 0).data;
    *first = static_cast<float>(std::accumulate(first, first + columns, 0.0));
  }
  columns = 1;
}

}  // namespace

void write_mask_gradient(GradientStrips& strips) {
  const AttentionProblem& p = strips.problem.forward;
  const Heads& d_mask = strips.problem.d_mask;
  const TileAxes strides{d_mask.batch_stride, d_mask.head_stride, d_mask.row_stride,
                         d_mask.column_stride};
  TileAxes owned{p.batch, p.query_heads, ceil_div(p.queries, gradient_rows),
                 ceil_div(p.keys, strips.block_keys)};
  TileAxes summed{1, 1, 1, 1};
  for (int axis = 0; axis < 4; ++axis) {
    if (strides[axis] == 0) std::swap(owned[axis], summed[axis]);
  }
  constexpr Index sum_words = gradient_rows * packed_a_stride;
  const Index worker_words = sum_words + strips.tile_words();
  float* const memory = scratch(strips.workers * worker_words);
  parallel_for(tiles_in(owned), strips.workers, [&](Index task, int worker) {
    const Accumulators sums{memory + worker * worker_words, packed_a_stride};
    KeyTile tile = strips.tile_in(sums.data + sum_words, worker);
    tile.upright_k = nullptr;
    std::fill_n(sums.data, sum_words, 0.0F);
    const TileAxes own = tile_at(task, owned);
    for (Index turn = 0; turn < tiles_in(summed); ++turn) {
      const auto [batch, head, row, column] = tile_at(turn, summed, own);
      const QueryStrip strip{batch, sequence_of(p, batch), head,
                             piece_of(p.queries, gradient_rows, row)};
      const Range block = piece_of(strip.sequence.keys, strips.block_keys, column);
      if (const auto step = strips.meet(tile, strip, block)) {
        strips.pack_keys(tile, strip, block);
        strips.kernels.attention->add_mask_gradients(tile, *step, sums);
      }
    }
    const Range queries = piece_of(p.queries, gradient_rows, own[2]);
    const Range keys = piece_of(p.keys, strips.block_keys, own[3]);
    Index rows = queries.size();
    Index columns = keys.size();
    fold_tile(sums, rows, columns, d_mask);
    const Block target = row_of(d_mask, {own[0], own[1], queries.begin}).at(0, keys.begin);
    finish_all(strips.kernels, {.out = target}, sums, rows, columns);
  });
}

}  // namespace wootz::detail::cpu
