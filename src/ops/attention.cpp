#include "ops/attention.h"

#include "ops/attention_inputs.h"
#include "ops/device_code.h"

namespace wootz {
namespace detail {
namespace {

void check_results(const Checks& checks, const ConstView& out, const std::optional<View>& lse,
                   const Dims& shape, const Argument& input) {
  checks.output(out, shape, input);
  if (!lse) return;
  check_lse_type(checks, {"lse", *lse});
  checks.shape({"lse", *lse}, lse_shape(shape), "a value for each query");
  checks.output(*lse, lse->shape, input, "lse");
  checks.apart(out, {"lse", *lse});
}

std::optional<AttentionProblem> forward_problem(const AttentionInputs& inputs, const Argument& q,
                                                const View& out, const AttentionOptions& options) {
  check_results(inputs.checks, out, options.lse, inputs.result_shape(), q);
  inputs.check_apart(out, "out");
  if (options.lse) inputs.check_apart(*options.lse, "lse");
  if (options.score_mod != nullptr) {
    check_function(inputs.checks, "score_mod", *options.score_mod, score_variables, q,
                   {out, options.lse.value_or(out)});
  }
  if (element_count(out.shape) == 0) return std::nullopt;
  AttentionProblem problem = inputs.problem();
  problem.out = as_heads(out, inputs.row_axes());
  problem.lse = as_heads(options.lse, lse_axes);
  return problem;
}

std::string part_name(const char* sequence, std::size_t index) {
  return std::string(sequence) + "[" + std::to_string(index) + "]";
}

Dims check_parts(const Checks& checks, std::span<const AttentionPart> parts) {
  if (parts.empty()) checks.fail("there are no parts; pass at least one output and its lse");
  const Argument first{"outputs[0]", parts[0].output};
  checks.axes(first, 4, "(B, H, Lq, Dv)");
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::string names[] = {part_name("outputs", i), part_name("lses", i)};
    const Argument output{names[0].c_str(), parts[i].output};
    const Argument lse{names[1].c_str(), parts[i].lse};
    check_lse_type(checks, lse);
    checks.float_arrays({first, output, lse});
    checks.shape(output, first.view.shape, "that of outputs[0]");
    checks.shape(lse, lse_shape(first.view.shape), "a value for each query");
  }
  if (first.view.shape[3] == 0) checks.refuse_shape(first, "its head size (axis 3) must not be 0");
  return first.view.shape;
}

}  // namespace

std::optional<AttentionProblem> attention_problem(const ConstView& q, const ConstView& k,
                                                  const ConstView& v, const View& out,
                                                  const AttentionOptions& options) {
  return forward_problem({q, k, v, nullptr, options}, {"q", q}, out, options);
}

std::optional<AttentionProblem> varlen_problem(const ConstView& q, const ConstView& k,
                                               const ConstView& v, const AttentionOffsets& offsets,
                                               const View& out, const AttentionOptions& options) {
  return forward_problem({q, k, v, &offsets, options}, {"q", q}, out, options);
}

std::optional<MergeProblem> merge_problem(std::span<const AttentionPart> parts, const View& out,
                                          const MergeAttentionOptions& options) {
  const Checks checks("merge_attention");
  const Dims shape = check_parts(checks, parts);
  check_results(checks, out, options.lse, shape, {"outputs[0]", parts[0].output});
  MergeProblem problem{.device = out.device,
                       .batch = shape[0],
                       .heads = shape[1],
                       .queries = shape[2],
                       .value_depth = shape[3],
                       .out = as_heads(out),
                       .lse = as_heads(options.lse, lse_axes)};
  const auto check_apart = [&](const char* name, const ConstView& input) {
    checks.apart(out, {name, input});
    if (options.lse) checks.apart(*options.lse, {name, input}, "lse");
  };
  for (std::size_t i = 0; i < parts.size(); ++i) {
    check_apart(part_name("outputs", i).c_str(), parts[i].output);
    check_apart(part_name("lses", i).c_str(), parts[i].lse);
    problem.parts.push_back({as_heads(parts[i].output), as_heads(parts[i].lse, lse_axes)});
  }
  if (element_count(shape) == 0) return std::nullopt;
  return problem;
}

}  // namespace detail

Dims scaled_dot_product_attention_shape(const ConstView& q, const ConstView& k, const ConstView& v,
                                        const AttentionOptions& options) {
  return detail::AttentionInputs(q, k, v, nullptr, options).result_shape();
}

Dims varlen_attention_shape(const ConstView& q, const ConstView& k, const ConstView& v,
                            const AttentionOffsets& offsets, const AttentionOptions& options) {
  return detail::AttentionInputs(q, k, v, &offsets, options).result_shape();
}

Dims merge_attention_shape(std::span<const AttentionPart> parts) {
  return detail::check_parts(detail::Checks("merge_attention"), parts);
}

}  // namespace wootz
