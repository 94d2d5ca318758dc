#pragma once

#include <optional>

#include "ops/attention_problem.h"
#include "wootz/attention.h"

namespace wootz::detail {

// Each checks a call, and is empty when the result is.

std::optional<AttentionProblem> attention_problem(const ConstView& q, const ConstView& k,
                                                  const ConstView& v, const View& out,
                                                  const AttentionOptions& options);

std::optional<AttentionProblem> varlen_problem(const ConstView& q, const ConstView& k,
                                               const ConstView& v, const AttentionOffsets& offsets,
                                               const View& out, const AttentionOptions& options);

/// `offsets` is null unless the sequences are packed.
std::optional<AttentionBackwardProblem> attention_backward_problem(
    const ConstView& q, const ConstView& k, const ConstView& v, const AttentionOffsets* offsets,
    const AttentionResults& results, const AttentionGradients& gradients,
    const AttentionOptions& options);

std::optional<MergeProblem> merge_problem(std::span<const AttentionPart> parts, const View& out,
                                          const MergeAttentionOptions& options);

}  // namespace wootz::detail
