#pragma once

// Estimated times, when the operands start outside the cache.

#include "cuda/gemm/cost_model.h"
#include "cuda/gemm/setup.h"

namespace wootz::detail::cuda {

/// To read the operands and write the result, at the peak bandwidth.
double memory_microseconds(const GemmSetup& setup);

/// The longer of that and the time of the products, for a plan with Hopper's loop.
double least_hopper_microseconds(const GemmSetup& setup);

/// Of the portable instructions, for a thousand accumulators and 128 bytes of K.
double product_microseconds(Arithmetic arithmetic, const GpuProperties& gpu,
                            const CostModel& model = {});

/// Of all launches, and of the kernels before and after the main one.
double helper_microseconds(const GemmSetup& setup, const CostModel& model);

/// Of a main loop and its helpers.
double loop_microseconds(const GemmSetup& setup, const CostModel& model = {});

inline double outputs(const GemmProblem& problem) {
  return real(problem.m * problem.n * problem.batch_count());
}

/// Of `extent` rows or columns, those in the average tile.
inline double filled(std::int64_t extent, int tile) {
  return real(extent) / std::ceil(real(extent) / tile);
}

}  // namespace wootz::detail::cuda
