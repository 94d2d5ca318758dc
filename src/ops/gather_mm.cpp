#include "ops/gather_mm.h"

#include "ops/broadcast.h"
#include "ops/gathered_call.h"
#include "wootz/kernels/gather/params.h"

namespace wootz {
namespace detail {
namespace {

GatheredCall check_gather(const Checks& checks, const ConstView& a, const ConstView& b,
                          const GatherMmOptions& options) {
  checks.float_arrays({{"a", a}, {"b", b}});
  return {checks,
          {"a", &a, "lhs_indices", given(options.lhs_indices)},
          {"b", &b, "rhs_indices", given(options.rhs_indices)},
          {"c", given(options.c), "c_indices", given(options.c_indices)},
          check_matrices(checks, a, b)};
}

Product check_segmented(const Checks& checks, const ConstView& a, const ConstView& b,
                        const ConstView& segments) {
  checks.float_arrays({{"a", a}, {"b", b}});
  checks.integer_array({"segments", segments}, {"a", a});
  if (a.shape.size() != 2 || b.shape.size() != 2) {
    checks.fail(describe_shapes({"a", a}, {"b", b}) + "; they must be (M, K) and (K, N)");
  }
  if (segments.shape.empty() || segments.shape[segments.shape.size() - 1] != 2) {
    checks.refuse_shape({"segments", segments},
                        "it must be (..., 2), with a begin and an end for each result");
  }
  Product product = check_matrices(checks, a, b);
  product.batch = batch_axes(segments.shape, 1);
  check_result(checks, product, nullptr);
  return product;
}

}  // namespace

std::optional<GatherProblem> gather_problem(const ConstView& a, const ConstView& b, const View& out,
                                            const GatherMmOptions& options) {
  const Checks checks("gather_mm");
  const GatheredCall call = check_gather(checks, a, b, options);
  const ConstView result = out;
  const AddmmOptions epilogue{options.alpha, options.beta, options.activation, options.precision};
  check_call(checks, call.product(), a, b, result, epilogue);
  return call.problem(result, epilogue);
}

std::optional<SegmentedProblem> segmented_problem(const ConstView& a, const ConstView& b,
                                                  const ConstView& segments, const View& out,
                                                  const SegmentedMmOptions& options) {
  const Checks checks("segmented_mm");
  const ConstView result = out;
  const Product product = check_segmented(checks, a, b, segments);
  const AddmmOptions epilogue{.precision = options.precision};
  check_call(checks, product, a, b, result, epilogue);
  checks.apart(result, {"segments", segments});
  if (element_count(out.shape) == 0) return std::nullopt;

  const Dims strides = strides_of(segments);
  SegmentedProblem problem{unfolded_problem(product, nullptr, a, b, result, epilogue),
                           {segments.data, segments.dtype, batch_axes(strides, 1)},
                           strides[strides.size() - 1]};
  GemmProblem& gemm = problem.gemm;
  join_axes(gemm.batch, {&gemm.a.batch_strides, &gemm.b.batch_strides, &gemm.c.batch_strides,
                         &gemm.out.batch_strides, &problem.begins.strides});
  return problem;
}

std::optional<GatherGradientProblem> weight_gradient_problem(const ConstView& a,
                                                             const ConstView& d_out,
                                                             const ConstView& rhs_indices,
                                                             const View& d_b,
                                                             const WeightGradientOptions& options) {
  const Checks checks("gather_mm_weight_gradient");
  const ConstView b = d_b;
  checks.float_arrays({{"a", a}, {"d_out", d_out}, {"d_b", b}});
  if (a.shape.size() < 2 || b.shape.size() < 2)
    checks.fail(describe_shapes({"a", a}, {"d_b", b}) + "; each needs two axes or more");
  const GatheredCall call(checks, {"a", &a, "lhs_indices", given(options.lhs_indices)},
                          {"d_b", &b, "rhs_indices", &rhs_indices}, {"c", nullptr, "", nullptr},
                          check_matrices(checks, a, b));
  if (d_out.shape != call.product().shape()) {
    checks.fail("d_out has shape " + to_string(d_out.shape) + ", but the product has shape " +
                to_string(call.product().shape()));
  }
  checks.option(options.precision);
  checks.any_output(b, b.shape, "d_b");
  for (const Argument& input : {Argument{"a", a}, {"d_out", d_out}, {"rhs_indices", rhs_indices}})
    checks.apart(b, input, "d_b");
  if (options.lhs_indices) checks.apart(b, {"lhs_indices", *options.lhs_indices}, "d_b");
  check_gradient_groups(checks, a.device, element_count(batch_axes(b.shape)));
  if (element_count(a.shape) == 0 || element_count(d_out.shape) == 0) return std::nullopt;
  return GatherGradientProblem{call.unchecked_problem(d_out, {.precision = options.precision})};
}

void check_gradient_groups(const Checks& checks, Device device, std::int64_t matrices) {
  if (device.kind == Device::Kind::cpu || matrices <= kernels::most_groups) return;
  checks.fail("the gradients of " + std::to_string(matrices) + " matrices are wanted, and the " +
              "limit on a GPU is " + std::to_string(kernels::most_groups) + "; split the call");
}

GatherProblem routed_rows(const ConstView& rows, const ConstView& b, const ConstView& rhs_indices,
                          const ConstView& out, Precision precision) {
  const Checks checks("gather_mm");
  return GatheredCall(checks, {"a", &rows, "", nullptr}, {"b", &b, "rhs_indices", &rhs_indices},
                      {"c", nullptr, "", nullptr}, check_matrices(checks, rows, b))
      .unchecked_problem(out, {.precision = precision});
}

}  // namespace detail

Dims gather_mm_shape(const ConstView& a, const ConstView& b, const GatherMmOptions& options) {
  return detail::check_gather(detail::Checks("gather_mm"), a, b, options).product().shape();
}

Dims segmented_mm_shape(const ConstView& a, const ConstView& b, const ConstView& segments) {
  return detail::check_segmented(detail::Checks("segmented_mm"), a, b, segments).shape();
}

}  // namespace wootz
