#include "cpu/scheduler.h"

#include <algorithm>

namespace wootz::detail::cpu {
namespace {

Block matrix_of(const Matrices& operand, const Dims& batch, Index batch_index) {
  return corner_of(operand).moved(offset_of(batch, operand.batch_strides, batch_index));
}

}  // namespace

DenseScheduler::DenseScheduler(const GemmProblem& problem, Extents tile)
    : problem_(problem),
      tile_(tile),
      grid_{ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n),
            problem.k > tile.k ? ceil_div(problem.k, tile.k) : 1} {}

// Columns vary fastest, so that threads that run together share their rows of A in L3.
TilePlace DenseScheduler::place(Index task) const {
  const Index column = take_coordinate(task, grid_.n) * tile_.n;
  const Index row = take_coordinate(task, grid_.m) * tile_.m;
  const Index part = take_coordinate(task, grid_.k);
  return {task, row, column, part};
}

Tile DenseScheduler::tile(const TilePlace& place) const {
  const auto& [batch_index, row, column, part] = place;
  const Index first_k = part * tile_.k;
  return {.m = std::min(tile_.m, problem_.m - row),
          .n = std::min(tile_.n, problem_.n - column),
          .k = std::min(tile_.k, problem_.k - first_k),
          .a = matrix_of(problem_.a, problem_.batch, batch_index).at(row, first_k),
          .b = matrix_of(problem_.b, problem_.batch, batch_index).at(first_k, column),
          .epilogue = epilogue_of(problem_, batch_index).at(row, column)};
}

Tile whole_tile(const GemmProblem& problem, Index batch_index) {
  return {problem.m,
          problem.n,
          problem.k,
          matrix_of(problem.a, problem.batch, batch_index),
          matrix_of(problem.b, problem.batch, batch_index),
          epilogue_of(problem, batch_index)};
}

Epilogue epilogue_of(const GemmProblem& problem, Index batch_index) {
  return {matrix_of(problem.out, problem.batch, batch_index),
          matrix_of(problem.c, problem.batch, batch_index), problem.alpha, problem.beta,
          problem.activation};
}

}  // namespace wootz::detail::cpu
