#include <algorithm>
#include <array>

#include "aten/memory_format.h"
#include "aten/operators.h"
#include "wootz/conv.h"

namespace wootz::python::aten {
namespace {

enum Argument : std::size_t {
  input_argument,
  weight_argument,
  bias_argument,
  stride_argument,
  padding_argument,
  dilation_argument,
  transposed_argument,
  output_padding_argument,
  groups_argument
};

Dims second_to_last(Dims dims) {
  dims.push_back(dims[1]);
  dims.erase(1);
  return dims;
}

Dims last_to_second(const Dims& dims) {
  Dims moved{dims[0], dims[dims.size() - 1]};
  for (int axis = 1; axis + 1 < dims.size(); ++axis) moved.push_back(dims[axis]);
  return moved;
}

View with_channels_last(View x) {
  x.shape = second_to_last(x.shape);
  x.strides = second_to_last(x.strides);
  return x;
}

Dims integers(Request& request, Argument position, int axes) {
  const nb::handle list = request.argument(position);
  const auto count = static_cast<int>(nb::len(list));
  Dims values;
  if (!request.require(count == 1 || count == axes, odd_arguments)) return values;
  for (int axis = 0; axis < axes; ++axis) {
    values.push_back(nb::cast<std::int64_t>(list[count == 1 ? 0 : axis]));
  }
  return values;
}

// Wootz also crops, and pads a result by any amount.
bool pytorch_allows(const ConvTransposeOptions& options, bool transposed) {
  for (int axis = 0; axis < options.padding.size(); ++axis) {
    const std::int64_t extra = options.output_padding[axis];
    if (options.stride[axis] < 1 || options.padding[axis] < 0 || extra < 0 ||
        extra >= (transposed ? options.stride[axis] : 1)) {
      return false;
    }
  }
  return options.groups > 0;
}

// (C, O / groups, ...) as (O, C / groups, ...), which is a copy unless there is one group or each
// has one filter.
nb::object filters_first(nb::handle weight, std::int64_t groups) {
  if (groups == 1) return weight.attr("transpose")(0, 1);
  const nb::object grouped = weight.attr("unflatten")(0, nb::make_tuple(groups, -1));
  return grouped.attr("transpose")(1, 2).attr("flatten")(0, 1);
}

using TransposedShape = Dims (*)(const ConstView&, const ConstView&, const ConvTransposeOptions&);
using Transposed = void (*)(const ConstView&, const ConstView&, const View&,
                            const ConvTransposeOptions&, const Context&);
constexpr std::array<TransposedShape, 3> transposed_shapes{
    conv_transpose1d_shape, conv_transpose2d_shape, conv_transpose3d_shape};
constexpr std::array<Transposed, 3> transposed_operators{conv_transpose1d, conv_transpose2d,
                                                         conv_transpose3d};

}  // namespace

nb::object convolution(Request& request) {
  const View given_input = request.floats(request.argument(input_argument));
  const View given_weight = request.floats(request.argument(weight_argument));
  View input = given_input;
  View weight = given_weight;
  const int axes = input.shape.size() - 2;
  const bool transposed = request.flag(transposed_argument);
  if (!request.require(
          axes >= 1 && axes <= 3 && weight.shape.size() == axes + 2 && input.dtype == weight.dtype,
          odd_arguments)) {
    return {};
  }
  // Without cuDNN, PyTorch convolves with products.
  const bool uses_products = request.on_gpu() && !Torch::get().cudnn_enabled().is(Py_True);
  const Setting setting = request.setting(input.dtype, uses_products ? "matmul" : "conv");
  ConvTransposeOptions options{.stride = integers(request, stride_argument, axes),
                               .padding = integers(request, padding_argument, axes),
                               .dilation = integers(request, dilation_argument, axes),
                               .output_padding = integers(request, output_padding_argument, axes),
                               .groups = nb::cast<std::int64_t>(request.argument(groups_argument)),
                               .precision = setting.precision};
  if (const nb::handle bias = request.argument(bias_argument)) {
    options.bias = request.aligned_floats(bias);
  }
  if (request.reason() != nullptr ||
      !request.require(pytorch_allows(options, transposed) &&
                           weight.shape[0] % options.groups == 0 &&
                           (!options.bias || options.bias->dtype == input.dtype),
                       odd_arguments)) {
    return {};
  }

  input = with_channels_last(input);
  const std::int64_t channels = input.shape[axes + 1];
  const Convolution problem{
      setting,
      axes,
      /*images=*/input.shape[0],
      /*pixels=*/element_count(input.shape) / channels,
      channels,
      /*filters=*/transposed ? weight.shape[1] * options.groups : weight.shape[0],
      /*groups=*/options.groups,
      /*taps=*/element_count(weight.shape) / (weight.shape[0] * weight.shape[1]),
      /*stride=*/*std::ranges::max_element(options.stride),
      /*has_bias=*/options.bias.has_value(),
      transposed,
      /*channels_last=*/axes > 1 && channels > 1 && input.strides[axes + 1] == 1};
  if (!request.require_speed(problem)) return {};

  const nb::handle given = request.argument(weight_argument);
  const nb::object filters = transposed ? filters_first(given, options.groups) : nb::borrow(given);
  weight = with_channels_last(transposed || !is_aligned(weight) ? request.aligned_floats(filters)
                                                                : weight);
  const ConvGeneralOptions direct{.stride = options.stride,
                                  .padding = options.padding,
                                  .kernel_dilation = options.dilation,
                                  .groups = options.groups,
                                  .bias = options.bias,
                                  .precision = options.precision};
  const Dims shape = transposed ? transposed_shapes.at(axes - 1)(input, weight, options)
                                : conv_general_shape(input, weight, direct);
  nb::object result = gives_channels_last(request, given_input, given_weight)
                          ? request.empty(last_to_second(shape),
                                          last_to_second(row_major_strides(shape)), input.dtype)
                          : request.empty(last_to_second(shape), input.dtype);
  const View out = request.floats(result);
  request.run([&](const Context& context) {
    if (!transposed) return conv_general(input, weight, with_channels_last(out), direct, context);
    transposed_operators.at(axes - 1)(input, weight, with_channels_last(out), options, context);
  });
  return result;
}

}  // namespace wootz::python::aten
