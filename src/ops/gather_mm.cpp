#include "ops/gather_mm.h"

#include "ops/broadcast.h"
#include "ops/gathered_call.h"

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
    checks.fail("segments has shape " + to_string(segments.shape) +
                "; it must be (..., 2), with a begin and an end for each result");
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

}  // namespace detail

Dims gather_mm_shape(const ConstView& a, const ConstView& b, const GatherMmOptions& options) {
  return detail::check_gather(detail::Checks("gather_mm"), a, b, options).product().shape();
}

Dims segmented_mm_shape(const ConstView& a, const ConstView& b, const ConstView& segments) {
  return detail::check_segmented(detail::Checks("segmented_mm"), a, b, segments).shape();
}

}  // namespace wootz
