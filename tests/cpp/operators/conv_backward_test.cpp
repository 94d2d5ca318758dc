#include "check.h"
#include "operators/conv_backward_case.h"

namespace wootz::test {
namespace {

using enum DType;

void check_gradients(const ConvCase& call) {
  Random random(1);
  check_case(random, ConvBackwardCase{call});
}

void check_gradients_in_both_layouts(ConvCase call) {
  check_gradients(call);
  call.input_storage = call.weight_storage = call.out_storage = Storage::channels_first;
  check_gradients(call);
}

/// A padded layer with ragged tiles.
ConvCase trained_layer(Index channels, Index filters, Index groups = 1, Index taps = 3,
                       Index stride = 1) {
  return {.batch = 2,
          .size = on_gpu() ? Dims{13, 19} : Dims{5, 9},
          .channels = channels,
          .filters = filters,
          .taps = {taps},
          .stride = {stride},
          .padding = {(taps - 1) / 2},
          .groups = groups};
}

TEST(conv_backward_gives_a_small_example) {
  const Array input({float32, {1, 3, 1}}, {1, 2, 3});
  const Array weight({float32, {1, 2, 1}}, {10, 100});
  const Array d_input({float32, {1, 3, 1}});
  const Array d_weight({float32, {1, 2, 1}});
  const Array d_bias({float32, {1}});
  conv_backward(input, weight, Array({float32, {1, 2, 1}}, {1, 2}), {d_input, d_weight, d_bias});
  CHECK(d_input.values() == std::vector<double>{10, 120, 200});
  CHECK(d_weight.values() == std::vector<double>{5, 8});
  CHECK(d_bias.values() == std::vector<double>{3});
}

TEST(conv_backward_named_operators_match) {
  Random random(2);
  const ConvCase call = trained_layer(8, 8, 1, 3, 2);
  check_case(random, ConvBackwardCase{call},
             [](auto& input, auto& weight, auto& d_out, auto& gradients, auto&) {
               conv_backward(input, weight, d_out, gradients, {{2}, {1}});
             });
  check_case(random, ConvBackwardCase{transposed(call, {1})},
             [](auto& input, auto& weight, auto& d_out, auto& gradients, auto&) {
               conv_transpose_backward(input, weight, d_out, gradients, {{2}, {1}, {1}, {1}});
             });
}

TEST(conv_backward_each_type_matches) {
  ConvCase call = on_gpu() ? trained_layer(64, 72) : trained_layer(32, 20);
  for (const DType dtype : {bfloat16, float16, float32}) {
    call.dtype = dtype;
    check_gradients_in_both_layouts(call);
  }
  call.precision = Precision::tf32;
  check_gradients(call);
  call.weight_dtype = float16;
  call.out_dtype = bfloat16;
  check_gradients(call);
}

TEST(conv_backward_layers_of_a_resnet_match) {
  for (const auto& [taps, stride] : {std::pair(1, 1), {1, 2}, {3, 2}}) {
    check_gradients_in_both_layouts(trained_layer(24, 40, 1, taps, stride));
  }
  check_gradients_in_both_layouts(trained_layer(3, 16, 1, 7, 2));
}

TEST(conv_backward_groups_match) {
  for (const Index stride : {1, 2}) {
    check_gradients_in_both_layouts(trained_layer(40, 40, 40, 3, stride));
    check_gradients_in_both_layouts(trained_layer(24, 24, 24, 7, stride));
    check_gradients_in_both_layouts(trained_layer(40, 40, 5, 3, stride));
  }
  check_gradients_in_both_layouts(trained_layer(8, 24, 8));
  check_gradients_in_both_layouts(trained_layer(48, 40, 2));
}

TEST(conv_backward_transposed_layers_match) {
  for (const auto& [taps, stride] : {std::pair(4, 2), {3, 2}, {2, 2}, {2, 3}}) {
    check_gradients_in_both_layouts(transposed(trained_layer(16, 8, 1, taps, stride)));
  }
  check_gradients(transposed(trained_layer(16, 16, 16, 4, 2)));
  check_gradients_in_both_layouts(
      transposed({.size = {21}, .channels = 18, .taps = {64}, .stride = {16}}));
}

TEST(conv_backward_with_every_option_matches) {
  ConvCase call = trained_layer(8, 16, 2);
  call.stride = {2, 3};
  call.input_dilation = {4, 2};
  call.dilation = {2, 3};
  call.padding = {4, -2};
  call.padding_high = {-1, 5};
  call.flip = true;
  check_gradients_in_both_layouts(call);
}

TEST(conv_backward_one_and_three_axes_match) {
  check_gradients_in_both_layouts({.size = {300}, .filters = 16, .taps = {10}, .stride = {5}});
  check_gradients_in_both_layouts(
      {.size = {3, 4, 6}, .channels = 8, .filters = 16, .taps = {3}, .padding = {1}});
}

TEST(conv_backward_activations_match) {
  ConvCase call = trained_layer(8, 24);
  call.has_bias = true;
  for (int kind = 1; kind <= static_cast<int>(Activation::silu); ++kind) {
    call.activation = static_cast<Activation>(kind);
    call.dtype = float32;
    check_gradients(call);
  }
  call.dtype = bfloat16;
  check_gradients_in_both_layouts(call);
}

TEST(conv_backward_any_strides_match) {
  for (const Storage storage : {Storage::sliced, Storage::odd, Storage::reversed}) {
    for (ConvCase call : {trained_layer(16, 8), trained_layer(24, 24, 24)}) {
      call.input_storage = call.weight_storage = call.out_storage = storage;
      check_gradients(call);
    }
  }
}

/// So many pixels that their sums are split.
std::vector<ConvCase> layers_with_many_pixels() {
  std::vector layers{on_gpu() ? trained_layer(16, 16) : trained_layer(2, 3),
                     trained_layer(8, 8, 8)};
  for (ConvCase& call : layers) {
    call.size = on_gpu() ? Dims{90, 110} : Dims{33, 41};
    call.weight_dtype = on_gpu() ? bfloat16 : float32;
  }
  return layers;
}

TEST(conv_backward_many_pixels_match) {
  for (const ConvCase& call : layers_with_many_pixels()) check_gradients_in_both_layouts(call);
}

TEST(conv_backward_repeats_its_bits) {
  Random random(3);
  for (const ConvCase& call : layers_with_many_pixels()) {
    PreparedConvBackward(random, {call})
        .visit([&](auto& input, auto& weight, auto& d_out, auto&, auto& options) {
          const auto gradients = [&] {
            const Array d_input({float32, input.shape});
            const Array d_weight({float32, weight.shape});
            const Array d_bias({float32, {call.filters}});
            conv_general_backward(input, weight, d_out, {d_input, d_weight, d_bias}, options);
            return std::array{d_input.values(), d_weight.values(), d_bias.values()};
          };
          const auto first = gradients();
          for (int i = 0; i < 3; ++i) CHECK(gradients() == first);
        });
  }
}

TEST(conv_backward_reads_only_what_the_wanted_gradients_need) {
  Random random(4);
  for (int wanted = 0; wanted < 8; ++wanted) {
    const ConvBackwardCase call{trained_layer(8, 8), wanted % 2 == 1, wanted / 2 % 2 == 1,
                                wanted >= 4};
    check_case(random, call,
               [&](auto& input, auto& weight, auto& d_out, auto& gradients, auto& options) {
                 const Array nan_input({input.dtype, input.shape});
                 const Array nan_weight({weight.dtype, weight.shape});
                 conv_general_backward(call.wants_weight ? input : ConstView(nan_input),
                                       call.wants_input ? weight : ConstView(nan_weight), d_out,
                                       gradients, options);
               });
  }
}

TEST(conv_backward_empty_axes_work) {
  const auto check_with = [](void (*empty)(ConvCase&)) {
    for (const Activation activation : {Activation::none, Activation::silu}) {
      ConvCase call = trained_layer(8, 8);
      call.padding = {2};
      call.has_bias = true;
      call.activation = activation;
      empty(call);
      check_gradients(call);
    }
  };
  check_with([](ConvCase& call) { call.batch = 0; });
  check_with([](ConvCase& call) { call.filters = 0; });
  check_with([](ConvCase& call) { call.channels = 0; });
  check_with([](ConvCase& call) { call.size = {0, 3}; });
  check_with([](ConvCase& call) { call.taps = {3, 0}; });
}

TEST(conv_backward_the_largest_options_work) {
  constexpr Index most = (Index{1} << 31) - 1;
  for (const Index groups : {1, 8}) {
    check_gradients_in_both_layouts({.size = {3, 2},
                                     .channels = 8,
                                     .filters = 8,
                                     .taps = {2},
                                     .stride = {most},
                                     .padding = {most},
                                     .dilation = {most},
                                     .groups = groups});
  }
}

}  // namespace
}  // namespace wootz::test
