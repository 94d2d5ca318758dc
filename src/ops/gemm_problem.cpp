#include "ops/gemm_problem.h"

#include <utility>

namespace wootz::detail {
namespace {

/// One axis of the problem: its extent, and the strides of the operands that have it.
template <std::size_t Operands>
struct Axis {
  std::int64_t* extent;
  std::array<std::int64_t*, Operands> strides;

  bool continued_by(const Axis& outer) const {
    for (std::size_t i = 0; i < Operands; ++i) {
      if (*outer.strides[i] != *strides[i] * *extent) return false;
    }
    return true;
  }

  /// Takes over the indices of `other`, if one axis can walk both.
  bool absorb(const Axis& other) const {
    if (*extent == 1 || other.continued_by(*this)) {
      for (std::size_t i = 0; i < Operands; ++i) *strides[i] = *other.strides[i];
    } else if (!continued_by(other)) {
      return false;
    }
    *extent *= *other.extent;
    return true;
  }
};

bool absorbed_elsewhere(GemmProblem& p, int axis, Folding folding) {
  if (p.batch[axis] == 1) return true;
  const auto batch_axis = [&p](int index) {
    return Axis<4>{&p.batch[index],
                   {&p.a.batch_strides[index], &p.b.batch_strides[index], &p.c.batch_strides[index],
                    &p.out.batch_strides[index]}};
  };
  const auto [extent, strides] = batch_axis(axis);
  const auto [a, b, c, out] = strides;
  const Axis<3> rows{&p.m, {&p.a.row_stride, &p.c.row_stride, &p.out.row_stride}};
  const Axis<3> columns{&p.n, {&p.b.column_stride, &p.c.column_stride, &p.out.column_stride}};
  if (*b == 0 && rows.absorb({extent, {a, c, out}})) return true;
  if (folding == Folding::anywhere && *a == 0 && columns.absorb({extent, {b, c, out}})) return true;
  for (int other = axis + 1; other < p.batch.size(); ++other) {
    if (batch_axis(other).absorb(batch_axis(axis))) return true;
  }
  return false;
}

}  // namespace

GemmProblem GemmProblem::transposed() const {
  GemmProblem problem = *this;
  std::swap(problem.m, problem.n);
  problem.a = b.transposed();
  problem.b = a.transposed();
  problem.c = c.transposed();
  problem.out = out.transposed();
  problem.is_transposed = !is_transposed;
  return problem;
}

void fold_batch_axes(GemmProblem& problem, Folding folding) {
  for (int axis = problem.batch.size() - 1; axis >= 0; --axis) {
    if (!absorbed_elsewhere(problem, axis, folding)) continue;
    problem.batch.erase(axis);
    for (Matrices* operand : {&problem.a, &problem.b, &problem.c, &problem.out}) {
      operand->batch_strides.erase(axis);
    }
    axis = problem.batch.size();  // A longer axis may now be continued by one passed over.
  }
}

}  // namespace wootz::detail
