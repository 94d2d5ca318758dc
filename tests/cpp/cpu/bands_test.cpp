// Convolutions whose windows are multiplied without being unfolded.

#include "check.h"
#include "cpu/conv_bands.h"
#include "operators/conv_case.h"

namespace wootz::test {
namespace {

using namespace detail::cpu;

/// On one thread and on several, with each kind of result. Later inputs are stored as `others`.
void check_bands(const Isa& isa, DType dtype, const std::vector<ConvCase>& layers, Storage others) {
  Machine machine{isa, false, 2 << 20, 1};
  Random random(0);
  for (ConvCase call : layers) {
    call.dtype = dtype;
    call.has_nans = true;
    for (const Activation activation : {Activation::none, Activation::none, Activation::silu}) {
      machine.threads = call.has_bias ? 2 : 1;
      call.activation = activation;
      check_case(random, call, [&](auto& input, auto& weight, auto& out, auto& options) {
        Passes passes;
        CHECK(add_bands(
            passes, conv_problem(detail::conv_call(input, weight, options), out).value(), machine));
        passes.run();
      });
      call.has_bias = call.flip = true;
      call.out_dtype = DType::float32;
      call.input_storage = others;
      call.out_storage = Storage::sliced;
      call.weight_storage = Storage::reversed;
    }
  }
}

/// With each instruction set that has them.
void check_bands(DType dtype, const std::vector<ConvCase>& layers,
                 Storage others = Storage::sliced) {
  std::vector<Isa> isas = available_isas();
  std::erase_if(isas, [&](const Isa& isa) {
    const Kernels* const kernels = dtype == DType::float32 ? isa.kernels : isa.amx_kernels;
    return kernels == nullptr || kernels->bands == nullptr;
  });
  if (isas.empty()) throw Skip("the processor has no bands of that type");
  for (const Isa& isa : isas) check_bands(isa, dtype, layers, others);
}

TEST(amx_matches_on_rows_of_a_few_filters) {
  check_bands(
      DType::bfloat16,
      {{.size = {1001}, .channels = 32, .taps = {7}, .padding = {9}, .dilation = {2}},
       {.batch = 2, .size = {7, 37}, .channels = 64, .filters = 3, .taps = {3}, .padding = {4}},
       {.size = {4, 9, 17},
        .channels = 48,
        .filters = 8,
        .taps = {3},
        .stride = {1, 2, 1},
        .padding = {1}},
       {.size = {5, 3, 19},
        .channels = 18,
        .filters = 2,
        .taps = {2},
        .padding = {2},
        .dilation = {2, 3, 1}},
       {.size = {9, 35}, .channels = 96, .filters = 5}});
}

TEST(amx_matches_on_staged_bands) {
  check_bands(
      DType::bfloat16,
      {{.batch = 2,
        .size = {13, 15},
        .channels = 152,
        .filters = 152,
        .taps = {3},
        .padding = {1},
        .groups = 19},
       {.batch = 2,
        .size = {27, 30},
        .channels = 48,
        .filters = 51,
        .taps = {3},
        .stride = {2},
        .padding = {1},
        .groups = 3},
       {.size = {41, 45}, .channels = 24, .filters = 33, .taps = {3}, .padding = {3}},
       {.size = {3, 12, 21},
        .channels = 32,
        .filters = 64,
        .taps = {2},
        .padding = {1},
        .dilation = {1, 2, 2}},
       {.size = {901}, .channels = 96, .filters = 40, .taps = {8}, .padding = {4}, .groups = 2}});
}

TEST(float32_matches_on_staged_bands) {
  check_bands(
      DType::float32,
      {{.batch = 2,
        .size = {27, 40},
        .channels = 80,
        .filters = 65,
        .taps = {3},
        .stride = {2},
        .padding = {1},
        .groups = 5},
       {.size = {31, 45}, .channels = 25, .filters = 27, .taps = {3}, .padding = {3}},
       {.size = {3, 12, 31},
        .channels = 17,
        .filters = 16,
        .taps = {2},
        .padding = {1},
        .dilation = {1, 2, 2}},
       {.size = {901}, .channels = 48, .filters = 32, .taps = {5}, .padding = {4}, .groups = 2}});
}

TEST(float32_matches_on_the_bands_of_stems) {
  check_bands(
      DType::float32,
      {{.batch = 2,
        .size = {61, 83},
        .channels = 3,
        .filters = 64,
        .taps = {7},
        .stride = {2},
        .padding = {3}},
       {.size = {37, 45}, .channels = 3, .filters = 27, .taps = {3}, .padding = {2}},
       {.size = {3, 20, 43}, .channels = 4, .filters = 45, .taps = {3}, .padding = {1}},
       {.size = {1501}, .channels = 2, .filters = 48, .taps = {11}, .stride = {3}, .padding = {5}}},
      Storage::dense);
}

}  // namespace
}  // namespace wootz::test
