#include "ops/scaled_operand.h"

#include <vector>

#include "ops/broadcast.h"
#include "ops/product.h"

namespace wootz::detail {

ScaledOperand::ScaledOperand(const Checks& checks, Side side, const Argument& codes,
                             const Argument& scales, const Argument& input)
    : checks_(checks), side_(side), codes_(codes), scales_(scales) {
  if (codes.view.dtype != DType::float8_e4m3fn) {
    checks.fail<TypeError>(codes.name + (" has type " + std::string(to_string(codes.view.dtype))) +
                           "; pass float8_e4m3fn codes, as quantize_fp8 returns them" +
                           (side == Side::left ? ", or no a_scales with an ordinary array" : ""));
  }
  checks.any_array(codes, input);
  if (rank() == 0)
    checks.fail(std::string(codes.name) + " is a scalar; it needs at least one axis");
  checks.type(scales, is_operand(scales.view.dtype), operand_names);
  checks.any_array(scales, input);
  check_scales();
}

void ScaledOperand::check_apart(const ConstView& out) const {
  checks_.apart(out, codes_);
  checks_.apart(out, scales_);
}

CodedMatrices ScaledOperand::matrices() const {
  const Dims& shape = codes_.view.shape;
  const bool is_matrix = rank() > 1;
  const auto along_k = [&](const ConstView& view) {
    const Matrices stored = as_matrices(view, rank() - matrix_rank(), is_matrix, true);
    return is_matrix && side_ == Side::right ? stored.transposed() : stored;
  };
  const int row_axis = rank() - (side_ == Side::left ? 2 : 1);
  CodedMatrices coded{.batch = batch_axes(shape),
                      .rows = is_matrix ? shape[row_axis] : 1,
                      .columns = shape[k_axis()],
                      .code = Code::e4m3,
                      .bits = 8,
                      .group = scale_block,
                      .group_rows = scale_block,
                      .words = along_k(codes_.view),
                      .scales = along_k(scales_.view),
                      .biases = along_k({}),
                      .factors = along_k({})};
  const Dims& counts = scales_.view.shape;
  if (coded.scales.row_stride != 0 && counts[counts.size() - rank() + row_axis] == coded.rows) {
    coded.group_rows = 1;
  }
  join_axes(coded.batch, {&coded.words.batch_strides, &coded.scales.batch_strides,
                          &coded.biases.batch_strides, &coded.factors.batch_strides});
  return coded;
}

void ScaledOperand::check_scales() const {
  const Dims& counts = scales_.view.shape;
  if (counts.empty() || counts == Dims{1}) return;
  // A longer vector could be meant for either axis of a matrix.
  bool fits = counts.size() >= matrix_rank();
  for (int axis = rank() - matrix_rank(); fits && axis < rank(); ++axis) {
    fits = std::ranges::count(counts_along(axis), counts[counts.size() - rank() + axis]) > 0;
  }
  if (!fits) {
    checks_.fail(describe_shapes(codes_, scales_) + "; the scales must be a scalar, or end in " +
                 describe_choices());
  }
  const Dims batch = batch_axes(codes_.view.shape);
  if (broadcast_shapes(batch_axes(counts, matrix_rank()), batch) != batch) {
    checks_.fail(describe_shapes(codes_, scales_) +
                 "; the batch axes of the scales must broadcast to " + to_string(batch));
  }
}

Dims ScaledOperand::counts_along(int axis) const {
  const std::int64_t extent = codes_.view.shape[axis];
  Dims counts{1};
  if (blocks_in(extent) != 1) counts.push_back(blocks_in(extent));
  if (axis != k_axis() && extent > 1) counts.push_back(extent);
  return counts;
}

std::string ScaledOperand::describe_choices() const {
  std::vector<Dims> shapes;
  for (const std::int64_t first : counts_along(rank() - matrix_rank())) {
    if (rank() == 1) {
      shapes.push_back({first});
      continue;
    }
    for (const std::int64_t second : counts_along(rank() - 1)) shapes.push_back({first, second});
  }
  std::string list;
  for (const Dims& shape : shapes) {
    if (!list.empty()) list += shape == shapes.back() ? " or " : ", ";
    list += to_string(shape);
  }
  return list;
}

CodedMatrices transposed(CodedMatrices matrices) {
  std::swap(matrices.group_rows, matrices.group);
  std::swap(matrices.rows, matrices.columns);
  matrices.words = matrices.words.transposed();
  matrices.scales = matrices.scales.transposed();
  return matrices;
}

}  // namespace wootz::detail
