#include "ops/matmul.h"

#include <utility>

#include "ops/device_code.h"
#include "ops/product.h"

namespace wootz {
namespace detail {
namespace {

Product check_inputs(const Checks& checks, const ConstView* c, const ConstView& a,
                     const ConstView& b) {
  if (c != nullptr) {
    checks.float_arrays({{"c", *c}, {"a", a}, {"b", b}});
  } else {
    checks.float_arrays({{"a", a}, {"b", b}});
  }
  const Product product = check_batched_matrices(checks, a, b);
  check_result(checks, product, c);
  return product;
}

}  // namespace

std::optional<GemmProblem> gemm_problem(const ConstView* c, const ConstView& a, const ConstView& b,
                                        const View& out, const AddmmOptions& options) {
  const Checks checks(c != nullptr ? "addmm" : "matmul");
  const ConstView result = out;
  const Product product = check_inputs(checks, c, a, b);
  check_call(checks, product, a, b, result, options);
  if (c != nullptr) checks.apart_or_same(result, {"c", *c});
  if (options.epilogue != nullptr) {
    check_function(checks, "epilogue", *options.epilogue, epilogue_variables, {"a", a}, {result});
  }
  if (element_count(out.shape) == 0) return std::nullopt;

  GemmProblem problem = unfolded_problem(product, c, a, b, result, options);
  problem.epilogue = options.epilogue;
  if (problem.epilogue == nullptr) fold_batch_axes(problem);
  return problem;
}

std::optional<GemmProblem> zeros_problem(const View& out) {
  Dims rows = out.shape;
  const std::int64_t columns = std::exchange(rows[rows.size() - 1], 0);
  return gemm_problem(nullptr, {nullptr, out.dtype, rows, {}, out.device},
                      {nullptr, out.dtype, {0, columns}, {}, out.device}, out, {});
}

}  // namespace detail

Dims matmul_shape(const ConstView& a, const ConstView& b) {
  return detail::check_inputs(detail::Checks("matmul"), nullptr, a, b).shape();
}

Dims addmm_shape(const ConstView& c, const ConstView& a, const ConstView& b) {
  return detail::check_inputs(detail::Checks("addmm"), &c, a, b).shape();
}

}  // namespace wootz
