// The checks of the convolutions, and the phases that they state.

#include <vector>

#include "check.h"
#include "ops/conv.h"
#include "ops/conv_phases.h"

namespace wootz::test {
namespace {

using enum DType;
using detail::ConvProblem;

/// A valid call of `conv2d`, for a test to spoil.
struct Call {
  std::vector<float> memory = std::vector<float>(1024, 1.0F);
  ConstView input{&memory[0], float32, {2, 5, 6, 4}};
  ConstView weight{&memory[256], float32, {6, 3, 3, 4}};
  View out{&memory[512], float32, {2, 3, 4, 6}};
  ConvOptions options;
};

template <class Kind = ValueError>
void refuses(const std::string& part, void (*spoil)(Call&)) {
  Call x;
  spoil(x);
  const auto message = thrown_message<Kind>([&] { conv2d(x.input, x.weight, x.out, x.options); });
  if (!message.starts_with("conv2d: ") || !contains(message, part)) fail(message);
  CHECK(x.memory == Call().memory);
}

TEST(conv_refuses_bad_arrays) {
  refuses("they must be (N, H, W, C) and (O, H, W, C / groups)",
          [](Call& x) { x.input.shape.erase(0); });
  refuses(
      "weight has shape (6, 4, 3, 3), and groups is 1; channels come last, so the last axis of "
      "weight must be 4",
      [](Call& x) {
        x.weight.shape = {6, 4, 3, 3};
      });
  refuses("must divide both the 4 channels and the 6 filters",
          [](Call& x) { x.options.groups = 4; });
  refuses("bias has shape (4,); it must be (6,)", [](Call& x) {
    x.options.bias = {x.input.data, float32, {4}};
  });
  refuses<TypeError>("bias has type int32", [](Call& x) {
    x.options.bias = {x.input.data, int32, {6}};
  });
  refuses("input is on cpu but weight is on cuda:0",
          [](Call& x) { x.weight.device = Device::cuda(); });
  refuses("the result has shape (2, 2, 2, 6)", [](Call& x) { x.options.stride = {2}; });
  refuses("out overlaps weight", [](Call& x) { x.weight.data = x.out.data; });
  refuses("out overlaps bias", [](Call& x) { x.options.bias = {x.out.data, float32, {6}}; });
}

TEST(conv_refuses_bad_options) {
  refuses("stride is (1, 1, 1); input has 2 spatial axes", [](Call& x) {
    x.options.stride = {1, 1, 1};
  });
  refuses("padding is (); input has 2", [](Call& x) { x.options.padding = {}; });
  refuses("dilation is (1, -1); use values from 1 to 2147483647", [](Call& x) {
    x.options.dilation = {1, -1};
  });
  refuses("padding is -9223372036854775808", [](Call& x) { x.options.padding = {INT64_MIN}; });
  refuses("along axis 2 the filter spans 7 but the padded input only 6", [](Call& x) {
    x.options.dilation = {1, 3};
  });
  refuses("the padded input only -1", [](Call& x) { x.options.padding = {-3}; });
  refuses("the result is too large", [](Call& x) { x.options.padding = {1 << 30}; });
  refuses("the dilated weight is past the limit", [](Call& x) {
    x.weight = {x.weight.data, float32, {6, 1LL << 40, 3, 4}, {0, 0, 0, 0}};
    x.options.dilation = {1 << 30};
  });
}

TEST(conv_transposed_and_general_name_their_own_options) {
  const Call x;
  const auto transposed = [&](const ConvTransposeOptions& options) {
    return thrown_message<ValueError>([&] { conv_transpose2d_shape(x.input, x.weight, options); });
  };
  CHECK(transposed({.stride = {0}}).starts_with("conv_transpose2d: stride is 0"));
  CHECK(contains(transposed({.output_padding = {-1}}), "output_padding is -1; use values from 0"));
  CHECK(contains(transposed({.padding = {4}}), "on both sides leaves none of the 7 outputs"));
  const auto general = [&](const ConstView& input, const ConvGeneralOptions& options) {
    return thrown_message<ValueError>([&] { conv_general_shape(input, input, options); });
  };
  CHECK(general(x.input, {.input_dilation = {0}}).starts_with("conv_general: input_dilation is 0"));
  CHECK(contains(general({x.input.data, float32, {2, 2}}, {}), "1 to 3 spatial axes"));
}

TEST(conv_backward_refuses_bad_gradients) {
  Call x;
  const View d_input{&x.memory[700], float32, x.input.shape};
  const auto message = [&](const ConstView& d_out, const ConvGradients& gradients) {
    return thrown_message<ValueError>([&] { conv_backward(x.input, x.weight, d_out, gradients); });
  };
  CHECK(message(x.input, {d_input}).starts_with("conv_backward: d_out has shape (2, 5, 6, 4)"));
  CHECK(contains(message(x.out, {.weight = d_input}), "d_weight has shape (2, 5, 6, 4)"));
  CHECK(contains(message(x.out, {.bias = d_input}), "d_bias has shape (2, 5, 6, 4)"));
  const auto bias_at = [&](int first) { return View{&x.memory[first], float32, {6}}; };
  CHECK(contains(message(x.out, {.bias = bias_at(0)}), "d_bias overlaps input"));
  CHECK(contains(message(x.out, {.bias = bias_at(256)}), "d_bias overlaps weight"));
  CHECK(contains(message(x.out, {.bias = bias_at(512)}), "d_bias overlaps d_out"));
  CHECK(contains(message(x.out, {d_input, {}, bias_at(700)}), "d_bias overlaps d_input"));
  CHECK(x.memory == Call().memory);
}

/// Nothing is read or written, so the arrays only need addresses that are far apart.
std::vector<ConvProblem> phases_of(const Dims& size, const Dims& taps,
                                   const ConvTransposeOptions& options) {
  const auto address = [](std::uintptr_t i) { return reinterpret_cast<void*>(i << 50); };
  const detail::ConvCall call =
      detail::conv_call(2, {address(1), float32, {1, size[0], size[1], 1}},
                        {address(2), float32, {1, taps[0], taps[1], 1}}, options);
  std::vector<ConvProblem> phases;
  detail::for_each_phase(detail::conv_problem(call, {address(3), float32, call.shape}).value(),
                         [&](const ConvProblem& phase) { phases.push_back(phase); });
  std::int64_t pixels = 0;
  for (const ConvProblem& phase : phases) pixels += phase.pixels();
  CHECK(pixels == element_count(call.shape));
  return phases;
}

TEST(conv_transposed_phases_use_each_tap_once) {
  const auto phases = phases_of({8, 8}, {4, 3}, {.stride = {2}, .padding = {1}});
  CHECK(phases.size() == 4);
  std::int64_t taps = 0;
  for (const ConvProblem& phase : phases) taps += phase.taps();
  CHECK(taps == 12);
}

TEST(conv_a_huge_input_dilation_gives_few_phases) {
  CHECK(phases_of({2, 2}, {1, 1}, {.stride = {1'000'000}}).size() == 3);
  CHECK(phases_of({900, 900}, {1, 1}, {.stride = {100}}).size() == 1 + 99 + 99);
}

}  // namespace
}  // namespace wootz::test
