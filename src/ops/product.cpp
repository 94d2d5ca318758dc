#include "ops/product.h"

#include "ops/broadcast.h"

namespace wootz::detail {

Matrices as_matrices(const ConstView& view, int batch_rank, bool has_rows, bool has_columns) {
  Dims strides = broadcast_strides(strides_of(view), batch_rank + has_rows + has_columns);
  const std::int64_t row_stride = has_rows ? strides[batch_rank] : 0;
  const std::int64_t column_stride = has_columns ? strides[strides.size() - 1] : 0;
  return {const_cast<void*>(view.data), view.dtype, row_stride, column_stride,
          Dims(std::span(strides.begin(), batch_rank))};
}

Matrices as_rows(const std::optional<ConstView>& view) {
  return view ? as_matrices(*view, 0, true, true) : Matrices{};
}

ConstView transposed(ConstView view) {
  const int rank = view.shape.size();
  if (rank < 2) return view;
  view.strides = strides_of(view);
  std::swap(view.shape[rank - 1], view.shape[rank - 2]);
  std::swap(view.strides[rank - 1], view.strides[rank - 2]);
  return view;
}

Dims Product::shape() const {
  Dims result = batch;
  if (has_rows) result.push_back(m);
  if (has_columns) result.push_back(n);
  return result;
}

Dims batch_axes(const Dims& dims, int matrix_rank) {
  return Dims(std::span(dims.begin(), std::max(dims.size() - matrix_rank, 0)));
}

Product check_matrices(const Checks& checks, const ConstView& a, const ConstView& b) {
  for (const Argument& operand : {Argument{"a", a}, Argument{"b", b}}) {
    if (operand.view.shape.empty()) {
      checks.fail(std::string(operand.name) + " is a scalar; it needs at least one axis");
    }
  }
  const int a_rank = a.shape.size();
  const int b_rank = b.shape.size();
  const std::int64_t k = a.shape[a_rank - 1];
  const std::int64_t b_rows = b.shape[std::max(b_rank - 2, 0)];
  if (k != b_rows) {
    checks.fail(describe_shapes({"a", a}, {"b", b}) + "; the " + std::to_string(k) +
                " columns of a must match the " + std::to_string(b_rows) + " rows of b");
  }
  return {.batch = {},
          .m = a_rank > 1 ? a.shape[a_rank - 2] : 1,
          .n = b_rank > 1 ? b.shape[b_rank - 1] : 1,
          .k = k,
          .has_rows = a_rank > 1,
          .has_columns = b_rank > 1};
}

Product check_batched_matrices(const Checks& checks, const ConstView& a, const ConstView& b) {
  Product product = check_matrices(checks, a, b);
  const auto batch = broadcast_shapes(batch_axes(a.shape), batch_axes(b.shape));
  if (!batch) {
    checks.fail(describe_shapes({"a", a}, {"b", b}) +
                "; their batch axes must broadcast: each pair equal, or one of them 1");
  }
  product.batch = *batch;
  return product;
}

void check_result(const Checks& checks, const Product& product, const ConstView* c) {
  if (const int rank = product.batch.size() + product.matrix_rank(); rank > max_rank) {
    checks.fail("the result has " + std::to_string(rank) + " axes, and the limit is " +
                std::to_string(max_rank) + "; merge some batch axes");
  }
  const Dims shape = product.shape();
  checks.size("the result", shape);
  if (c != nullptr && broadcast_shapes(c->shape, shape) != shape) {
    checks.fail("c has shape " + to_string(c->shape) +
                ", which does not broadcast to the product's shape " + to_string(shape));
  }
}

void check_call(const Checks& checks, const Product& product, const ConstView& a,
                const ConstView& b, const ConstView& out, const AddmmOptions& options) {
  checks.option(options.activation);
  checks.option(options.precision);
  checks.output(out, product.shape(), {"a", a});
  checks.apart(out, {"a", a});
  checks.apart(out, {"b", b});
}

GemmProblem unfolded_problem(const Product& product, const ConstView* c, const ConstView& a,
                             const ConstView& b, const ConstView& out,
                             const AddmmOptions& options) {
  const auto& [batch, m, n, k, has_rows, has_columns] = product;
  const bool adds_c = c != nullptr && options.beta != 0;
  return {.device = a.device,
          .batch = batch,
          .m = m,
          .n = n,
          .k = k,
          .a = as_matrices(a, batch.size(), has_rows, true),
          .b = as_matrices(b, batch.size(), true, has_columns),
          .c = as_matrices(adds_c ? *c : ConstView{}, batch.size(), has_rows, has_columns),
          .out = as_matrices(out, batch.size(), has_rows, has_columns),
          .alpha = k == 0 ? 1.0F : options.alpha,  // An infinite alpha must not spoil an empty sum.
          .beta = adds_c ? options.beta : 0.0F,
          .activation = options.activation,
          .precision = options.precision};
}

}  // namespace wootz::detail
