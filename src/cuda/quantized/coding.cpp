#include "cuda/quantized/coding.h"

#include "cuda/quantized/coded.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

std::int64_t runs_of(const CodedMatrices& coded) {
  return element_count(coded.batch) * coded.rows * coded.columns / kernels::coding_run;
}

}  // namespace

std::vector<OnlyPlan> candidate_plans(const CodingStep& step, const GpuProperties& /*gpu*/) {
  if (runs_of(step.coded) / kernels::coding_threads < grid_limit) return {{}};
  throw ValueError(join(step.quantizes ? "quantize" : "dequantize",
                        ": on a GPU, the weights must number under 2^41; split the call"));
}

void outline(CodingStep& step, Outline& outliner) {
  outline_coded(step.coded, outliner);
  outliner.arrays(1, step.plain);
}

void enqueue(const CodingStep& step, OnlyPlan /*plan*/, Queue& queue) {
  const CodedMatrices& coded = step.coded;
  const Stack plain(step.plain, coded.rows, coded.columns, coded.batch);
  const kernels::CodingParams params{.coded = coded_arrays(coded, words_of(coded)),
                                     .plain = plain.array,
                                     .plain_batch = flat_layout(coded.batch, plain.steps),
                                     .row_runs = coded.columns / kernels::coding_run,
                                     .runs = runs_of(coded),
                                     .aligned = plain.aligned_rows(16)};
  const auto describe = [&] {
    return KernelText(step.quantizes ? Part{"Quantize", "kernels/quantized/quantize.cuh"}
                                     : Part{"Dequantize", "kernels/quantized/dequantize.cuh"})
        .type("Format", spell(coded))
        .type("Plain", plain.dtype);
  };
  queue.launch(describe, {kernels::coding_threads, 0, step.quantizes ? 4 : 6},
               ceil_div<std::int64_t>(params.runs, kernels::coding_threads), params);
}

}  // namespace wootz::detail::cuda
