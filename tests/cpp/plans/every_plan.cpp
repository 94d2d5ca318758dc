#include "plans/every_plan.h"

#include <exception>
#include <map>

#include "check.h"
#include "cuda/attention/gradient_plan.h"
#include "cuda/conv/gradient_planner.h"
#include "cuda/conv/planner.h"
#include "cuda/conv/reduce.h"
#include "cuda/gather/plan.h"
#include "cuda/gather/weight_gradient.h"
#include "cuda/masked/plan.h"
#include "cuda/matmul/plan.h"
#include "cuda/quantized/plan.h"
#include "cuda/quantized/scaled_plan.h"
#include "ops/attention.h"
#include "ops/block_masked_mm.h"
#include "ops/conv_backward.h"
#include "ops/gather_mm.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/scaled_mm.h"

namespace wootz::test {
namespace {

using namespace detail::cuda;

std::optional<detail::ConvProblem> forward_of(const ConstView& input, const ConstView& weight,
                                              const View& out, const ConvGeneralOptions& options) {
  return simplified(detail::conv_problem(detail::conv_call(input, weight, options), out).value());
}

std::optional<detail::ConvProblem> input_gradient_of(const ConstView& input,
                                                     const ConstView& weight,
                                                     const ConstView& d_out,
                                                     const ConvGradients& gradients,
                                                     const ConvGeneralOptions& options) {
  const detail::ConvCall call = detail::conv_call(input, weight, options);
  return simplified(input_gradient(detail::conv_backward_problem(call, d_out, gradients).value()));
}

std::optional<detail::WeightGradientProblem> weight_gradient_of(const ConstView& input,
                                                                const ConstView& weight,
                                                                const ConstView& d_out,
                                                                const ConvGradients& gradients,
                                                                const ConvGeneralOptions& options) {
  const detail::ConvCall call = detail::conv_call(input, weight, options);
  std::optional<detail::WeightGradientProblem> only;
  detail::for_each_weight_gradient(detail::conv_backward_problem(call, d_out, gradients).value(),
                                   [&](const auto& problem) {
                                     CHECK(!only);
                                     only = problem;
                                   });
  return only;
}

std::optional<detail::QuantizedProblem> quantized_of(const ConstView& x,
                                                     const ConstQuantizedView& weights,
                                                     const View& out,
                                                     const GatherQmmOptions& options) {
  return detail::quantized_problem(x, weights, out, options);
}

std::optional<detail::ScaledProblem> scaled_of(const ConstView& a, const ConstView& b,
                                               const std::optional<ConstView>& a_scales,
                                               const ConstView& b_scales, const View& out,
                                               const ScaledMmOptions& options) {
  return detail::scaled_problem(a, b, a_scales.value(), b_scales, out, options);
}

std::optional<detail::QuantizedProblem> scaled_weights_of(
    const ConstView& a, const ConstView& b, const std::optional<ConstView>& /*a_scales*/,
    const ConstView& b_scales, const View& out, const ScaledMmOptions& options) {
  return detail::scaled_weights_problem(a, b, b_scales, out, options);
}

template <class Runner, class Problem, auto Describe>
NamedRunners<Runner> runners_for(const auto&... given) {
  const Problem problem(Describe(given...).value());
  const auto candidates = candidate_plans(problem, gpu_properties(0));
  using Plan = decltype(candidates)::value_type;
  std::map<std::string, Plan> kinds;
  for (const Plan& plan : candidates) {
    Plan kind = plan;
    kind.splits = std::min(plan.splits, 2);
    kinds[to_string(kind)] = plan;
  }
  std::vector<Plan> plans;
  plans.reserve(kinds.size());
  for (const auto& [name, plan] : kinds) plans.push_back(plan);

  CHECK(!plans.empty());
  NamedRunners<Runner> runners(plans.size());
  std::vector<std::exception_ptr> errors(plans.size());
#pragma omp parallel for schedule(dynamic)
  for (std::size_t i = 0; i < plans.size(); ++i) {
    try {
      runners[i] = {to_string(plans[i]), [loaded = LoadedPlan(problem, plans[i], Device::cuda())](
                                             const auto&... arguments) {
                      loaded.launch(Problem(Describe(arguments...).value()), {});
                    }};
    } catch (...) {
      errors[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return runners;
}

}  // namespace

NamedRunners<GemmRunner> every_plan(const ConstView* c, const ConstView& a, const ConstView& b,
                                    const View& out, const AddmmOptions& options) {
  return runners_for<GemmRunner, detail::GemmProblem, detail::gemm_problem>(c, a, b, out, options);
}

NamedRunners<GatherRunner> every_plan(const ConstView& a, const ConstView& b, const View& out,
                                      const GatherMmOptions& options) {
  return runners_for<GatherRunner, RoutedProblem, detail::gather_problem>(a, b, out, options);
}

NamedRunners<WeightGradientRunner> every_plan(const ConstView& a, const ConstView& d_out,
                                              const ConstView& rhs_indices, const View& d_b,
                                              const WeightGradientOptions& options) {
  return runners_for<WeightGradientRunner, detail::GatherGradientProblem,
                     detail::weight_gradient_problem>(a, d_out, rhs_indices, d_b, options);
}

NamedRunners<SegmentedRunner> every_plan(const ConstView& a, const ConstView& b,
                                         const ConstView& segments, const View& out,
                                         const SegmentedMmOptions& options) {
  return runners_for<SegmentedRunner, RoutedProblem, detail::segmented_problem>(a, b, segments, out,
                                                                                options);
}

NamedRunners<MaskedRunner> every_plan(const ConstView& a, const ConstView& b, const View& out,
                                      const BlockMaskedMmOptions& options) {
  return runners_for<MaskedRunner, detail::MaskedProblem, detail::masked_problem>(a, b, out,
                                                                                  options);
}

NamedRunners<QuantizedRunner> every_plan(const ConstView& x, const ConstQuantizedView& weights,
                                         const View& out, const GatherQmmOptions& options) {
  return runners_for<QuantizedRunner, detail::QuantizedProblem, quantized_of>(x, weights, out,
                                                                              options);
}

NamedRunners<ScaledRunner> every_plan(const ConstView& a, const ConstView& b,
                                      const std::optional<ConstView>& a_scales,
                                      const ConstView& b_scales, const View& out,
                                      const ScaledMmOptions& options) {
  if (a_scales)
    return runners_for<ScaledRunner, detail::ScaledProblem, scaled_of>(a, b, a_scales, b_scales,
                                                                       out, options);
  return runners_for<ScaledRunner, detail::QuantizedProblem, scaled_weights_of>(
      a, b, a_scales, b_scales, out, options);
}

NamedRunners<AttentionRunner> every_plan(const ConstView& q, const ConstView& k, const ConstView& v,
                                         const View& out, const AttentionOptions& options) {
  return runners_for<AttentionRunner, detail::AttentionProblem, detail::attention_problem>(
      q, k, v, out, options);
}

NamedRunners<VarlenRunner> every_plan(const ConstView& q, const ConstView& k, const ConstView& v,
                                      const AttentionOffsets& offsets, const View& out,
                                      const AttentionOptions& options) {
  return runners_for<VarlenRunner, detail::AttentionProblem, detail::varlen_problem>(
      q, k, v, offsets, out, options);
}

NamedRunners<BackwardRunner> every_plan(const ConstView& q, const ConstView& k, const ConstView& v,
                                        const AttentionOffsets* offsets,
                                        const AttentionResults& results,
                                        const AttentionGradients& gradients,
                                        const AttentionOptions& options) {
  return runners_for<BackwardRunner, detail::AttentionBackwardProblem,
                     detail::attention_backward_problem>(q, k, v, offsets, results, gradients,
                                                         options);
}

NamedRunners<ConvRunner> every_plan(const ConstView& input, const ConstView& weight,
                                    const View& out, const ConvGeneralOptions& options) {
  return runners_for<ConvRunner, detail::ConvProblem, forward_of>(input, weight, out, options);
}

NamedRunners<ConvBackwardRunner> every_plan(const ConstView& input, const ConstView& weight,
                                            const ConstView& d_out, const ConvGradients& gradients,
                                            const ConvGeneralOptions& options) {
  if (gradients.input) {
    return runners_for<ConvBackwardRunner, detail::ConvProblem, input_gradient_of>(
        input, weight, d_out, gradients, options);
  }
  return runners_for<ConvBackwardRunner, detail::WeightGradientProblem, weight_gradient_of>(
      input, weight, d_out, gradients, options);
}

}  // namespace wootz::test
