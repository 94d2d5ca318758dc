#include "ops/conv_parts.h"

#include <algorithm>

namespace wootz::detail {

using std::int64_t;

ConvProblem part_of(ConvProblem problem, int index, int64_t first, int64_t end) {
  ConvAxis& axis = problem.axes[index];
  move(problem.out, first * axis.out_stride);
  axis.origin += first * axis.stride;
  axis.output = end - first;
  if (axis.output == 1) {
    axis.stride = 1;
    axis.out_stride = 0;
  }
  const int64_t begin = std::clamp<int64_t>(axis.origin / axis.spacing, 0, axis.input - 1);
  axis.input = std::clamp(last_sample(axis) / axis.spacing, begin, axis.input - 1) + 1 - begin;
  axis.origin -= begin * axis.spacing;
  move(problem.input, begin * axis.input_stride);
  if (axis.input == 1) axis.input_stride = 0;
  return problem;
}

ConvProblem images_of(ConvProblem problem, int64_t first, int64_t end) {
  move(problem.input, first * problem.input.outer_stride);
  move(problem.out, first * problem.out.outer_stride);
  problem.batch = end - first;
  if (problem.batch == 1) problem.input.outer_stride = problem.out.outer_stride = 0;
  return problem;
}

}  // namespace wootz::detail
