#pragma once

// Coded matrices in the forms that kernels take.

#include "cuda/planning/plans.h"
#include "cuda/planning/stack.h"
#include "ops/quantized_problem.h"
#include "wootz/kernels/quantized/params.h"

namespace wootz::detail::cuda {

/// Of 8-bit codes.
Stack bytes_of(const CodedMatrices& coded);

/// Codes that are bytes stay so unless their rows are whole words.
Stack words_of(const CodedMatrices& coded);

kernels::CodedArrays coded_arrays(const CodedMatrices& coded, const Stack& words);

/// The device type of its format.
std::string spell(const CodedMatrices& coded);

/// Whether the scales of two neighbouring groups are one aligned load, and the biases too.
bool has_paired_terms(const CodedMatrices& coded);

void outline_coded(CodedMatrices& coded, Outline& outliner);

}  // namespace wootz::detail::cuda
