#include "check.h"
#include "operators/conv_case.h"

// On a GPU each new mix of types, layouts and epilogue is compiled, so tests are small and share
// mixes.

namespace wootz::test {
namespace {

using enum DType;
using Values = std::vector<double>;

void check(const ConvCase& call) {
  Random random(1);
  check_case(random, call);
}

/// A padded 3 x 3 layer with ragged tiles.
ConvCase layer(Index channels, Index filters, Index groups = 1) {
  return {.batch = 2,
          .size = on_gpu() ? Dims{13, 19} : Dims{4, 7},
          .channels = channels,
          .filters = filters,
          .taps = {3},
          .padding = {1},
          .groups = groups};
}

ConvCase usual_layer() { return on_gpu() ? layer(64, 72) : layer(32, 36); }

TEST(conv_groups_hold_under_input_dilation) {
  const Array out({float32, {1, 1, 3, 2}});
  conv_general(Array({float32, {1, 1, 2, 2}}, {1, 10, 2, 20}),
               Array({float32, {2, 1, 1, 1}}, {2, 3}), out, {.input_dilation = {2}, .groups = 2});
  CHECK(out.values() == Values{2, 30, 0, 0, 4, 60});
}

TEST(conv_transposed_crops_after_dilation) {
  const Array out({float32, {1, 5, 1}});
  conv_transpose1d(Array({float32, {1, 4, 1}}, {1, 2, 3, 4}), Array({float32, {1, 1, 1}}, {1}), out,
                   {.stride = {2}, .padding = {1}});
  CHECK(out.values() == Values{0, 2, 0, 3, 0});
}

TEST(conv_refuses_a_long_filter_and_zero_options) {
  const Array input({float32, {1, 2, 1}}, {1, 2});
  const Array out({float32, {1, 1, 1}}, {7});
  const auto message = [&](Index taps, const ConvOptions& options) {
    const Array weight({float32, {1, taps, 1}}, Values(taps, 1));
    return thrown_message<ValueError>([&] { conv1d(input, weight, out, options); });
  };
  CHECK(contains(message(3, {.stride = {2}}), "the filter spans 3 but the padded input only 2"));
  CHECK(contains(message(2, {.groups = 0}), "groups is 0"));
  CHECK(contains(message(2, {.stride = {0}}), "stride is 0"));
  CHECK(out.values() == Values{7});
}

TEST(conv_named_operators_match) {
  Random random(2);
  const std::array plain{conv1d, conv2d, conv3d};
  const std::array transposes{conv_transpose1d, conv_transpose2d, conv_transpose3d};
  for (const Dims& size : {Dims{9}, {4, 5}, {3, 2, 4}}) {
    ConvCase call = layer(8, 8);
    call.size = size;
    call.taps = {2};
    call.stride = {2};
    call.dilation = {3};
    check_case(random, call, [&](auto& input, auto& weight, auto& out, auto& /*options*/) {
      plain[size.size() - 1](input, weight, out, {{2}, {1}, {3}}, {});
    });
    check_case(random, transposed(call, {1}), [&](auto& input, auto& weight, auto& out, auto&) {
      transposes[size.size() - 1](input, weight, out, {{2}, {1}, {3}, {1}}, {});
    });
  }
}

TEST(conv_each_type_matches) {
  for (const DType dtype : {bfloat16, float16, float32}) {
    ConvCase call = usual_layer();
    call.dtype = dtype;
    check(call);
  }
}

TEST(conv_tf32_matches) {
  ConvCase call = usual_layer();
  call.dtype = float32;
  call.precision = Precision::tf32;
  check(call);
}

TEST(conv_mixed_types_match) {
  for (ConvCase call : {usual_layer(), layer(24, 24, 24)}) {
    call.weight_dtype = float16;
    call.out_dtype = float32;
    call.has_bias = true;
    check(call);
  }
}

TEST(conv_bias_and_activations_match) {
  ConvCase call = layer(16, 24);
  call.has_bias = true;
  for (int kind = 0; kind <= static_cast<int>(Activation::silu); ++kind) {
    call.activation = static_cast<Activation>(kind);
    call.bias_dtype = kind % 2 == 0 ? bfloat16 : float32;
    check(call);
  }
}

TEST(conv_pointwise_matches) {
  for (const Index groups : {1, 2}) {
    ConvCase call = layer(64, 48, groups);
    call.taps = {1};
    for (const auto& [stride, padding] : {std::pair(1, 0), {2, 0}, {1, 1}, {1, -1}}) {
      call.stride = {stride};
      call.padding = {padding};
      check(call);
    }
  }
}

TEST(conv_strides_dilations_and_uneven_padding_match) {
  ConvCase call{.size = {11, 21}, .channels = 16, .filters = 24, .taps = {2, 3}};
  call.stride = {2, 3};
  call.dilation = {3, 2};
  call.padding = {4, -2};
  call.padding_high = {-1, 5};
  check(call);
  call.flip = true;
  check(call);
  call.stride = {1, 9};
  call.dilation = {1, 140};
  call.padding = {0, 270};
  check(call);
}

TEST(conv_one_and_three_axes_match) {
  check({.batch = 3, .size = {70}, .channels = 40, .filters = 16, .taps = {3}, .padding = {1}});
  check({.size = {3, 4, 6}, .channels = 16, .filters = 24, .taps = {3}, .padding = {1}});
  check({.size = {30, 1}, .channels = 16, .filters = 24, .taps = {5, 1}, .padding = {2, 0}});
}

TEST(conv_large_filters_match) {
  check({.size = {700}, .channels = 1, .filters = 8, .taps = {600}, .stride = {5}});
  check({.size = {32, 48}, .channels = 3, .filters = 24, .taps = {16}, .stride = {16}});
  check({.size = {40}, .channels = 8, .filters = 8, .taps = {70}, .padding = {20}, .groups = 8});
}

TEST(conv_small_images_with_many_channels_match) {
  check({.size = {3, 3},
         .channels = on_gpu() ? 1024 : 264,
         .filters = 16,
         .taps = {3},
         .padding = {1}});
}

TEST(conv_many_pixels_match) {
  ConvCase call = on_gpu() ? layer(16, 16) : layer(1, 2);
  call.size = on_gpu() ? Dims{150, 170} : Dims{45, 61};
  check(call);
}

TEST(conv_one_to_four_channels_match) {
  for (const Index channels : {1, 2, 3, 4}) {
    ConvCase call = layer(channels, 24);
    check(call);
    call.size = {14, 22};
    call.taps = {7};
    call.stride = {2};
    call.padding = {3};
    check(call);
  }
}

TEST(conv_odd_channel_counts_match) {
  check(layer(5, 7));
  check(layer(67, 3));
}

TEST(conv_groups_of_few_channels_match) {
  check(layer(40, 40, 5));
  check(layer(64, 64, 16));
  check(layer(18, 36, 9));
  check(layer(21, 14, 7));
  check(layer(24, 6, 6));
}

TEST(conv_wide_groups_match) {
  check(layer(48, 48, 3));
  check(layer(48, 80, 2));
}

TEST(conv_depthwise_matches) {
  for (const Index channels : {40, 19}) {
    ConvCase call = layer(channels, channels, channels);
    check(call);
    call.stride = {2};
    check(call);
    call.size = {6, 17};
    call.taps = {7};
    call.stride = {1};
    call.padding = {3};
    check(call);
  }
}

TEST(conv_depthwise_with_options_matches) {
  ConvCase call = layer(8, 8, 8);
  call.size = {33, 50};
  call.stride = {3, 2};
  call.dilation = {2, 19};
  call.padding = {2, 7};
  call.flip = true;
  call.has_bias = true;
  call.activation = Activation::silu;
  check(call);
  call.size = {4, 5, 6};
  call.stride = call.dilation = call.padding = {1};
  check(call);
}

TEST(conv_depthwise_with_multipliers_matches) {
  for (const Index multiplier : {2, 3, 20}) check(layer(8, 8 * multiplier, 8));
}

TEST(conv_transposed_matches) {
  for (const auto& [taps, stride] : {std::pair(4, 2), {3, 2}, {2, 2}, {3, 1}, {2, 3}}) {
    ConvCase call = layer(16, 8);
    call.taps = {taps};
    call.stride = {stride};
    call.has_bias = true;
    check(transposed(call, {0, stride - 1}));
  }
}

TEST(conv_transposed_groups_match) {
  for (ConvCase call : {layer(16, 16, 16), layer(16, 16, 2)}) {
    call.stride = {2};
    check(transposed(call));
  }
}

TEST(conv_a_large_input_dilation_leaves_the_bias_between_samples) {
  check({.size = {3, 2},
         .channels = 8,
         .filters = 8,
         .taps = {2},
         .padding = {1},
         .input_dilation = {20, 30},
         .has_bias = true});
}

void check_storage(Storage input, Storage weight, Storage out) {
  for (ConvCase call : {layer(24, 16), layer(3, 16), layer(24, 24, 24), layer(32, 32, 4)}) {
    call.input_storage = input;
    call.weight_storage = weight;
    call.out_storage = out;
    call.has_bias = true;
    check(call);
  }
}

TEST(conv_channels_first_inputs_match) {
  check_storage(Storage::channels_first, Storage::channels_first, Storage::dense);
}
TEST(conv_a_channels_first_output_matches) {
  check_storage(Storage::dense, Storage::dense, Storage::channels_first);
}

/// With all arrays channels last, and then channels first.
void check_both_layouts(ConvCase call) {
  call.has_bias = true;
  check(call);
  call.input_storage = call.weight_storage = call.out_storage = Storage::channels_first;
  check(call);
}

TEST(conv_channels_first_in_and_out_match) {
  check_storage(Storage::channels_first, Storage::channels_first, Storage::channels_first);
  for (ConvCase call : {layer(16, 24), layer(3, 16), layer(20, 20, 20)}) {
    call.size = {9, 40};
    for (const auto& [taps, stride] : {std::pair(1, 1), {1, 2}, {3, 1}, {3, 2}, {4, 4}}) {
      call.taps = {taps};
      call.stride = {stride};
      call.padding = {(taps - 1) / 2};
      check_both_layouts(call);
    }
  }
}

TEST(conv_audio_layers_match) {
  check_both_layouts({.size = {900}, .channels = 1, .filters = 16, .taps = {10}, .stride = {5}});
  check_both_layouts({.size = {700}, .channels = 16, .filters = 1, .taps = {7}, .padding = {3}});
  check_both_layouts(
      {.size = {600}, .channels = 8, .filters = 8, .taps = {3}, .padding = {27}, .dilation = {27}});
}

TEST(conv_blurs_and_few_filters_match) {
  for (const Index channels : {1, 3}) {
    ConvCase call = layer(channels, channels, channels);
    call.size = {12, 70};
    call.taps = {5};
    call.padding = {2};
    check_both_layouts(call);
  }
  check_both_layouts(layer(32, 3));
}

TEST(conv_dilations_near_the_size_of_the_image_match) {
  for (ConvCase call : {layer(16, 16), layer(16, 16, 16)}) {
    call.size = {11, 14};
    call.padding = call.dilation = {6, 12};
    check_both_layouts(call);
    call.padding = call.dilation = {18};
    check_both_layouts(call);
  }
}

TEST(conv_decoders_match) {
  for (const ConvCase& call : std::initializer_list<ConvCase>{
           {.size = {37},
            .channels = 24,
            .filters = 8,
            .taps = {16},
            .stride = {8},
            .padding = {4}},
           {.batch = 2, .size = {21}, .channels = 18, .filters = 1, .taps = {64}, .stride = {16}},
           {.size = {5, 19},
           .channels = 16,
           .filters = 3,
           .taps = {4},
           .stride = {2},
           .padding = {1}},
           {.size = {5, 19}, .channels = 16, .filters = 16, .taps = {3}, .stride = {2}},
           {.size = {2, 3, 5}, .channels = 16, .filters = 8, .taps = {2}, .stride = {2}},
           {.size = {3, 4}, .channels = 8, .filters = 8, .taps = {16}, .stride = {8}, .groups = 8},
           {.batch = 3, .size = {1, 1}, .channels = 24, .filters = 8, .taps = {4}},
           {.size = {1, 1}, .taps = {48}, .stride = {48}, .dilation = {1, 5}}}) {
    check_both_layouts(transposed(call));
  }
}

TEST(conv_slices_match) { check_storage(Storage::sliced, Storage::sliced, Storage::sliced); }
TEST(conv_odd_addresses_match) { check_storage(Storage::odd, Storage::odd, Storage::odd); }
TEST(conv_negative_strides_match) {
  check_storage(Storage::reversed, Storage::reversed, Storage::reversed);
}

TEST(conv_broadcast_inputs_match) {
  const Array out({bfloat16, {2, 3, 8}});
  conv1d(Array({bfloat16, {2, 3, 8}, {0, 0, 0}}, Values(48, 2)),
         Array({bfloat16, {8, 3, 8}, {0, 0, 0}}, Values(192, 1)), out, {.padding = {1}});
  const Values results = out.values();
  for (int i = 0; i < 48; ++i) CHECK(results[i] == (i / 8 % 3 == 1 ? 48 : 32));
}

TEST(conv_a_nan_reaches_only_its_own_windows) {
  for (ConvCase call : {layer(24, 16), layer(3, 16), layer(24, 24, 24), layer(32, 32, 4)}) {
    call.has_nans = true;
    check(call);
  }
}

TEST(conv_empty_axes_work) {
  const auto check_with = [](void (*empty)(ConvCase&)) {
    ConvCase call = layer(8, 8);
    call.padding = {2};
    call.has_bias = true;
    empty(call);
    check(call);
  };
  check_with([](ConvCase& call) { call.batch = 0; });
  check_with([](ConvCase& call) { call.filters = 0; });
  check_with([](ConvCase& call) { call.channels = 0; });
  check_with([](ConvCase& call) { call.size = {0, 3}; });
  check_with([](ConvCase& call) { call.taps = {3, 0}; });
}

TEST(conv_batches_pass_65535) {
  check({.batch = 65'600, .size = {2}, .channels = on_gpu() ? 8 : 1, .taps = {2}});
}

TEST(conv_offsets_pass_32_bits) {
  constexpr Index stride = (Index{1} << 31) + 64;
  constexpr Index channels = 8;
  constexpr Index image = 3 * channels;
  // The two images of the output lie beside those of the input.
  DeviceMemory memory(2 * (stride + 2 * image));
  const std::vector<std::uint16_t> ones(image, 0x3F80);
  const std::vector<std::uint16_t> twos(image, 0x4000);
  memory.write(0, ones.data(), 2 * image);
  memory.write(2 * stride, twos.data(), 2 * image);
  const View input{memory.data(), bfloat16, {2, 3, channels}, {stride, channels, 1}, test_device()};
  View out = input;
  out.data = memory.data() + 2 * image;
  for (const Index depth : {channels, Index{1}}) {
    const Array weight({bfloat16, {channels, 3, depth}}, Values(image * depth, 1));
    conv1d(input, weight, out, {.padding = {1}, .groups = channels / depth});
    std::vector<std::uint16_t> last(image);
    memory.read(2 * (stride + image), last.data(), 2 * image);
    for (Index i = 0; i < image; ++i) {
      CHECK(decode(bfloat16, last[i]) == (i / channels == 1 ? 6 : 4) * depth);
    }
  }
}

TEST(conv_the_largest_options_work) {
  constexpr Index most = (Index{1} << 31) - 1;
  for (const Index groups : {1, 8}) {
    check({.size = {3, 2},
           .channels = 8,
           .filters = 8,
           .taps = {2},
           .stride = {most},
           .padding = {most},
           .dilation = {most},
           .groups = groups});
  }
}

TEST(conv_a_repeated_call_gives_the_same_bits) {
  Random random(3);
  PreparedConv(random, usual_layer())
      .visit([&](auto& input, auto& weight, auto& out, auto& options) {
        const Array first({out.dtype, out.shape});
        const Array second({out.dtype, out.shape});
        conv_general(input, weight, first, options);
        conv_general(input, weight, second, options);
        CHECK(first.values() == second.values());
      });
}

}  // namespace
}  // namespace wootz::test
