#include "wootz/gather_mm.h"

#include "bindings.h"
#include "call.h"
#include "options.h"

namespace wootz::python {
namespace {

nb::object call_gather_mm(nb::handle a_array, nb::handle b_array, nb::handle lhs_indices,
                          nb::handle rhs_indices, nb::handle sorted_indices, nb::handle c,
                          nb::handle c_indices, nb::handle alpha, nb::handle beta,
                          nb::handle activation, nb::handle out, nb::handle out_dtype,
                          nb::handle precision, nb::handle stream) {
  const char* op = "gather_mm";
  Call call(op, stream);
  const ConstView a = call.input("a", a_array);
  const ConstView b = call.input("b", b_array);
  const GatherMmOptions options{
      .lhs_indices = call.optional_input("lhs_indices", lhs_indices),
      .rhs_indices = call.optional_input("rhs_indices", rhs_indices),
      .sorted_indices = parse_flag({op, "sorted_indices"}, sorted_indices),
      .c = call.optional_input("c", c),
      .c_indices = call.optional_input("c_indices", c_indices),
      .alpha = parse_number({op, "alpha"}, alpha),
      .beta = parse_number({op, "beta"}, beta),
      .activation = parse_activation(op, activation),
      .precision = parse_precision(op, precision)};
  const DType product = promote(a.dtype, b.dtype);
  const DType dtype = options.c ? promote(options.c->dtype, product) : product;
  const View result = call.output(gather_mm_shape(a, b, options), dtype, out, out_dtype);
  return call.run([&](const Context& context) { gather_mm(a, b, result, options, context); });
}

nb::object call_segmented_mm(nb::handle a_array, nb::handle b_array, nb::handle segments_array,
                             nb::handle out, nb::handle out_dtype, nb::handle precision,
                             nb::handle stream) {
  const char* op = "segmented_mm";
  const SegmentedMmOptions options{.precision = parse_precision(op, precision)};
  Call call(op, stream);
  const ConstView a = call.input("a", a_array);
  const ConstView b = call.input("b", b_array);
  const ConstView segments = call.input("segments", segments_array);
  const View result =
      call.output(segmented_mm_shape(a, b, segments), promote(a.dtype, b.dtype), out, out_dtype);
  return call.run(
      [&](const Context& context) { segmented_mm(a, b, segments, result, options, context); });
}

}  // namespace

// The signatures that users see are in wootz/_gather_mm.py.
void bind_gather_mm(nb::module_& module) {
  define(module, "gather_mm", call_gather_mm);
  define(module, "segmented_mm", call_segmented_mm);
}

}  // namespace wootz::python
