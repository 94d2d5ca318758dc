#include "check.h"
#include "ops/gemm_problem.h"
#include "ops/indexing.h"

namespace wootz::test {
namespace {

using detail::GemmProblem;
using detail::Matrices;

/// For each result, its offsets in `out` and `c` and those of its row of `a` and column of `b`.
std::vector<std::array<Index, 4>> accesses(const GemmProblem& p) {
  const auto offsets = [&](const Matrices& x, Index row_stride, Index column_stride) {
    return all_offsets(joined(p.batch, {p.m, p.n}),
                       joined(x.batch_strides, {row_stride, column_stride}));
  };
  const auto out = offsets(p.out, p.out.row_stride, p.out.column_stride);
  const auto c = offsets(p.c, p.c.row_stride, p.c.column_stride);
  const auto a = offsets(p.a, p.a.row_stride, 0);
  const auto b = offsets(p.b, 0, p.b.column_stride);
  std::vector<std::array<Index, 4>> all(out.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = {out[i], c[i], a[i], b[i]};
  std::sort(all.begin(), all.end());
  return all;
}

/// Dense matrices, of which `batch` has 1 on the broadcast axes.
Matrices dense(const Dims& batch, Index rows, Index columns) {
  const Dims shape = joined(batch, {rows, columns});
  Dims strides = row_major_strides(shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return {nullptr, DType::float32, strides[batch.size()], strides[batch.size() + 1],
          Dims(std::span(strides.begin(), batch.size()))};
}

Matrices random_matrices(Random& random, Dims batch, Index rows, Index columns, bool broadcasts) {
  for (int axis = 0; axis < batch.size(); ++axis) {
    if (broadcasts && random.one_in(2)) batch[axis] = 1;
  }
  Matrices x =
      random.one_in(4) ? dense(batch, columns, rows).transposed() : dense(batch, rows, columns);
  for (int axis = 0; axis < batch.size(); ++axis) {
    x.batch_strides[axis] *= random.pick({1, 1, 1, 1, 1, 1, -1});
  }
  return x;
}

TEST(folding_keeps_every_access) {
  int folded_axes = 0;
  for (int seed = 0; seed < 5000; ++seed) {
    Random random(seed);
    GemmProblem p{.m = random.between(1, 3), .n = random.between(1, 3), .k = random.between(1, 3)};
    for (Index rank = random.between(0, 4); rank > 0; --rank)
      p.batch.push_back(random.between(1, 3));
    p.a = random_matrices(random, p.batch, p.m, p.k, true);
    p.b = random_matrices(random, p.batch, p.k, p.n, true);
    p.c = random_matrices(random, p.batch, random.pick({p.m, Index{1}}), p.n, true);
    p.out = random_matrices(random, p.batch, p.m, p.n, false);
    GemmProblem folded = p;
    detail::fold_batch_axes(folded);
    CHECK(accesses(folded) == accesses(p));
    CHECK(folded.k == p.k && folded.a.column_stride == p.a.column_stride &&
          folded.b.row_stride == p.b.row_stride);
    folded_axes += p.batch.size() - folded.batch.size();
  }
  CHECK(folded_axes > 3500);
}

GemmProblem folded_dense(const Dims& b_batch) {
  GemmProblem p{.batch = {2, 3}, .m = 4, .n = 5, .k = 6};
  p.a = dense(p.batch, p.m, p.k);
  p.b = dense(b_batch, p.k, p.n);
  p.c = dense({1, 1}, 1, p.n);
  p.out = dense(p.batch, p.m, p.n);
  detail::fold_batch_axes(p);
  return p;
}

TEST(a_linear_layer_becomes_one_product) {
  const GemmProblem p = folded_dense({1, 1});
  CHECK(p.batch.empty() && p.m == 24 && p.n == 5);
}

TEST(dense_batch_axes_become_one) { CHECK(folded_dense({2, 3}).batch == Dims{6}); }

}  // namespace
}  // namespace wootz::test
