#include "cuda/conv/slope.h"

#include "cuda/conv/windows.h"
#include "cuda/planning/stack.h"
#include "wootz/kernels/conv/pack_params.h"

namespace wootz::detail::cuda {

void enqueue(const SlopeProblem& problem, OnlyPlan /*plan*/, Queue& queue) {
  const ConvProblem& p = problem.forward;
  const Dims shape = joined_dims(pixel_shape(p), {p.groups * p.filters});
  const kernels::SlopeParams params{
      static_cast<const float*>(problem.sums.data), p.out.data, problem.to.data,
      flat_layout(shape, joined_dims(out_pixel_strides(p), {p.out.channel_stride})),
      element_count(shape)};
  const auto describe = [&] {
    return KernelText({"ApplySlope", "kernels/conv/apply_slope.cuh"})
        .type("Gradient", p.out.dtype)
        .constant("activation", spell(p.activation));
  };
  const auto blocks = ceil_div<std::int64_t>(params.count, 4 * kernels::pack_threads);
  queue.launch(describe, {kernels::pack_threads, 0, 4}, std::min(blocks, grid_limit), params);
}

}  // namespace wootz::detail::cuda
