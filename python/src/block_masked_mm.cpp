#include "wootz/block_masked_mm.h"

#include "bindings.h"
#include "call.h"
#include "options.h"

namespace wootz::python {
namespace {

nb::object call_block_masked_mm(nb::handle a_array, nb::handle b_array, nb::handle block_size,
                                nb::handle mask_out, nb::handle mask_lhs, nb::handle mask_rhs,
                                nb::handle out, nb::handle out_dtype, nb::handle precision,
                                nb::handle stream) {
  const char* op = "block_masked_mm";
  Call call(op, stream);
  const ConstView a = call.input("a", a_array);
  const ConstView b = call.input("b", b_array);
  const BlockMaskedMmOptions options{.block_size = parse_integer({op, "block_size"}, block_size),
                                     .mask_out = call.optional_input("mask_out", mask_out),
                                     .mask_lhs = call.optional_input("mask_lhs", mask_lhs),
                                     .mask_rhs = call.optional_input("mask_rhs", mask_rhs),
                                     .precision = parse_precision(op, precision)};
  const View result =
      call.output(block_masked_mm_shape(a, b, options), promote(a.dtype, b.dtype), out, out_dtype);
  return call.run([&](const Context& context) { block_masked_mm(a, b, result, options, context); });
}

}  // namespace

// The signature that users see is in wootz/_block_masked_mm.py.
void bind_block_masked_mm(nb::module_& module) {
  define(module, "block_masked_mm", call_block_masked_mm);
}

}  // namespace wootz::python
