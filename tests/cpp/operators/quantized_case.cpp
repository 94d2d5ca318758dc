#include "operators/quantized_case.h"

namespace wootz::test {
namespace {

/// The shape of the weights' values, as they are stored.
Dims stored_shape(Dims shape, bool transpose) {
  if (transpose) std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
  return shape;
}

}  // namespace

QuantizedCase quantized_case(GatherCase product, const WeightFormat& format, bool transpose) {
  GemmCase& gemm = product.gemm;
  gemm.b = {DType::float32, gemm.b.shape};
  gemm.options.alpha = gemm.options.beta = 1.0F;
  const CodedLayouts weights =
      dense_coded_layouts(format, stored_shape(gemm.b.shape, transpose), gemm.a.dtype);
  return {std::move(product), weights, transpose};
}

QuantizedCase dense_quantized_case(const GemmSize& size, DType dtype, const WeightFormat& format,
                                   bool transpose) {
  return quantized_case({dense_case(size, dtype, "NN")}, format, transpose);
}

QuantizedCase quantized_expert_case(const ExpertLayer& layer, const WeightFormat& format) {
  return quantized_case(expert_case(layer), format, layer.weight_order == 'T');
}

QuantizedCase random_quantized_case(Random& random, Index work) {
  const WeightFormat format = random_weight_format(random);
  const bool transpose = !random.one_in(3);
  const bool is_gathered = random.one_in(2);
  GemmSize size;
  do {
    size = random_size(random, work);
    if (random.one_in(2)) size.m = random.pick({1, 1, 1, 2, 5, 16});
    if (is_gathered && size.batch.size() < 3) size.batch.push_back(random.between(1, 20));
    Index& packed = transpose ? size.k : size.n;
    packed = (packed + format.group - 1) / format.group * format.group;
  } while (work_of(size) > work);

  QuantizedCase call = quantized_case(
      is_gathered ? random_gather_case(random, size) : GatherCase{random_case(random, size)},
      format, transpose);
  const GemmCase& gemm = call.product.gemm;
  call.weights =
      random_coded_layouts(random, format, stored_shape(gemm.b.shape, transpose), gemm.a.dtype);
  call.is_exact = random.one_in(2);
  return call;
}

PreparedQuantized::PreparedQuantized(Random& random, const QuantizedCase& call)
    : call_(call), weights_(call.weights), product_(random, call.product, draw_weights(random)) {}

KnownWeights PreparedQuantized::draw_weights(Random& random) {
  weights_.randomize(random, call_.is_exact);
  const std::vector<DecodedWeight> decoded = weights_.decoded();
  const GemmCase& gemm = call_.product.gemm;
  const Dims strides = row_major_strides(stored_shape(gemm.b.shape, call_.transpose));
  // Codes have few values. With one value of `x`, terms repeat, and their rounding errors add up.
  const int k_axis = gemm.a.shape.size() - 1;
  const bool repeats = !gemm.a.strides.empty() && gemm.a.strides[k_axis] == 0;
  const double of_sums = repeats ? 0x1p-24 * static_cast<double>(gemm.a.shape[k_axis]) : 0;
  KnownWeights known;
  for (const Index i : all_offsets(gemm.b.shape, stored_shape(strides, call_.transpose))) {
    known.values.push_back(decoded[i].value());
    known.errors.push_back(decoded[i].allowed_error(gemm.a.dtype) +
                           of_sums * std::abs(decoded[i].value()));
  }
  return known;
}

GatherRunner PreparedQuantized::with_weights(const QuantizedRunner& run) const {
  return [&](const ConstView& x, const ConstView&, const View& out, const GatherMmOptions& given) {
    run(x, weights_.inputs(), out,
        {.lhs_indices = given.lhs_indices,
         .rhs_indices = given.rhs_indices,
         .transpose = call_.transpose,
         .quantization = weights_.quantization(),
         .c = given.c,
         .c_indices = given.c_indices,
         .activation = given.activation,
         .precision = given.precision});
  };
}

void PreparedQuantized::check(const QuantizedRunner& run, const std::string& label) {
  product_.check(with_weights(run), (call_.transpose ? "transposed" : "not transposed") +
                                        describe(call_.weights) + "\n  " + label);
}

void run_quantized(const ConstView& x, const ConstQuantizedView& weights, const View& out,
                   const GatherQmmOptions& options) {
  if (options.lhs_indices || options.rhs_indices || options.c_indices) {
    return gather_qmm(x, weights, out, options);
  }
  quantized_matmul(
      x, weights, out,
      {options.transpose, options.quantization, options.c, options.activation, options.precision});
}

}  // namespace wootz::test
