#include "invocation.h"
#include "wootz/block_masked_mm.h"
#include "wootz/gather_mm.h"

namespace wootz::python {
namespace {

nb::object call_matmul(Invocation& call) {
  const ConstView a = call.input("a");
  const ConstView b = call.input("b");
  const MatmulOptions options{.precision = parse_precision(call["precision"]),
                              .epilogue = call.function("epilogue")};
  const View result = call.output(matmul_shape(a, b), promote(a.dtype, b.dtype));
  return call.run([&](const Context& context) { matmul(a, b, result, options, context); });
}

nb::object call_addmm(Invocation& call) {
  const ConstView c = call.input("c");
  const ConstView a = call.input("a");
  const ConstView b = call.input("b");
  const AddmmOptions options{.alpha = parse_number(call["alpha"]),
                             .beta = parse_number(call["beta"]),
                             .activation = parse_activation(call["activation"]),
                             .precision = parse_precision(call["precision"]),
                             .epilogue = call.function("epilogue")};
  const View result =
      call.output(addmm_shape(c, a, b), promote(c.dtype, promote(a.dtype, b.dtype)));
  return call.run([&](const Context& context) { addmm(c, a, b, result, options, context); });
}

nb::object call_gather_mm(Invocation& call) {
  const ConstView a = call.input("a");
  const ConstView b = call.input("b");
  const GatherMmOptions options{.lhs_indices = call.optional_input("lhs_indices"),
                                .rhs_indices = call.optional_input("rhs_indices"),
                                .sorted_indices = parse_flag(call["sorted_indices"]),
                                .c = call.optional_input("c"),
                                .c_indices = call.optional_input("c_indices"),
                                .alpha = parse_number(call["alpha"]),
                                .beta = parse_number(call["beta"]),
                                .activation = parse_activation(call["activation"]),
                                .precision = parse_precision(call["precision"])};
  const DType product = promote(a.dtype, b.dtype);
  const DType dtype = options.c ? promote(options.c->dtype, product) : product;
  const View result = call.output(gather_mm_shape(a, b, options), dtype);
  return call.run([&](const Context& context) { gather_mm(a, b, result, options, context); });
}

nb::object call_segmented_mm(Invocation& call) {
  const ConstView a = call.input("a");
  const ConstView b = call.input("b");
  const ConstView segments = call.input("segments");
  const SegmentedMmOptions options{.precision = parse_precision(call["precision"])};
  const View result = call.output(segmented_mm_shape(a, b, segments), promote(a.dtype, b.dtype));
  return call.run(
      [&](const Context& context) { segmented_mm(a, b, segments, result, options, context); });
}

nb::object call_block_masked_mm(Invocation& call) {
  const ConstView a = call.input("a");
  const ConstView b = call.input("b");
  const BlockMaskedMmOptions options{.block_size = parse_integer(call["block_size"]),
                                     .mask_out = call.optional_input("mask_out"),
                                     .mask_lhs = call.optional_input("mask_lhs"),
                                     .mask_rhs = call.optional_input("mask_rhs"),
                                     .precision = parse_precision(call["precision"])};
  const View result = call.output(block_masked_mm_shape(a, b, options), promote(a.dtype, b.dtype));
  return call.run([&](const Context& context) { block_masked_mm(a, b, result, options, context); });
}

/// Writes it into `d_b`.
nb::object call_weight_gradient(Invocation& call) {
  const ConstView a = call.input("a");
  const ConstView d_out = call.input("d_output");
  const ConstView rhs_indices = call.input("rhs_indices");
  const WeightGradientOptions options{call.optional_input("lhs_indices"),
                                      parse_precision(call["precision"])};
  const View d_b = call.given_output("d_b");
  return call.run([&](const Context& context) {
    gather_mm_weight_gradient(a, d_out, rhs_indices, d_b, options, context);
  });
}

}  // namespace

void add_products() {
  add_operator("matmul", call_matmul);
  add_operator("addmm", call_addmm);
  add_operator("gather_mm", call_gather_mm);
  add_operator("gather_mm_weight_gradient", call_weight_gradient);
  add_operator("segmented_mm", call_segmented_mm);
  add_operator("block_masked_mm", call_block_masked_mm);
}

}  // namespace wootz::python
