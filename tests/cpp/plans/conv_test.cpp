// Every plan of a convolution and of its weight's gradient, chosen or not.

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using enum DType;

void check_conv(const ConvCase& call) { check_plans<PreparedConv>(call); }

ConvCase layer(Index channels, Index filters, Index groups = 1) {
  return {.batch = 3,
          .size = {11, 17},
          .channels = channels,
          .filters = filters,
          .taps = {3},
          .padding = {1},
          .groups = groups};
}

ConvCase channels_first(ConvCase call, const Dims& size) {
  call.size = size;
  call.input_storage = call.weight_storage = call.out_storage = Storage::channels_first;
  return call;
}

ConvCase with_taps(ConvCase call, Index taps, Index stride, Index padding) {
  call.taps = {taps};
  call.stride = {stride};
  call.padding = {padding};
  return call;
}

ConvCase in_float32(ConvCase call) {
  call.dtype = float32;
  return call;
}

ConvCase biased(ConvCase call) {
  call.has_bias = true;
  return call;
}

void check_weight(const ConvCase& call) {
  check_plans<PreparedConvBackward>(
      ConvBackwardCase{.forward = call, .wants_input = false, .wants_bias = false});
}

TEST(conv_plans_of_a_regular_layer) {
  ConvCase call = layer(128, 136);
  call.has_bias = true;
  call.activation = Activation::relu;
  check_conv(call);
}

void check_every_option_on_each_number_of_axes(ConvCase call) {
  call.size = {9, 12, 19};
  call.taps = {2, 3, 4};
  call.stride = {1, 2, 3};
  call.dilation = {3, 1, 2};
  call.padding = {2, -1, 3};
  call.padding_high = {0, 2, 1};
  call.flip = true;
  for (int axes = 3; axes > 0; --axes) {
    check_conv(call);
    for (Dims* option : {&call.size, &call.taps, &call.stride, &call.dilation, &call.padding,
                         &call.padding_high}) {
      option->erase(0);
    }
    call.batch *= 5;
  }
}

TEST(conv_plans_with_every_option) { check_every_option_on_each_number_of_axes(layer(72, 40)); }

TEST(conv_plans_of_thin_layers_with_every_option) {
  check_every_option_on_each_number_of_axes(layer(2, 37));
  check_every_option_on_each_number_of_axes(layer(40, 40, 5));
}

TEST(conv_plans_of_long_lines) {
  ConvCase call = biased(layer(72, 56));
  call.size = {7, 36};
  call.has_nans = true;
  check_conv(call);
  call = with_taps(layer(24, 12), 5, 1, 3);
  call.dilation = {2};
  call.flip = true;
  check_conv(channels_first(call, {702}));
}

TEST(conv_plans_take_many_tiles) {
  check_conv(
      {.batch = 70, .size = {31, 33}, .channels = 16, .filters = 16, .taps = {2}, .padding = {1}});
}

TEST(conv_plans_of_few_channels_and_long_filters) {
  check_conv({.batch = 2,
              .size = {37, 41},
              .channels = 3,
              .filters = 24,
              .taps = {7},
              .stride = {2},
              .padding = {3}});
  for (const Index channels : {1, 8}) {
    check_conv({.batch = 2,
                .size = {300},
                .channels = channels,
                .filters = 24,
                .taps = {45},
                .padding = {22}});
  }
}

TEST(conv_plans_of_groups) {
  check_conv(layer(128, 128, 16));
  ConvCase ragged = layer(168, 112, 7);
  ragged.has_bias = true;
  ragged.has_nans = true;
  check_conv(ragged);
  check_conv(layer(36, 60, 12));
  check_conv(layer(192, 48, 2));
  ConvCase wide_pixels = layer(256, 32, 4);
  wide_pixels.size = {2, 2};
  check_conv(wide_pixels);
}

TEST(conv_plans_with_channels_first) {
  for (const Dims& size : {Dims{10, 12}, {7, 9}, {204}})
    check_conv(biased(channels_first(layer(48, 136), size)));
  check_conv(biased(channels_first(with_taps(layer(3, 40), 7, 2, 3), {30, 40})));
  check_conv(biased(channels_first(layer(64, 64, 8), {10, 12})));
  check_conv(biased(channels_first(with_taps(layer(72, 40), 1, 2, 0), {14, 16})));
}

TEST(conv_plans_of_transposed_layers) {
  for (const Index taps : {1, 3, 4}) {
    ConvCase call = biased(transposed(with_taps(layer(64, 72), taps, 2, taps / 3), {taps % 2}));
    call.has_nans = true;
    check_conv(call);
  }
  check_conv(biased(transposed(with_taps(layer(48, 36, 3), 5, 3, 2))));
}

TEST(conv_plans_of_transposed_layers_with_channels_first) {
  const auto check = [](const ConvCase& call, const Dims& size) {
    check_conv(biased(transposed(channels_first(call, size))));
  };
  check(with_taps(layer(64, 24), 16, 8, 4), {50});
  check(with_taps(layer(256, 24), 2, 2, 0), {3, 4, 5});
  check(with_taps(layer(64, 24), 3, 2, 1), {9, 10});
}

