#include "wootz/conv.h"

#include "bindings.h"
#include "call.h"
#include "options.h"

namespace wootz::python {
namespace {

/// What every convolution takes besides its geometry.
struct Arguments {
  nb::handle input, weight, groups, bias, activation, out, out_dtype, precision, stream;
};

template <class Options>
struct Operator {
  const char* name;
  Dims (*shape)(const ConstView&, const ConstView&, const Options&);
  void (*run)(const ConstView&, const ConstView&, const View&, const Options&, const Context&);

  nb::object call(const Arguments& given, Options options) const {
    options.groups = parse_integer({name, "groups"}, given.groups);
    options.activation = parse_activation(name, given.activation);
    options.precision = parse_precision(name, given.precision);
    Call call(name, given.stream);
    const ConstView input = call.input("input", given.input);
    const ConstView weight = call.input("weight", given.weight);
    options.bias = call.optional_input("bias", given.bias);
    const View result = call.output(shape(input, weight, options),
                                    promote(input.dtype, weight.dtype), given.out, given.out_dtype);
    return call.run([&](const Context& context) { run(input, weight, result, options, context); });
  }
};

nb::object call_conv(int axes, nb::handle input, nb::handle weight, nb::handle stride,
                     nb::handle padding, nb::handle dilation, nb::handle groups, nb::handle bias,
                     nb::handle activation, nb::handle out, nb::handle out_dtype,
                     nb::handle precision, nb::handle stream) {
  static constexpr std::array<Operator<ConvOptions>, 3> operators{
      {{"conv1d", conv1d_shape, conv1d},
       {"conv2d", conv2d_shape, conv2d},
       {"conv3d", conv3d_shape, conv3d}}};
  const auto& op = operators.at(axes - 1);
  return op.call({input, weight, groups, bias, activation, out, out_dtype, precision, stream},
                 {.stride = parse_per_axis({op.name, "stride"}, stride),
                  .padding = parse_per_axis({op.name, "padding"}, padding),
                  .dilation = parse_per_axis({op.name, "dilation"}, dilation)});
}

nb::object call_conv_transpose(int axes, nb::handle input, nb::handle weight, nb::handle stride,
                               nb::handle padding, nb::handle dilation, nb::handle output_padding,
                               nb::handle groups, nb::handle bias, nb::handle activation,
                               nb::handle out, nb::handle out_dtype, nb::handle precision,
                               nb::handle stream) {
  static constexpr std::array<Operator<ConvTransposeOptions>, 3> operators{
      {{"conv_transpose1d", conv_transpose1d_shape, conv_transpose1d},
       {"conv_transpose2d", conv_transpose2d_shape, conv_transpose2d},
       {"conv_transpose3d", conv_transpose3d_shape, conv_transpose3d}}};
  const auto& op = operators.at(axes - 1);
  return op.call({input, weight, groups, bias, activation, out, out_dtype, precision, stream},
                 {.stride = parse_per_axis({op.name, "stride"}, stride),
                  .padding = parse_per_axis({op.name, "padding"}, padding),
                  .dilation = parse_per_axis({op.name, "dilation"}, dilation),
                  .output_padding = parse_per_axis({op.name, "output_padding"}, output_padding)});
}

nb::object call_conv_general(nb::handle input, nb::handle weight, nb::handle stride,
                             nb::handle padding, nb::handle kernel_dilation,
                             nb::handle input_dilation, nb::handle groups, nb::handle flip,
                             nb::handle bias, nb::handle activation, nb::handle out,
                             nb::handle out_dtype, nb::handle precision, nb::handle stream) {
  static constexpr Operator<ConvGeneralOptions> op{"conv_general", conv_general_shape,
                                                   conv_general};
  const auto [lows, highs] = parse_padding(op.name, padding);
  return op.call({input, weight, groups, bias, activation, out, out_dtype, precision, stream},
                 {.stride = parse_per_axis({op.name, "stride"}, stride),
                  .padding = lows,
                  .padding_high = highs,
                  .kernel_dilation = parse_per_axis({op.name, "kernel_dilation"}, kernel_dilation),
                  .input_dilation = parse_per_axis({op.name, "input_dilation"}, input_dilation),
                  .flip = parse_flag({op.name, "flip"}, flip)});
}

}  // namespace

// The signatures that users see are in wootz/_conv.py.
void bind_conv(nb::module_& module) {
  define(module, "conv", call_conv);
  define(module, "conv_transpose", call_conv_transpose);
  define(module, "conv_general", call_conv_general);
}

}  // namespace wootz::python
