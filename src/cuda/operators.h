#pragma once

// Each queues its problem on the context's stream. Only a variant's first use compiles or waits.

#include "ops/attention_problem.h"
#include "ops/conv_problem.h"
#include "ops/expert_problem.h"
#include "ops/masked_problem.h"
#include "ops/quantized_problem.h"
#include "ops/scaled_problem.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

void gemm(const GemmProblem& problem, const Context& context);
/// Loads its kernels, and returns the bytes that it needs of a ReservedScratch.
std::size_t prepare_gemm(const GemmProblem& problem);
void gather_mm(const GatherProblem& problem, const Context& context);
void segmented_mm(const SegmentedProblem& problem, const Context& context);
void weight_gradient(const GatherGradientProblem& problem, const Context& context);
/// Whether `expert_step` takes it. That does not depend on the arrays between the steps.
bool can_gate(const GatedProductsProblem& problem);
void expert_step(const GatedProductsProblem& problem, const Context& context);
void expert_step(const GatingProblem& problem, const Context& context);
void expert_step(const GateGradientProblem& problem, const Context& context);
void expert_step(const RouteSumProblem& problem, const Context& context);
void block_masked_mm(const MaskedProblem& problem, const Context& context);
void quantize(const CodingProblem& problem, const Context& context);
void dequantize(const CodingProblem& problem, const Context& context);
void quantized_matmul(const QuantizedProblem& problem, const Context& context);
void quantize_fp8(const Fp8Problem& problem, const Context& context);
void scaled_mm(const ScaledProblem& problem, const Context& context);
void convolve(const ConvProblem& problem, const Context& context);
void convolve_backward(const ConvBackwardProblem& problem, const Context& context);
void attention(const AttentionProblem& problem, const Context& context);
void attention_backward(const AttentionBackwardProblem& problem, const Context& context);
void merge_attention(const MergeProblem& problem, const Context& context);

}  // namespace wootz::detail::cuda
