// The public operators: check the call, then hand its problem to the back end of its device.

#include "cpu/attention.h"
#include "cpu/conv.h"
#include "cpu/gather.h"
#include "cpu/gemm.h"
#include "cpu/masked.h"
#include "cpu/quantize_fp8.h"
#include "cpu/quantized.h"
#include "cpu/weight_gradient.h"
#include "cuda/operators.h"
#include "ops/attention.h"
#include "ops/block_masked_mm.h"
#include "ops/conv.h"
#include "ops/gather_mm.h"
#include "ops/invariance.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/scaled_mm.h"

namespace wootz {
namespace {

template <class Problem>
bool on_cpu(const Problem& problem) {
  return problem.device.kind == Device::Kind::cpu;
}

void run(std::optional<detail::GemmProblem>&& problem, const Context& context) {
  if (!problem) return;
  problem->batch_invariant = detail::is_batch_invariant(context);
  if (on_cpu(*problem)) {
    detail::cpu::gemm(*problem);
  } else {
    detail::cuda::gemm(*problem, context);
  }
}

void run(std::optional<detail::GatherProblem> problem, const Context& context) {
  if (!problem) return;
  problem->gemm.batch_invariant = detail::is_batch_invariant(context);
  if (!problem->is_gathered()) {
    detail::fold_batch_axes(problem->gemm);
    run(problem->gemm, context);
  } else if (on_cpu(problem->gemm)) {
    detail::cpu::gather_mm(*problem);
  } else {
    detail::cuda::gather_mm(*problem, context);
  }
}

bool is_empty(const detail::CodedMatrices& coded) {
  return coded.rows == 0 || coded.columns == 0 || element_count(coded.batch) == 0;
}

/// For a product with an empty operand, which no result reads.
void run_without_terms(detail::GatherProblem problem, const Context& context) {
  problem.gemm.k = 0;
  run(problem, context);
}

void run(std::optional<detail::ScaledProblem>&& problem, const Context& context) {
  if (!problem) return;
  problem->product.gemm.batch_invariant = detail::is_batch_invariant(context);
  if (on_cpu(problem->product.gemm)) {
    detail::cpu::scaled_mm(*problem);
  } else if (is_empty(problem->a) || is_empty(problem->b)) {
    run_without_terms(problem->product, context);
  } else {
    detail::cuda::scaled_mm(*problem, context);
  }
}

void run(std::optional<detail::QuantizedProblem>&& problem, const Context& context) {
  if (!problem) return;
  problem->product.gemm.batch_invariant = detail::is_batch_invariant(context);
  if (on_cpu(problem->product.gemm)) {
    detail::cpu::quantized_matmul(*problem);
  } else if (is_empty(problem->weights)) {
    run_without_terms(problem->product, context);
  } else {
    detail::cuda::quantized_matmul(*problem, context);
  }
}

void run(const detail::ConvCall& call, const View& out, const Context& context) {
  const auto problem = detail::conv_problem(call, out);
  if (!problem) return;
  if (on_cpu(*problem)) {
    detail::cpu::convolve(*problem);
  } else {
    detail::cuda::convolve(*problem, context);
  }
}

void run(const detail::ConvCall& call, const ConstView& d_out, const ConvGradients& gradients,
         const Context& context) {
  const auto problem = detail::conv_backward_problem(call, d_out, gradients);
  if (!problem) return;
  if (on_cpu(problem->forward)) {
    detail::cpu::convolve_backward(*problem);
  } else {
    detail::cuda::convolve_backward(*problem, context);
  }
}

void run(std::optional<detail::AttentionProblem>&& problem, const Context& context) {
  if (!problem) return;
  problem->batch_invariant = detail::is_batch_invariant(context);
  if (on_cpu(*problem)) {
    detail::cpu::attention(*problem);
  } else {
    detail::cuda::attention(*problem, context);
  }
}

void run(const std::optional<detail::AttentionBackwardProblem>& problem, const Context& context) {
  if (!problem) return;
  if (on_cpu(problem->forward)) {
    detail::cpu::attention_backward(*problem);
  } else {
    detail::cuda::attention_backward(*problem, context);
  }
}

}  // namespace

void matmul(const ConstView& a, const ConstView& b, const View& out, const MatmulOptions& options,
            const Context& context) {
  run(detail::gemm_problem(nullptr, a, b, out,
                           {.precision = options.precision, .epilogue = options.epilogue}),
      context);
}

void addmm(const ConstView& c, const ConstView& a, const ConstView& b, const View& out,
           const AddmmOptions& options, const Context& context) {
  run(detail::gemm_problem(&c, a, b, out, options), context);
}

void gather_mm(const ConstView& a, const ConstView& b, const View& out,
               const GatherMmOptions& options, const Context& context) {
  run(detail::gather_problem(a, b, out, options), context);
}

void gather_mm_weight_gradient(const ConstView& a, const ConstView& d_out,
                               const ConstView& rhs_indices, const View& d_b,
                               const WeightGradientOptions& options, const Context& context) {
  const auto problem = detail::weight_gradient_problem(a, d_out, rhs_indices, d_b, options);
  if (!problem) {
    run(detail::zeros_problem(d_b), context);
  } else if (on_cpu(problem->forward.gemm)) {
    detail::cpu::weight_gradient(*problem);
  } else if (problem->matrices().count() > 0) {
    detail::cuda::weight_gradient(*problem, context);
  }
}

void segmented_mm(const ConstView& a, const ConstView& b, const ConstView& segments,
                  const View& out, const SegmentedMmOptions& options, const Context& context) {
  const auto problem = detail::segmented_problem(a, b, segments, out, options);
  if (!problem) return;
  if (on_cpu(problem->gemm)) {
    detail::cpu::segmented_mm(*problem);
  } else {
    detail::cuda::segmented_mm(*problem, context);
  }
}

void block_masked_mm(const ConstView& a, const ConstView& b, const View& out,
                     const BlockMaskedMmOptions& options, const Context& context) {
  auto problem = detail::masked_problem(a, b, out, options);
  if (!problem) return;
  if (problem->gemm.k == 0 || !(options.mask_out || options.mask_lhs || options.mask_rhs)) {
    detail::fold_batch_axes(problem->gemm);
    run(problem->gemm, context);
  } else if (on_cpu(problem->gemm)) {
    detail::cpu::block_masked_mm(*problem);
  } else {
    detail::cuda::block_masked_mm(*problem, context);
  }
}

void quantize(const ConstView& w, const QuantizedView& out, const Quantization& quantization,
              const Context& context) {
  const auto problem = detail::quantize_problem(w, out, quantization);
  if (!problem) return;
  if (on_cpu(*problem)) {
    detail::cpu::quantize(*problem);
  } else {
    detail::cuda::quantize(*problem, context);
  }
}

void dequantize(const ConstQuantizedView& weights, const View& out,
                const Quantization& quantization, const Context& context) {
  const auto problem = detail::dequantize_problem(weights, out, quantization);
  if (!problem) return;
  if (on_cpu(*problem)) {
    detail::cpu::dequantize(*problem);
  } else {
    detail::cuda::dequantize(*problem, context);
  }
}

void quantized_matmul(const ConstView& x, const ConstQuantizedView& weights, const View& out,
                      const QuantizedMatmulOptions& options, const Context& context) {
  run(detail::quantized_problem(x, weights, out, options), context);
}

void gather_qmm(const ConstView& x, const ConstQuantizedView& weights, const View& out,
                const GatherQmmOptions& options, const Context& context) {
  run(detail::quantized_problem(x, weights, out, options), context);
}

void quantize_fp8(const ConstView& x, const View& codes, const View& scales,
                  const QuantizeFp8Options& options, const Context& context) {
  const auto problem = detail::fp8_problem(x, codes, scales, options);
  if (!problem) return;
  if (on_cpu(*problem)) {
    detail::cpu::quantize_fp8(*problem);
  } else {
    detail::cuda::quantize_fp8(*problem, context);
  }
}

void scaled_mm(const ConstView& a, const ConstView& b, const std::optional<ConstView>& a_scales,
               const ConstView& b_scales, const View& out, const ScaledMmOptions& options,
               const Context& context) {
  if (a_scales) {
    run(detail::scaled_problem(a, b, *a_scales, b_scales, out, options), context);
  } else {
    run(detail::scaled_weights_problem(a, b, b_scales, out, options), context);
  }
}

void conv1d(const ConstView& input, const ConstView& weight, const View& out,
            const ConvOptions& options, const Context& context) {
  run(detail::conv_call(1, input, weight, options), out, context);
}

void conv2d(const ConstView& input, const ConstView& weight, const View& out,
            const ConvOptions& options, const Context& context) {
  run(detail::conv_call(2, input, weight, options), out, context);
}

void conv3d(const ConstView& input, const ConstView& weight, const View& out,
            const ConvOptions& options, const Context& context) {
  run(detail::conv_call(3, input, weight, options), out, context);
}

void conv_transpose1d(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvTransposeOptions& options, const Context& context) {
  run(detail::conv_call(1, input, weight, options), out, context);
}

void conv_transpose2d(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvTransposeOptions& options, const Context& context) {
  run(detail::conv_call(2, input, weight, options), out, context);
}

void conv_transpose3d(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvTransposeOptions& options, const Context& context) {
  run(detail::conv_call(3, input, weight, options), out, context);
}

void conv_general(const ConstView& input, const ConstView& weight, const View& out,
                  const ConvGeneralOptions& options, const Context& context) {
  run(detail::conv_call(input, weight, options), out, context);
}

void conv_backward(const ConstView& input, const ConstView& weight, const ConstView& d_out,
                   const ConvGradients& gradients, const ConvOptions& options,
                   const Context& context) {
  run(detail::conv_call(detail::any_axes, input, weight, options), d_out, gradients, context);
}

void conv_transpose_backward(const ConstView& input, const ConstView& weight,
                             const ConstView& d_out, const ConvGradients& gradients,
                             const ConvTransposeOptions& options, const Context& context) {
  run(detail::conv_call(detail::any_axes, input, weight, options), d_out, gradients, context);
}

void conv_general_backward(const ConstView& input, const ConstView& weight, const ConstView& d_out,
                           const ConvGradients& gradients, const ConvGeneralOptions& options,
                           const Context& context) {
  run(detail::conv_call(input, weight, options, "conv_general_backward"), d_out, gradients,
      context);
}

void scaled_dot_product_attention(const ConstView& q, const ConstView& k, const ConstView& v,
                                  const View& out, const AttentionOptions& options,
                                  const Context& context) {
  run(detail::attention_problem(q, k, v, out, options), context);
}

void varlen_attention(const ConstView& q, const ConstView& k, const ConstView& v,
                      const AttentionOffsets& offsets, const View& out,
                      const AttentionOptions& options, const Context& context) {
  run(detail::varlen_problem(q, k, v, offsets, out, options), context);
}

void scaled_dot_product_attention_backward(const ConstView& q, const ConstView& k,
                                           const ConstView& v, const AttentionResults& results,
                                           const AttentionGradients& gradients,
                                           const AttentionOptions& options,
                                           const Context& context) {
  run(detail::attention_backward_problem(q, k, v, nullptr, results, gradients, options), context);
}

void varlen_attention_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                               const AttentionOffsets& offsets, const AttentionResults& results,
                               const AttentionGradients& gradients, const AttentionOptions& options,
                               const Context& context) {
  run(detail::attention_backward_problem(q, k, v, &offsets, results, gradients, options), context);
}

void merge_attention(std::span<const AttentionPart> parts, const View& out,
                     const MergeAttentionOptions& options, const Context& context) {
  const auto problem = detail::merge_problem(parts, out, options);
  if (!problem) return;
  if (on_cpu(*problem)) {
    detail::cpu::merge_attention(*problem);
  } else {
    detail::cuda::merge_attention(*problem, context);
  }
}

}  // namespace wootz