TEST(conv_plans_of_transposed_layers_in_float32) {
  ConvCase call = biased(in_float32(with_taps(layer(40, 24), 3, 2, 1)));
  call.has_nans = true;
  check_conv(transposed(call));
  call.channels = 66;
  call.filters = 1;
  check_conv(transposed(channels_first(with_taps(call, 64, 16, 0), {37})));
}

TEST(conv_plans_of_an_inputs_gradient) {
  const auto check = [](const ConvCase& call) {
    check_plans<PreparedConvBackward>(
        ConvBackwardCase{.forward = call, .wants_weight = false, .wants_bias = false});
  };
  check(layer(136, 72));
  check(with_taps(layer(72, 136), 3, 2, 1));
  check(with_taps(layer(72, 40), 1, 2, 0));
  ConvCase call = with_taps(layer(72, 40), 4, 3, 2);
  call.size = {5, 6, 7};
  call.flip = true;
  check(call);
}

TEST(conv_plans_of_stems) {
  ConvCase call = biased(with_taps(layer(3, 40), 7, 2, 3));
  call.size = {21, 45};
  check_conv(call);
  call = channels_first(with_taps(layer(6, 24), 3, 1, 2), {9, 22});
  call.flip = true;
  check_conv(call);
}

TEST(conv_plans_of_planes) {
  for (const Dims& size : {Dims{12, 16}, {9, 7}, {100}})
    check_conv(biased(channels_first(layer(10, 10, 10), size)));
  check_conv(in_float32(channels_first(with_taps(layer(1, 1), 5, 1, 2), {20, 24})));
  check_conv(channels_first(with_taps(layer(1, 24), 10, 5, 0), {400}));
}

TEST(conv_plans_of_transposed_depthwise_layers) {
  for (const Index stride : {2, 3}) {
    ConvCase call = biased(with_taps(layer(12, 12, 12), 5, stride, stride - 1));
    call.has_nans = true;
    check_conv(transposed(call));
    check_conv(transposed(channels_first(call, {3, 5, 8}), {1}));
  }
}

TEST(conv_plans_of_depthwise_planes_whose_rows_are_aligned) {
  ConvCase call = with_taps(layer(5, 10, 5), 3, 2, 0);
  call.has_nans = true;
  call.weight_storage = Storage::channels_first;
  check_conv(channels_first(call, {9, 16}));
  call.flip = true;
  check_conv(channels_first(with_taps(call, 7, 1, 3), {6, 40}));
  call.dtype = float32;
  check_conv(channels_first(with_taps(call, 5, 1, 1), {6, 18}));
}

TEST(conv_plans_in_float32) {
  ConvCase call = layer(80, 144, 2);
  call.dtype = float32;
  call.has_nans = true;
  check_conv(call);
}

TEST(conv_plans_in_tf32) {
  ConvCase call = layer(36, 24);
  call.dtype = float32;
  call.precision = Precision::tf32;
  check_conv(call);
  call.groups = 6;
  check_conv(call);
}

TEST(conv_plans_of_depthwise_layers) {
  ConvCase call = layer(70, 70, 70);
  call.has_nans = true;
  check_conv(call);
  call.taps = {5};
  call.stride = {2};
  check_conv(call);
  call.taps = {4, 3};
  call.padding = {6, 1};
  call.has_bias = true;
  check_conv(call);
  call.dilation = {2};
  call.filters = 210;
  check_conv(call);
}

TEST(conv_weight_plans_of_regular_layers) {
  check_weight(layer(128, 136));
  check_weight(with_taps(layer(72, 40), 4, 2, 1));
  check_weight(transposed(with_taps(layer(72, 40), 4, 2, 1)));
  check_weight(channels_first(layer(72, 136), {10, 12}));
  check_weight(channels_first(layer(40, 24), {4, 5, 6}));
}

TEST(conv_weight_plans_of_pointwise_layers) {
  const ConvCase call = with_taps(layer(72, 136), 1, 1, 0);
  check_weight(call);
  check_weight(channels_first(call, {10, 12}));
  check_weight(channels_first(call, {7, 10}));
}

TEST(conv_weight_plans_of_groups_and_few_channels) {
  check_weight(layer(128, 128, 16));
  check_weight(layer(36, 60, 12));
  check_weight(with_taps(layer(3, 24), 7, 2, 3));
  check_weight(layer(40, 1));
}

TEST(conv_weight_plans_in_float32) {
  ConvCase call = in_float32(layer(36, 72, 2));
  check_weight(call);
  call.precision = Precision::tf32;
  check_weight(call);
  call.groups = 1;
  check_weight(channels_first(with_taps(call, 1, 1, 0), {6, 8}));
}

TEST(conv_weight_plans_of_wide_layers_in_tf32) {
  ConvCase call = in_float32(layer(72, 136));
  call.precision = Precision::tf32;
  check_weight(call);
  check_weight(channels_first(with_taps(call, 3, 2, 1), {9, 11}));
  check_weight(with_taps(call, 1, 1, 0));
}

TEST(conv_weight_plans_of_depthwise_layers) {
  check_weight(layer(70, 70, 70));
  check_weight(with_taps(layer(6, 18, 6), 7, 2, 3));
  check_weight(channels_first(layer(10, 10, 10), {12, 18}));
  ConvCase dilated = layer(10, 10, 10);
  dilated.dilation = {2};
  check_weight(dilated);
}

}  // namespace
}  // namespace wootz::test
