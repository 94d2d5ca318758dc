#pragma once

#include <optional>

#include "ops/gather_problem.h"
#include "wootz/gather_mm.h"

namespace wootz::detail {

// Each checks a call of its operator, and is empty when the result is empty.

/// A call without index arrays gives a problem without selections.
std::optional<GatherProblem> gather_problem(const ConstView& a, const ConstView& b, const View& out,
                                            const GatherMmOptions& options);

std::optional<SegmentedProblem> segmented_problem(const ConstView& a, const ConstView& b,
                                                  const ConstView& segments, const View& out,
                                                  const SegmentedMmOptions& options);

}  // namespace wootz::detail
