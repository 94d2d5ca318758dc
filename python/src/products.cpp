#include "wootz/matmul.h"

#include "bindings.h"
#include "device_code.h"
#include "options.h"

namespace wootz::python {
namespace {

nb::object call_matmul(nb::handle a_array, nb::handle b_array, nb::handle out, nb::handle out_dtype,
                       nb::handle precision, nb::handle stream, nb::handle epilogue) {
  const char* op = "matmul";
  MatmulOptions options{.precision = parse_precision(op, precision)};
  FunctionArgument function;
  Call call(op, stream);
  const ConstView a = call.input("a", a_array);
  const ConstView b = call.input("b", b_array);
  options.epilogue = function.parse(call, {op, "epilogue"}, epilogue);
  const View result = call.output(matmul_shape(a, b), promote(a.dtype, b.dtype), out, out_dtype);
  return call.run([&](const Context& context) { matmul(a, b, result, options, context); });
}

nb::object call_addmm(nb::handle c_array, nb::handle a_array, nb::handle b_array, nb::handle alpha,
                      nb::handle beta, nb::handle activation, nb::handle out, nb::handle out_dtype,
                      nb::handle precision, nb::handle stream, nb::handle epilogue) {
  const char* op = "addmm";
  AddmmOptions options{.alpha = parse_number({op, "alpha"}, alpha),
                       .beta = parse_number({op, "beta"}, beta),
                       .activation = parse_activation(op, activation),
                       .precision = parse_precision(op, precision)};
  FunctionArgument function;
  Call call(op, stream);
  const ConstView c = call.input("c", c_array);
  const ConstView a = call.input("a", a_array);
  const ConstView b = call.input("b", b_array);
  options.epilogue = function.parse(call, {op, "epilogue"}, epilogue);
  const DType dtype = promote(c.dtype, promote(a.dtype, b.dtype));
  const View result = call.output(addmm_shape(c, a, b), dtype, out, out_dtype);
  return call.run([&](const Context& context) { addmm(c, a, b, result, options, context); });
}

}  // namespace

// The signatures that users see are in wootz/_matmul.py.
void bind_matmul(nb::module_& module) {
  define_with_function(module, "matmul", call_matmul);
  define_with_function(module, "addmm", call_addmm);
}

}  // namespace wootz::python
