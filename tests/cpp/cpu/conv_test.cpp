// Convolutions on machines other than this one, and without memory.

#include "cpu/conv.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <new>

#include "check.h"
#include "cpu/conv_few_filters.h"
#include "cpu/phase_sets.h"
#include "operators/conv_backward_case.h"

namespace {

/// How many more allocations succeed. Negative means all.
thread_local int allocations_left = -1;

}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (allocations_left == 0) throw std::bad_alloc();
  if (allocations_left > 0) --allocations_left;
  void* const block = std::malloc(std::max<std::size_t>(bytes, 1));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return allocations_left == 0 ? nullptr : std::malloc(std::max<std::size_t>(bytes, 1));
}

[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  std::free(block);
}

namespace wootz::test {
namespace {

using namespace detail::cpu;

void check_both_ways(Random& random, const ConvCase& call, const Machine& machine) {
  check_case(random, call, [&](auto& input, auto& weight, auto& out, auto& options) {
    const auto problem = conv_problem(detail::conv_call(input, weight, options), out);
    if (problem) convolve(*problem, machine);
  });
  check_case(random, ConvBackwardCase{call},
             [&](auto& input, auto& weight, auto& d_out, auto& gradients, auto& options) {
               const auto problem = conv_backward_problem(detail::conv_call(input, weight, options),
                                                          d_out, gradients);
               if (problem) convolve_backward(*problem, machine);
             });
}

/// Each takes several tiles or blocks of K, in every way that a layer can be read and written.
std::vector<ConvCase> layers_of_every_path() {
  const std::vector<ConvCase> channels_last{
      {.batch = 2, .size = {9, 19}, .channels = 72, .filters = 40, .taps = {3}, .padding = {1}},
      {.batch = 3, .size = {17, 17}, .channels = 33, .filters = 48},
      {.batch = 2, .size = {35, 70}, .channels = 3, .filters = 24, .taps = {3}, .stride = {2}},
      {.batch = 3,
       .size = {9, 9},
       .channels = 40,
       .filters = 20,
       .taps = {3},
       .padding = {7},
       .dilation = {7}},
      {.size = {3, 700},
       .channels = 20,
       .filters = 20,
       .taps = {3},
       .padding = {1, 150},
       .dilation = {1, 150},
       .groups = 20},
      {.size = {30, 61}, .channels = 36, .filters = 36, .taps = {3}, .stride = {2}, .groups = 36},
      transposed({.size = {7, 18}, .channels = 48, .filters = 20, .taps = {4, 3}, .stride = {2}})};
  std::vector<ConvCase> layers;
  for (ConvCase call : channels_last) {
    call.has_bias = true;
    layers.push_back(call);
    call.input_storage = call.weight_storage = call.out_storage = Storage::channels_first;
    layers.push_back(call);
  }
  return layers;
}

TEST(conv_matches_on_one_thread_and_on_many_with_small_caches) {
  Random random(0);
  for (const int threads : {1, 16}) {
    const Machine machine{available_isas().back(), threads == 1, threads == 1 ? 2 << 20 : 256 << 10,
                          threads};
    for (const ConvCase& call : layers_of_every_path()) check_both_ways(random, call, machine);
  }
}

/// Checks each layer in both layouts and types, with every instruction set.
void check_everywhere(const std::vector<ConvCase>& layers) {
  Random random(2);
  for (const Isa& isa : available_isas()) {
    for (ConvCase call : layers) {
      for (const Storage storage : {Storage::dense, Storage::channels_first}) {
        call.input_storage = call.weight_storage = call.out_storage = storage;
        for (const DType dtype : {DType::float32, DType::bfloat16}) {
          call.dtype = dtype;
          check_both_ways(random, call, {isa, true, 256 << 10, 2});
        }
      }
    }
  }
}

TEST(conv_with_few_filters_matches) {
  // The terms of the first two outgrow the cache, and are cut by images, rows and columns.
  const std::vector<ConvCase> layers{
      {.batch = 2, .size = {45, 61}, .channels = 12, .filters = 3, .taps = {3}, .padding = {1}},
      {.size = {10'001}, .channels = 4, .taps = {7}, .padding = {9}, .dilation = {2}},
      {.size = {4, 5, 19},
       .channels = 33,
       .filters = 8,
       .taps = {2, 3, 2},
       .padding = {1, 4, -1},
       .flip = true,
       .has_bias = true,
       .activation = Activation::silu}};
  for (const ConvCase& call : layers) {
    Random random(0);
    PreparedConv(random, call).visit([](auto& input, auto& weight, auto& out, auto& options) {
      CHECK(has_few_filters(conv_problem(detail::conv_call(input, weight, options), out).value()));
    });
  }
  check_everywhere(layers);
}

TEST(conv_with_short_lines_of_taps_matches) {
  check_everywhere(
      {{.size = {9, 131}, .channels = 3, .filters = 24, .taps = {3}, .stride = {2}, .padding = {1}},
       {.size = {150}, .filters = 37, .taps = {7}, .padding = {3}, .has_bias = true},
       {.batch = 2, .size = {28, 28}, .channels = 35, .filters = 16, .taps = {4}, .stride = {4}},
       {.size = {14, 14},
        .channels = 9,
        .filters = 20,
        .taps = {3},
        .stride = {2},
        .padding = {1}}});
}

TEST(conv_gradients_that_broadcast_their_windows_match) {
  // Their filters suit every width of a vector in turn.
  std::vector<ConvCase> layers;
  for (const Index filters : {7, 16, 29}) {
    layers.push_back({.batch = 2,
                      .size = {5, 141},
                      .channels = 3,
                      .filters = filters,
                      .taps = {3, filters / 4 + 1},
                      .stride = {2},
                      .padding = {2},
                      .flip = filters == 16});
  }
  layers.push_back({.size = {2, 4, 70},
                    .channels = 2,
                    .filters = 12,
                    .taps = {2, 2, 3},
                    .padding = {1, 0, 7},
                    .dilation = {1, 2, 5}});
  check_everywhere(layers);
}

TEST(conv_gradients_that_are_summed_by_images_match) {
  check_everywhere({{.batch = 3, .size = {15, 19}, .channels = 3, .filters = 21, .has_bias = true},
                    {.batch = 2, .size = {263}, .channels = 38, .filters = 4, .groups = 2}});
}

TEST(conv_with_groups_that_share_cache_lines_matches) {
  // The first has pixels enough for a task to take all groups, and the second an axis of more taps
  // than a list of windows can mark.
  check_everywhere(
      {{.size = {41, 39},
        .channels = 34,
        .filters = 36,
        .taps = {2},
        .stride = {2, 1},
        .padding = {1},
        .groups = 2,
        .has_bias = true,
        .has_nans = true},
       {.size = {30}, .channels = 36, .filters = 4, .taps = {70}, .padding = {22}, .groups = 2}});
}

TEST(conv_with_patches_of_more_planes_than_a_list_can_mark_matches) {
  check_everywhere({{.batch = 2,
                     .size = {13, 18},
                     .channels = 70,
                     .filters = 20,
                     .taps = {3, 4},
                     .stride = {3, 4},
                     .padding = {1, 2},
                     .has_nans = true}});
}

/// Few taps or few planes, so that most are read in place on x86.
ConvCase random_planes(Random& random) {
  const Index planes = random.pick({2, 3, 4, 5, 11, 16, 21});
  ConvCase call{.batch = random.between(1, 2), .channels = planes, .filters = planes};
  call.taps = call.stride = call.padding = call.padding_high = call.dilation = {};
  const Index rank = random.pick({1, 2, 2, 2, 3});
  const bool keeps_size = random.one_in(2);
  for (Index axis = 1; axis <= rank; ++axis) {
    const Index taps = random.between(1, planes <= 4 ? 5 : rank == 3 ? 2 : 3);
    const Index dilation = random.pick({1, 1, 2, 9});
    const Index reach = (taps - 1) * dilation;
    const Index low = random.between(0, keeps_size ? reach : reach + 18);
    const Index high = keeps_size ? reach - low : random.between(0, reach + 2);
    const Index longest = rank == 1 ? 600 : axis < rank ? 40 / rank : random.pick({5, 40});
    call.size.push_back(std::max(random.between(1, longest), reach + 1 - low - high));
    call.taps.push_back(taps);
    call.stride.push_back(keeps_size ? 1 : random.between(1, axis < rank ? 3 : 2));
    call.padding.push_back(low);
    call.padding_high.push_back(high);
    call.dilation.push_back(dilation);
  }
  call.groups = planes;
  call.flip = random.one_in(3);
  call.has_bias = random.one_in(2);
  call.activation = random.pick({Activation::none, Activation::silu});
  call.dtype = random.pick({DType::float32, DType::float16, DType::bfloat16});
  call.input_storage = call.weight_storage = call.out_storage = Storage::channels_first;
  call.has_nans = random.one_in(3);
  return call;
}

TEST(conv_depthwise_on_random_planes_matches) {
  Random random(3);
  const std::vector<Isa> isas = available_isas();
  for (std::size_t i = 0; i < 200; ++i) {
    const Machine machine{isas[i % isas.size()], true, 256 << 10, random.pick({1, 3})};
    check_both_ways(random, random_planes(random), machine);
  }
}

TEST(conv_depthwise_with_windows_a_large_power_of_two_apart_matches) {
  check_everywhere({{.size = {3, 31},
                     .channels = 512,
                     .filters = 512,
                     .taps = {3},
                     .stride = {2},
                     .padding = {1},
                     .groups = 512}});
}

TEST(conv_depthwise_with_one_tap_along_its_rows_matches) {
  ConvCase call{.batch = 4,
                .size = {35, 7},
                .channels = 10,
                .filters = 10,
                .taps = {5, 1},
                .stride = {2, 1},
                .padding = {2, 0},
                .groups = 10,
                .has_bias = true,
                .has_nans = true};
  const ConvCase tall = call;
  call.taps = {1};
  call.padding = {0};
  call.activation = Activation::relu;
  check_everywhere({tall, call});
}

TEST(conv_depthwise_matches_where_padding_spans_several_blocks_of_a_row) {
  check_everywhere({{.size = {5, 83},
                     .channels = 3,
                     .filters = 3,
                     .taps = {2, 3},
                     .padding = {1, 19},
                     .dilation = {1, 19},
                     .groups = 3,
                     .has_bias = true}});
}

TEST(conv_depthwise_matches_with_pairs_of_vectors_and_small_planes) {
  std::vector<ConvCase> layers;
  for (const Index channels : {10, 88}) {
    ConvCase call{.size = {15, 23},
                  .channels = channels,
                  .filters = channels,
                  .taps = {3, 5},
                  .padding = {1, 2},
                  .groups = channels};
    layers.push_back(call);
    call.size = {15, 15};
    call.stride = {2};
    call.has_bias = true;
    layers.push_back(call);
    call.activation = Activation::silu;
    layers.push_back(call);
  }
  check_everywhere(layers);
}

TEST(conv_that_runs_out_of_memory_has_written_nothing) {
  Random random(1);
  const auto is_untouched = [](const Array& array) {
    return std::ranges::all_of(array.values(), [](double value) { return std::isnan(value); });
  };
  for (const Index groups : {1, 4}) {
    const ConvCase call{.size = {3, 4},
                        .channels = 4,
                        .filters = 4,
                        .taps = {2},
                        .stride = {2},
                        .input_dilation = {3},
                        .groups = groups,
                        .activation = Activation::silu};
    PreparedConvBackward(random, {call})
        .visit([&](auto& input, auto& weight, auto& d_out, auto&, auto& options) {
          const std::array written{Array({input.dtype, d_out.shape}),
                                   Array({input.dtype, input.shape}),
                                   Array({input.dtype, weight.shape}), Array({input.dtype, {4}})};
          const auto refusals = [&](const auto& run, std::span<const Array> outputs) {
            for (int allowed = 0;; ++allowed) {
              try {
                allocations_left = allowed;
                run();
                allocations_left = -1;
                return allowed;
              } catch (const std::bad_alloc&) {
                allocations_left = -1;
                CHECK(std::ranges::all_of(outputs, is_untouched));
              }
            }
          };
          CHECK(refusals([&] { conv_general(input, weight, written[0], options); }, written) > 0);
          const ConvGradients gradients{written[1], written[2], written[3]};
          CHECK(refusals([&] { conv_general_backward(input, weight, d_out, gradients, options); },
                         std::span(written).subspan(1)) > 0);
          CHECK(std::ranges::none_of(written, is_untouched));
        });
  }
}

TEST(conv_a_large_stride_gives_few_sets_of_phases) {
  // Nothing is read or written, so the arrays only need addresses that are far apart.
  const auto address = [](std::uintptr_t i) { return reinterpret_cast<void*>(i << 50); };
  const auto sets = [&](Index taps, const ConvTransposeOptions& options) {
    const detail::ConvCall call =
        detail::conv_call(2, {address(1), DType::float32, {1, 2, 2, 1}},
                          {address(2), DType::float32, {1, taps, taps, 1}}, options);
    return phase_sets(conv_problem(call, {address(3), DType::float32, call.shape}).value()).size();
  };
  CHECK(sets(1024, {.stride = {1024}}) == 1);
  CHECK(sets(1500, {.stride = {1024}, .padding = {7}}) <= 16);
  CHECK(sets(1024, {.stride = {1024}, .dilation = {3}}) <= 100);
}

}  // namespace
}  // namespace wootz::test
