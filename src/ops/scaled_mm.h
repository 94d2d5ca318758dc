#pragma once

#include <optional>

#include "ops/scaled_problem.h"
#include "wootz/scaled_mm.h"

namespace wootz::detail {

// Each checks a call of its operator, and is empty when the result is empty.

std::optional<Fp8Problem> fp8_problem(const ConstView& x, const View& codes, const View& scales,
                                      const QuantizeFp8Options& options);

/// Of `scaled_mm` with two 8-bit operands. The `a` and `b` of its product have the type float32.
std::optional<ScaledProblem> scaled_problem(const ConstView& a, const ConstView& b,
                                            const ConstView& a_scales, const ConstView& b_scales,
                                            const View& out, const ScaledMmOptions& options);

/// Of `scaled_mm` without `a_scales`.
std::optional<QuantizedProblem> scaled_weights_problem(const ConstView& a, const ConstView& b,
                                                       const ConstView& b_scales, const View& out,
                                                       const ScaledMmOptions& options);

}  // namespace wootz::detail
