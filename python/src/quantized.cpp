#include "wootz/quantized.h"

#include "invocation.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

ConstQuantizedView input_weights(Invocation& call) {
  return {call.input("w"), call.input("scales"), call.optional_input("biases")};
}

Quantization parse_quantization(Invocation& call) {
  Quantization quantization{.group_size = parse_optional_integer(call["group_size"]),
                            .bits = parse_optional_integer(call["bits"]),
                            .mode = parse_quantization_mode(call["mode"])};
  const Given scale = call["global_scale"];
  if (scale.value.is_none()) return quantization;
  if (scale.value.is_real()) {
    quantization.global_scale = parse_number(scale);
  } else {
    quantization.global_scale = call.input("global_scale");
  }
  return quantization;
}

DType result_type(const ConstView& x, const std::optional<ConstView>& c) {
  return c ? promote(c->dtype, x.dtype) : x.dtype;
}

nb::object call_quantize(Invocation& call) {
  parse_precision(call["precision"]);  // There is no product for it to change.
  const ConstView w = call.input("w");
  const Quantization quantization = parse_quantization(call);
  const QuantizedArrays<Dims> shapes = quantize_shape(w, quantization);
  const bool is_affine = shapes.biases.has_value();

  const Given out = call["out"], out_dtype = call["out_dtype"];
  if (!is_affine && !out_dtype.value.is_none()) {
    throw ValueError(out_dtype.name.text() + " is the type of affine scales; omit it in this mode");
  }
  const auto given =
      parse_outputs(out, is_affine ? 3 : 2, is_affine ? "(w, scales, biases)" : "(w, scales)");
  QuantizedView result{
      call.output(shapes.w, DType::uint32, given[0], {}),
      call.output(shapes.scales, is_affine ? w.dtype : DType::uint8, given[1], out_dtype.value)};
  if (shapes.biases)
    result.biases = call.output(*shapes.biases, w.dtype, given[2], out_dtype.value);
  return call.run([&](const Context& context) { quantize(w, result, quantization, context); });
}

nb::object call_dequantize(Invocation& call) {
  parse_precision(call["precision"]);
  const ConstQuantizedView weights = input_weights(call);
  const Quantization quantization = parse_quantization(call);
  const std::optional<DType> dtype = parse_out_dtype(call["dtype"]);
  const View result =
      call.output(dequantize_shape(weights, quantization),
                  dtype.value_or(weights.biases ? weights.scales.dtype : DType::bfloat16));
  if (dtype && *dtype != result.dtype) {
    throw TypeError(call["dtype"].name.text() + " is " + to_string(*dtype) +
                    " but out or out_dtype has " + to_string(result.dtype) + "; pass only one");
  }
  return call.run(
      [&](const Context& context) { dequantize(weights, result, quantization, context); });
}

nb::object call_quantized_matmul(Invocation& call) {
  const ConstView x = call.input("x");
  const ConstQuantizedView weights = input_weights(call);
  const QuantizedMatmulOptions options{.transpose = parse_flag(call["transpose"]),
                                       .quantization = parse_quantization(call),
                                       .c = call.optional_input("c"),
                                       .activation = parse_activation(call["activation"]),
                                       .precision = parse_precision(call["precision"])};
  const Dims shape = quantized_matmul_shape(x, weights, options);
  const View result = call.output(shape, result_type(x, options.c));
  return call.run(
      [&](const Context& context) { quantized_matmul(x, weights, result, options, context); });
}

nb::object call_gather_qmm(Invocation& call) {
  const ConstView x = call.input("x");
  const ConstQuantizedView weights = input_weights(call);
  const GatherQmmOptions options{.lhs_indices = call.optional_input("lhs_indices"),
                                 .rhs_indices = call.optional_input("rhs_indices"),
                                 .transpose = parse_flag(call["transpose"]),
                                 .quantization = parse_quantization(call),
                                 .sorted_indices = parse_flag(call["sorted_indices"]),
                                 .c = call.optional_input("c"),
                                 .c_indices = call.optional_input("c_indices"),
                                 .activation = parse_activation(call["activation"]),
                                 .precision = parse_precision(call["precision"])};
  const Dims shape = gather_qmm_shape(x, weights, options);
  const View result = call.output(shape, result_type(x, options.c));
  return call.run(
      [&](const Context& context) { gather_qmm(x, weights, result, options, context); });
}

}  // namespace

void add_quantized() {
  add_operator("quantize", call_quantize);
  add_operator("dequantize", call_dequantize);
  add_operator("quantized_matmul", call_quantized_matmul);
  add_operator("gather_qmm", call_gather_qmm);
}

}  // namespace wootz::python
