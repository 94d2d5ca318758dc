#pragma once

// Problems and cards for planning. Their addresses point at nothing.

#include <string>

#include "cuda/matmul/plan.h"
#include "ops/attention_problem.h"
#include "ops/conv_problem.h"
#include "ops/indexing.h"

namespace wootz::test {

using detail::GemmProblem;
using detail::cuda::consumer_shared_bytes;
using detail::cuda::GemmSetup;
using detail::cuda::GpuProperties;
using detail::cuda::MatmulPlan;

inline constexpr GpuProperties h100{90, 132, 50 << 20, 227 << 10, true, 228 << 10, 3.35e6};
inline constexpr GpuProperties a100{80, 108, 40 << 20, 163 << 10, false, 164 << 10, 2e6};
inline constexpr GpuProperties rtx_4090{89, 128, 72 << 20, 99 << 10, false, 100 << 10, 1e6};
inline constexpr GpuProperties rtx_5090{120, 170, 96 << 20, 99 << 10, false, 100 << 10, 1.8e6};

/// One of those, or an H100 on the portable path, with any number of multiprocessors.
GpuProperties random_card(Random& random);

/// A call of matmul or addmm with any types, strides, broadcasts and epilogue.
GemmProblem random_problem(Random& random, Index m, Index n, Index k);

/// The same, with sizes from one element to billions.
GemmProblem random_problem(Random& random);

/// Two sequences of 2048 keys in row-major arrays, with 16 query heads and 4 key heads.
detail::AttentionProblem plain_attention(Index queries, int depth, int value_depth, DType dtype);
/// The same rows, as that many packed sequences.
detail::AttentionProblem packed(detail::AttentionProblem problem, Index sequences);
/// With the gradients of Q, K and V, and of any sinks and float mask.
detail::AttentionBackwardProblem backward_of(const detail::AttentionProblem& problem);

/// A layer on dense `(N, H, W, C)` images, with square filters and padding that keeps their size.
detail::ConvProblem plain_conv(const Dims& shape, Index filters, Index taps, Index groups = 1,
                               DType dtype = DType::bfloat16);

/// The backward pass of such a layer, with every gradient.
detail::ConvBackwardProblem trained_conv(const Dims& shape, Index filters, Index taps, Index stride,
                                         Index groups, bool channels_first);

/// A line of bench/sample_problem.h.
GemmProblem sample(const std::string& line);

std::string describe(const GemmProblem& problem);

/// Calls `visit` with each candidate plan and its GemmSetup.
template <class Visit>
void for_each_candidate(const GemmProblem& problem, const GpuProperties& gpu, Visit visit) {
  for (const auto& plan : candidate_plans(problem, gpu)) {
    visit(plan, setup_of(problem, plan, gpu));
  }
}

}  // namespace wootz::test
