#pragma once

// A runner for each kind of plan that the GPU planner could choose for these arguments, whatever
// its cost. Plans that differ only in how many ways they split K are one kind.

#include "operators/attention_case.h"
#include "operators/conv_backward_case.h"
#include "operators/expert_case.h"
#include "operators/quantized_case.h"
#include "operators/scaled_case.h"
#include "operators/segmented_case.h"
#include "operators/training_case.h"

namespace wootz::test {

template <class Runner>
using NamedRunners = std::vector<std::pair<std::string, Runner>>;

NamedRunners<GemmRunner> every_plan(const ConstView* c, const ConstView& a, const ConstView& b,
                                    const View& out, const AddmmOptions& options);
NamedRunners<GatherRunner> every_plan(const ConstView& a, const ConstView& b, const View& out,
                                      const GatherMmOptions& options);
NamedRunners<WeightGradientRunner> every_plan(const ConstView& a, const ConstView& d_out,
                                              const ConstView& rhs_indices, const View& d_b,
                                              const WeightGradientOptions& options);
NamedRunners<SegmentedRunner> every_plan(const ConstView& a, const ConstView& b,
                                         const ConstView& segments, const View& out,
                                         const SegmentedMmOptions& options);
NamedRunners<MaskedRunner> every_plan(const ConstView& a, const ConstView& b, const View& out,
                                      const BlockMaskedMmOptions& options);
NamedRunners<QuantizedRunner> every_plan(const ConstView& x, const ConstQuantizedView& weights,
                                         const View& out, const GatherQmmOptions& options);
NamedRunners<ScaledRunner> every_plan(const ConstView& a, const ConstView& b,
                                      const std::optional<ConstView>& a_scales,
                                      const ConstView& b_scales, const View& out,
                                      const ScaledMmOptions& options);

NamedRunners<AttentionRunner> every_plan(const ConstView& q, const ConstView& k, const ConstView& v,
                                         const View& out, const AttentionOptions& options);

NamedRunners<VarlenRunner> every_plan(const ConstView& q, const ConstView& k, const ConstView& v,
                                      const AttentionOffsets& offsets, const View& out,
                                      const AttentionOptions& options);
NamedRunners<BackwardRunner> every_plan(const ConstView& q, const ConstView& k, const ConstView& v,
                                        const AttentionOffsets* offsets,
                                        const AttentionResults& results,
                                        const AttentionGradients& gradients,
                                        const AttentionOptions& options);

NamedRunners<ConvRunner> every_plan(const ConstView& input, const ConstView& weight,
                                    const View& out, const ConvGeneralOptions& options);

/// For a call that wants only the input's gradient, or only the weight's.
NamedRunners<ConvBackwardRunner> every_plan(const ConstView& input, const ConstView& weight,
                                            const ConstView& d_out, const ConvGradients& gradients,
                                            const ConvGeneralOptions& options);

/// Checks every plan of a case against its reference.
template <class Prepared, class Case>
void check_plans(const Case& call) {
  Random random(1);
  Prepared prepared(random, call);
  prepared.visit([&](const auto&... arguments) {
    for (const auto& [name, run] : every_plan(arguments...)) prepared.check(run, name);
  });
}

}  // namespace wootz::test
