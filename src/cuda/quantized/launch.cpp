#include "cuda/operators.h"
#include "cuda/quantized/coded.h"
#include "cuda/quantized/coding.h"
#include "cuda/quantized/fp8_coding.h"
#include "cuda/quantized/plan.h"
#include "cuda/quantized/scaled_plan.h"

namespace wootz::detail::cuda {
namespace {

/// A loop decodes the weights anew for each tile of rows, and has fewer ways to multiply.
bool pays_to_decode_first(const QuantizedProblem& problem) {
  const GemmProblem& gemm = problem.product.gemm;
  if (problem.is_gathered() || gemm.batch_invariant) return false;
  const std::int64_t rows = gemm.m * gemm.batch_count() / element_count(problem.weights.batch);
  const CodedMatrices& weights = problem.weights;
  if (rows < 192 || words_of(weights).dtype != DType::uint32 ||
      weights.columns % kernels::coding_run != 0)
    return false;
  return rows >= (problem.packs_k ? 8192 : 512) || !is_half(gemm.a.dtype) ||
         !GemmStacks(gemm).a.aligned_rows(16);
}

void decode_and_multiply(const QuantizedProblem& problem, const Context& context) {
  const CodedMatrices& weights = problem.weights;
  GemmProblem plain = problem.product.gemm;
  const std::int64_t size = weights.rows * weights.columns;
  const auto in_elements = [size](Dims strides) {
    for (int axis = 0; axis < strides.size(); ++axis) strides[axis] *= size;
    return strides;
  };
  const DeviceScope scope(plain.device.index);
  const Scratch values(element_count(weights.batch) * size * size_of(plain.a.dtype), plain.device,
                       context);
  Matrices decoded{values.data(), plain.a.dtype, weights.rows > 1 ? weights.columns : 0, 1,
                   in_elements(row_major_strides(weights.batch))};
  dequantize({plain.device, weights, decoded}, context);
  decoded.batch_strides = in_elements(plain.b.batch_strides);
  plain.b = problem.packs_k ? decoded.transposed() : decoded;
  gemm(plain, context);
}

}  // namespace

void quantize(const CodingProblem& problem, const Context& context) {
  run_planned(CodingStep{problem, true}, problem.device, context);
}

void dequantize(const CodingProblem& problem, const Context& context) {
  run_planned(CodingStep{problem, false}, problem.device, context);
}

void quantized_matmul(const QuantizedProblem& problem, const Context& context) {
  if (pays_to_decode_first(problem)) return decode_and_multiply(problem, context);
  run_planned(problem, problem.product.gemm.device, context);
}

void quantize_fp8(const Fp8Problem& problem, const Context& context) {
  run_planned(problem, problem.device, context);
}

void scaled_mm(const ScaledProblem& problem, const Context& context) {
  run_planned(problem, problem.product.gemm.device, context);
}

}  // namespace wootz::detail::cuda
