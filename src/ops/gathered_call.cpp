#include "ops/gathered_call.h"

#include "ops/broadcast.h"

namespace wootz::detail {
namespace {

std::string describe_index_shape(const PickedOperand& operand) {
  if (operand.indices != nullptr) {
    return describe_shape({operand.indices_name, *operand.indices});
  }
  return operand.name + (" has batch shape " + to_string(operand.batch())) + " and no " +
         operand.indices_name;
}

Dims* index_strides(std::optional<Selection>& selection) {
  return selection ? &selection->indices.strides : nullptr;
}

}  // namespace

ConstView matrix_positions(const Dims& shape, DType dtype, Device device) {
  Dims strides = row_major_strides(batch_axes(shape));
  while (strides.size() < shape.size()) strides.push_back(0);
  return {nullptr, dtype, shape, strides, device};
}

ConstView PickedOperand::unselected() const {
  if (indices == nullptr) return *view;
  ConstView matrix{view->data, view->dtype, view->shape, strides_of(*view), view->device};
  while (matrix.shape.size() > matrix_rank) {
    matrix.shape.erase(0);
    matrix.strides.erase(0);
  }
  return matrix;
}

std::optional<Selection> PickedOperand::selection(int batch_rank) const {
  if (indices == nullptr) return std::nullopt;
  Selection selection{
      {indices->data, indices->dtype, broadcast_strides(strides_of(*indices), batch_rank)},
      batch(),
      batch_axes(strides_of(*view), matrix_rank)};
  if (selection.count() == 0) return Selection{selection.indices, {0}, {0}};
  join_axes(selection.shape, {&selection.strides});
  return selection;
}

GatheredCall::GatheredCall(const Checks& checks, const PickedOperand& a, const PickedOperand& b,
                           const PickedOperand& c, const Product& matrices)
    : checks_(checks), a_(a), b_(b), c_(c), product_(matrices) {
  check_arrays();
  c_.matrix_rank = product_.matrix_rank();
  for (const PickedOperand* operand : {&a_, &b_, &c_}) extend_batch(*operand);
  check_result(checks_, product_, c_.indices == nullptr ? c_.view : nullptr);
  if (c_.indices != nullptr) check_matrices_of_c();
}

std::optional<GatherProblem> GatheredCall::problem(const ConstView& out,
                                                   const AddmmOptions& epilogue) const {
  for (const PickedOperand* operand : {&a_, &b_, &c_}) {
    if (operand->indices != nullptr) checks_.apart(out, {operand->indices_name, *operand->indices});
  }
  if (c_.indices != nullptr) {
    checks_.apart(out, {"c", *c_.view});  // A picked matrix could be overwritten first.
  } else if (c_.view != nullptr) {
    checks_.apart_or_same(out, {"c", *c_.view});
  }
  if (element_count(out.shape) == 0) return std::nullopt;
  return unchecked_problem(out, epilogue);
}

GatherProblem GatheredCall::unchecked_problem(const ConstView& out,
                                              const AddmmOptions& epilogue) const {
  const bool has_c = c_.view != nullptr && element_count(c_.view->shape) > 0;
  const ConstView c = has_c ? c_.unselected() : ConstView{};
  const int rank = product_.batch.size();
  GatherProblem problem{unfolded_problem(product_, has_c ? &c : nullptr, a_.unselected(),
                                         b_.unselected(), out, epilogue),
                        a_.selection(rank), b_.selection(rank), c_.selection(rank)};
  GemmProblem& gemm = problem.gemm;
  join_axes(gemm.batch, {&gemm.a.batch_strides, &gemm.b.batch_strides, &gemm.c.batch_strides,
                         &gemm.out.batch_strides, index_strides(problem.a),
                         index_strides(problem.b), index_strides(problem.c)});
  return problem;
}

void GatheredCall::check_arrays() const {
  const Argument first{a_.name, *a_.view};
  if (c_.view != nullptr) {
    checks_.type({"c", *c_.view}, is_operand(c_.view->dtype), operand_names);
    checks_.any_array({"c", *c_.view}, first);
  } else if (c_.indices != nullptr) {
    checks_.fail("c_indices is given without c; pass the matrices that it picks from");
  }
  for (const PickedOperand* operand : {&a_, &b_, &c_}) {
    if (operand->indices == nullptr) continue;
    checks_.integer_array({operand->indices_name, *operand->indices}, first);
  }
}

void GatheredCall::extend_batch(const PickedOperand& operand) {
  const bool has_indices = operand.indices != nullptr;
  if (&operand == &c_ && !has_indices) return;
  if (has_indices) checks_.size(operand.name, operand.batch());
  const auto batch =
      broadcast_shapes(product_.batch, has_indices ? operand.indices->shape : operand.batch());
  if (!batch) {
    const std::string last = c_.indices != nullptr ? ", " + describe_index_shape(c_) : "";
    checks_.fail(describe_index_shape(a_) + ", " + describe_index_shape(b_) + last +
                 "; these must broadcast: each pair of axes equal, or one of them 1");
  }
  product_.batch = *batch;
}

void GatheredCall::check_matrices_of_c() const {
  Product one = product_;
  one.batch = {};
  const Dims shape = c_.unselected().shape;
  if (broadcast_shapes(shape, one.shape()) == one.shape()) return;
  checks_.fail("c has shape " + to_string(c_.view->shape) + ", so c_indices picks matrices of " +
               to_string(shape) + ", which do not broadcast to " + to_string(one.shape()) +
               "; a row of bias for each of E matrices is (E, 1, N)");
}

}  // namespace wootz::detail
