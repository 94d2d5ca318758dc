#pragma once

#include <optional>

#include "ops/quantized_problem.h"
#include "wootz/quantized.h"

namespace wootz::detail {

// Each checks a call of its operator, and is empty when the result is empty.

std::optional<CodingProblem> quantize_problem(const ConstView& w, const QuantizedView& out,
                                              const Quantization& quantization);

std::optional<CodingProblem> dequantize_problem(const ConstQuantizedView& weights, const View& out,
                                                const Quantization& quantization);

/// Of `quantized_matmul`.
std::optional<QuantizedProblem> quantized_problem(const ConstView& x,
                                                  const ConstQuantizedView& weights,
                                                  const View& out,
                                                  const QuantizedMatmulOptions& options);

/// Of `gather_qmm`.
std::optional<QuantizedProblem> quantized_problem(const ConstView& x,
                                                  const ConstQuantizedView& weights,
                                                  const View& out, const GatherQmmOptions& options);

}  // namespace wootz::detail
