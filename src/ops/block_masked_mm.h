#pragma once

#include <optional>

#include "ops/masked_problem.h"
#include "wootz/block_masked_mm.h"

namespace wootz::detail {

/// Checks a call of `block_masked_mm`. Empty when the result is empty. A call without masks gives
/// a problem without any, and K may be 0: neither is for a masked back end.
std::optional<MaskedProblem> masked_problem(const ConstView& a, const ConstView& b, const View& out,
                                            const BlockMaskedMmOptions& options);

}  // namespace wootz::detail
