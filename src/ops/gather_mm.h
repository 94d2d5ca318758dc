#pragma once

#include <optional>

#include "ops/checks.h"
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

/// It is also empty when nothing is summed, and `d_b` is to be zeros.
std::optional<GatherGradientProblem> weight_gradient_problem(const ConstView& a,
                                                             const ConstView& d_out,
                                                             const ConstView& rhs_indices,
                                                             const View& d_b,
                                                             const WeightGradientOptions& options);

/// That the device can find the gradients of so many matrices.
void check_gradient_groups(const Checks& checks, Device device, std::int64_t matrices);

/// The problem of gather_mm(rows, b, rhs_indices), for arrays that are checked and not empty. Of
/// `out`, only the type and the strides count.
GatherProblem routed_rows(const ConstView& rows, const ConstView& b, const ConstView& rhs_indices,
                          const ConstView& out, Precision precision);

}  // namespace wootz::detail
