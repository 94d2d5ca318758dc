#include "ops/matmul.h"

#include "ops/broadcast.h"
#include "ops/checks.h"

namespace wootz {
namespace detail {
namespace {

/// The extents of a @ b. A vector operand counts as one row or column, which the result omits.
struct Product {
  Dims batch;
  std::int64_t m, n, k;
  bool has_rows, has_columns;

  Dims shape() const {
    Dims result = batch;
    if (has_rows) result.push_back(m);
    if (has_columns) result.push_back(n);
    return result;
  }
};

Dims batch_shape(const Dims& shape) {
  return Dims(std::span(shape.begin(), std::max(shape.size() - 2, 0)));
}

Product check_product(const Checks& checks, const ConstView& a, const ConstView& b) {
  for (const Argument& operand : {Argument{"a", a}, Argument{"b", b}}) {
    if (operand.view.shape.empty()) {
      checks.fail(std::string(operand.name) + " is a scalar; it needs at least one axis");
    }
  }
  const auto shapes = [&] {
    return "a has shape " + to_string(a.shape) + " and b has shape " + to_string(b.shape);
  };
  const int a_rank = a.shape.size();
  const int b_rank = b.shape.size();
  const std::int64_t k = a.shape[a_rank - 1];
  const std::int64_t b_rows = b.shape[std::max(b_rank - 2, 0)];
  if (k != b_rows) {
    checks.fail(shapes() + "; the " + std::to_string(k) + " columns of a must match the " +
                std::to_string(b_rows) + " rows of b");
  }
  const auto batch = broadcast_shapes(batch_shape(a.shape), batch_shape(b.shape));
  if (!batch) {
    checks.fail(shapes() + "; their batch axes must broadcast: each pair equal, or one of them 1");
  }
  return {*batch,
          a_rank > 1 ? a.shape[a_rank - 2] : 1,
          b_rank > 1 ? b.shape[b_rank - 1] : 1,
          k,
          a_rank > 1,
          b_rank > 1};
}

Product check_inputs(const Checks& checks, const ConstView* c, const ConstView& a,
                     const ConstView& b) {
  if (c != nullptr) {
    checks.float_arrays({{"c", *c}, {"a", a}, {"b", b}});
  } else {
    checks.float_arrays({{"a", a}, {"b", b}});
  }
  const Product product = check_product(checks, a, b);
  const Dims shape = product.shape();
  checks.size("the result", shape);
  if (c != nullptr && broadcast_shapes(c->shape, shape) != shape) {
    checks.fail("c has shape " + to_string(c->shape) +
                ", which does not broadcast to the product's shape " + to_string(shape));
  }
  return product;
}

Matrices as_matrices(const ConstView& view, int batch_rank, bool has_rows, bool has_columns) {
  Dims strides = broadcast_strides(strides_of(view), batch_rank + has_rows + has_columns);
  const std::int64_t row_stride = has_rows ? strides[batch_rank] : 0;
  const std::int64_t column_stride = has_columns ? strides[strides.size() - 1] : 0;
  return {const_cast<void*>(view.data), view.dtype, row_stride, column_stride,
          Dims(std::span(strides.begin(), batch_rank))};
}

}  // namespace

std::optional<GemmProblem> gemm_problem(const ConstView* c, const ConstView& a, const ConstView& b,
                                        const View& out, const AddmmOptions& options) {
  const Checks checks(c != nullptr ? "addmm" : "matmul");
  const ConstView result = out;
  const Product product = check_inputs(checks, c, a, b);
  checks.option(options.activation);
  checks.option(options.precision);
  checks.output(result, product.shape(), {"a", a});
  checks.apart(result, {"a", a});
  checks.apart(result, {"b", b});
  if (c != nullptr) checks.apart_or_same(result, {"c", *c});
  if (element_count(out.shape) == 0) return std::nullopt;

  const auto& [batch, m, n, k, has_rows, has_columns] = product;
  const bool adds_c = c != nullptr && options.beta != 0;
  GemmProblem problem{
      .device = a.device,
      .batch = batch,
      .m = m,
      .n = n,
      .k = k,
      .a = as_matrices(a, batch.size(), has_rows, true),
      .b = as_matrices(b, batch.size(), true, has_columns),
      .c = as_matrices(adds_c ? *c : ConstView{}, batch.size(), has_rows, has_columns),
      .out = as_matrices(result, batch.size(), has_rows, has_columns),
      .alpha = k == 0 ? 1.0F : options.alpha,  // An infinite alpha must not spoil an empty sum.
      .beta = adds_c ? options.beta : 0.0F,
      .activation = options.activation,
      .precision = options.precision};
  fold_batch_axes(problem);
  return problem;
}

}  // namespace detail

Dims matmul_shape(const ConstView& a, const ConstView& b) {
  return detail::check_inputs(detail::Checks("matmul"), nullptr, a, b).shape();
}

Dims addmm_shape(const ConstView& c, const ConstView& a, const ConstView& b) {
  return detail::check_inputs(detail::Checks("addmm"), &c, a, b).shape();
}

}  // namespace wootz
