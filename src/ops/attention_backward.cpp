#include "ops/attention.h"
#include "ops/attention_inputs.h"

namespace wootz::detail {
namespace {

void check_differentiable(const Checks& checks, const AttentionGradients& gradients,
                          const AttentionOptions& options) {
  if (options.page_table) checks.fail("a paged cache has no gradient; pass k and v whole");
  if (options.score_mod != nullptr) checks.fail("a score_mod has no gradient; pass a float mask");
  if (gradients.mask && (!options.mask || options.mask->dtype == DType::boolean)) {
    checks.fail("the mask's gradient is wanted, but there is no float mask");
  }
  if (gradients.sinks && !options.sinks) {
    checks.fail("the gradient of sinks is wanted, but there are none");
  }
}

/// Returns those that are given.
std::vector<Argument> check_forward_results(const AttentionInputs& inputs, const Argument& q,
                                            const AttentionResults& results) {
  const Dims shape = inputs.result_shape();
  std::vector<Argument> given{{"out", results.out}, {"d_out", results.d_out}, {"lse", results.lse}};
  if (results.d_lse) given.push_back({"d_lse", *results.d_lse});
  for (std::size_t i = 0; i < given.size(); ++i) {
    const bool is_lse = i >= 2;
    if (is_lse) check_lse_type(inputs.checks, given[i]);
    inputs.checks.float_arrays({q, given[i]});
    inputs.checks.shape(given[i], is_lse ? lse_shape(shape) : shape, "as the forward call's");
  }
  return given;
}

}  // namespace

std::optional<AttentionBackwardProblem> attention_backward_problem(
    const ConstView& q, const ConstView& k, const ConstView& v, const AttentionOffsets* offsets,
    const AttentionResults& results, const AttentionGradients& gradients,
    const AttentionOptions& options) {
  const AttentionInputs inputs(q, k, v, offsets, options);
  const Checks& checks = inputs.checks;
  check_differentiable(checks, gradients, options);
  if (!is_operand(k.dtype) || !is_operand(v.dtype)) {
    checks.fail("an 8-bit cache has no gradient; pass k and v in float32, float16 or bfloat16");
  }
  TakenMemory memory(checks, check_forward_results(inputs, {"q", q}, results));
  bool writes_any = false;
  const auto gradient = [&](const char* name, const std::optional<View>& view,
                            const ConstView& input, HeadAxes axes) -> Heads {
    if (!view) return {};
    checks.output(*view, input.shape, {"q", q}, name);
    inputs.check_apart(*view, name);
    memory.take({name, *view});
    if (element_count(input.shape) == 0) return {};
    writes_any = true;
    return as_heads(*view, axes);
  };
  const HeadAxes rows = inputs.row_axes();
  AttentionBackwardProblem problem{
      .forward = inputs.problem(),
      .d_out = as_heads(results.d_out, rows),
      .d_lse = as_heads(results.d_lse, lse_axes),
      .d_q = gradient("d_q", gradients.q, q, rows),
      .d_k = gradient("d_k", gradients.k, k, rows),
      .d_v = gradient("d_v", gradients.v, v, rows),
      .d_mask = gradient("d_mask", gradients.mask, options.mask.value_or(q), batched_axes),
      .d_sinks =
          gradient("d_sinks", gradients.sinks, options.sinks.value_or(q), {&Heads::head_stride}),
      .deterministic = gradients.deterministic};
  if (!writes_any) return std::nullopt;
  problem.forward.out = as_heads(results.out, rows);
  problem.forward.lse = as_heads(results.lse, lse_axes);
  return problem;
}

}  // namespace wootz::detail
