#pragma once

#include <optional>

#include "ops/gemm_problem.h"
#include "wootz/matmul.h"

namespace wootz::detail {

/// Checks a call of `addmm`, or of `matmul` when `c` is null. Empty when the result is empty.
std::optional<GemmProblem> gemm_problem(const ConstView* c, const ConstView& a, const ConstView& b,
                                        const View& out, const AddmmOptions& options);

/// A product without terms, which fills a checked array of two axes or more with zeros.
std::optional<GemmProblem> zeros_problem(const View& out);

}  // namespace wootz::detail
