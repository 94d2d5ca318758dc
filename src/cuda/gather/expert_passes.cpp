#include "cuda/gather/expert_passes.h"

#include "cuda/gemm/gating.h"
#include "wootz/kernels/gather/expert_params.h"

namespace wootz::detail::cuda {
namespace {

constexpr Block pass_block{kernels::pass_threads, 0, 3};

kernels::StridedArray pass_array(const Matrices& rows) {
  return {rows.data, rows.row_stride, rows.column_stride, 0};
}

kernels::TokenRoutes pass_routes(const TokenRoutes& routes) {
  const Integers& ids = routes.ids;
  return {{const_cast<void*>(ids.data), ids.strides[0], ids.strides[1], 0},
          pass_array(routes.shares),
          divisor(routes.top_k),
          static_cast<uint32>(routes.count()),
          routes.experts};
}

/// With a thread for each run.
kernels::FastDivisor row_warps(std::int64_t columns) {
  return divisor(ceil_div<std::int64_t>(columns, 32 * kernels::run_length));
}

kernels::GateRowsParams gating_params(const GatingProblem& problem) {
  return {numbers_of(problem.gate), pass_array(problem.sums),
          pass_array(problem.out),  static_cast<uint32>(problem.rows),
          row_warps(problem.width), static_cast<int>(problem.width)};
}

KernelText gating_text(const Part& body, const GatingProblem& problem) {
  return KernelText(body)
      .type("Element", problem.out.dtype)
      .part("Gated", gating_part(problem.gate));
}

std::int64_t run_blocks(std::int64_t rows, std::int64_t columns) {
  return ceil_div<std::int64_t>(rows * row_warps(columns).value, kernels::pass_threads / 32);
}

}  // namespace

void outline(GatingProblem& problem, Outline& outliner) {
  outliner.arrays(1, problem.sums, problem.out);
  outliner.sizes(problem.rows, problem.width);
}

void outline(GateGradientProblem& problem, Outline& outliner) {
  outline(problem.forward, outliner);
  outliner.arrays(1, problem.routes.ids, problem.routes.shares, problem.d_sums, problem.d_shares,
                  problem.one, problem.d_out, problem.bias);
}

void outline(RouteSumProblem& problem, Outline& outliner) {
  outliner.arrays(1, problem.routes.ids, problem.routes.shares, problem.parts, problem.bias,
                  problem.out);
  outliner.sizes(problem.routes.tokens, problem.columns);
}

void enqueue(const GatingProblem& problem, OnlyPlan /*plan*/, Queue& queue) {
  queue.launch(
      [&] {
        return gating_text({"GateRows", "kernels/gather/gate_rows.cuh"}, problem);
      },
      pass_block, run_blocks(problem.rows, problem.width), gating_params(problem));
}

void enqueue(const GateGradientProblem& problem, OnlyPlan /*plan*/, Queue& queue) {
  const kernels::GateGradientParams params{gating_params(problem.forward),
                                           pass_routes(problem.routes),
                                           pass_array(problem.d_sums),
                                           pass_array(problem.d_shares),
                                           problem.one.data,
                                           pass_array(problem.d_out),
                                           pass_array(problem.bias),
                                           static_cast<int>(problem.columns)};
  const auto describe = [&] {
    return gating_text({"GateGradient", "kernels/gather/gate_gradient.cuh"}, problem.forward)
        .type("Id", problem.routes.ids.dtype)
        .type("Share", problem.routes.shares.dtype)
        .type("ShareGradient", problem.d_shares.dtype)
        .type("Gradient", problem.d_out.dtype)
        .type("Bias", problem.bias.dtype);
  };
  Block block = pass_block;
  if (problem.forward.gate.activation == Activation::gelu) block.resident_blocks = 2;  // Registers.
  queue.launch(describe, block,
               ceil_div<std::int64_t>(problem.routes.count(), kernels::pass_threads / 32), params);
}

void enqueue(const RouteSumProblem& problem, OnlyPlan /*plan*/, Queue& queue) {
  const kernels::SumRoutesParams params{pass_routes(problem.routes),
                                        pass_array(problem.parts),
                                        pass_array(problem.bias),
                                        pass_array(problem.out),
                                        static_cast<uint32>(problem.routes.tokens),
                                        row_warps(problem.columns),
                                        static_cast<int>(problem.columns),
                                        problem.poisons};
  const auto describe = [&] {
    return KernelText({"SumRoutes", "kernels/gather/sum_routes.cuh"})
        .type("Part", problem.parts.dtype)
        .type("Id", problem.routes.ids.dtype)
        .type("Share", problem.routes.shares.dtype)
        .type("Bias", problem.bias.dtype)
        .type("Out", problem.out.dtype);
  };
  queue.launch(describe, pass_block, run_blocks(problem.routes.tokens, problem.columns), params);
}

}  // namespace wootz::detail::cuda
