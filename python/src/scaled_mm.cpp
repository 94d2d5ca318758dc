#include "wootz/scaled_mm.h"

#include "invocation.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

nb::object call_quantize_fp8(Invocation& call) {
  parse_precision(call["precision"]);  // There is no product for it to change.
  const ConstView x = call.input("x");
  const QuantizeFp8Options options = parse_block(call["block"]);
  const Dims scales_shape = quantize_fp8_shape(x, options);

  const Given out = call["out"], out_dtype = call["out_dtype"];
  if (parse_out_dtype(out_dtype).value_or(DType::float32) != DType::float32) {
    throw TypeError(out_dtype.name.text() + " is the type of the scales; use float32, or omit it");
  }
  const auto given = parse_outputs(out, 2, "(codes, scales)");
  const View codes = call.output(x.shape, DType::float8_e4m3fn, given[0], {});
  const View scales = call.output(scales_shape, DType::float32, given[1], {});
  return call.run(
      [&](const Context& context) { quantize_fp8(x, codes, scales, options, context); });
}

nb::object call_scaled_mm(Invocation& call) {
  const ConstView a = call.input("a");
  const ConstView b = call.input("b");
  const std::optional<ConstView> a_scales = call.optional_input("a_scales");
  const ConstView b_scales = call.input("b_scales");
  const ScaledMmOptions options{.lhs_indices = call.optional_input("lhs_indices"),
                                .rhs_indices = call.optional_input("rhs_indices"),
                                .c = call.optional_input("c"),
                                .c_indices = call.optional_input("c_indices"),
                                .activation = parse_activation(call["activation"]),
                                .precision = parse_precision(call["precision"])};
  const Dims shape = scaled_mm_shape(a, b, a_scales, b_scales, options);
  const DType product = a_scales ? DType::bfloat16 : a.dtype;
  const View result = call.output(shape, options.c ? promote(options.c->dtype, product) : product);
  return call.run([&](const Context& context) {
    scaled_mm(a, b, a_scales, b_scales, result, options, context);
  });
}

}  // namespace

void add_scaled_mm() {
  add_operator("quantize_fp8", call_quantize_fp8);
  add_operator("scaled_mm", call_scaled_mm);
}

}  // namespace wootz::python
