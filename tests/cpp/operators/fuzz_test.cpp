// Each seed draws an operator with its options, types, sizes, layouts and special values.
// WOOTZ_FUZZ_FIRST and WOOTZ_FUZZ_COUNT choose the seeds, of which each operator takes every tenth.

#include <cstdlib>
#include <exception>
#include <iostream>

#include "check.h"
#include "operators/attention_case.h"
#include "operators/conv_backward_case.h"
#include "operators/expert_case.h"
#include "operators/quantized_case.h"
#include "operators/scaled_case.h"
#include "operators/segmented_case.h"
#include "operators/training_case.h"

namespace wootz::test {
namespace {

constexpr Index fuzzed_operators = 10;

Index setting(const char* name, Index usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : usual;
}

struct Draw {
  Random random;
  std::string label;
  Index work = random.pick({100'000, 1'000'000, on_gpu() ? 100'000'000 : 4'000'000});
  bool has_special_values = random.one_in(3);
  /// Aligned 16-bit arrays of several tiles, without which a planner seldom takes Hopper's loops.
  bool is_regular = random.one_in(4);

  DType half_type() { return random.pick({DType::bfloat16, DType::float16}); }
  std::string order() { return random.pick({"NN", "NT", "TN", "TT"}); }
  Index extent(Index most_on_gpu) {
    return 8 * random.between(1, most_on_gpu / (on_gpu() ? 8 : 64));
  }
  GemmSize size() { return {extent(1024), extent(1024), extent(1536)}; }
  GemmCase product() {
    const GemmSize drawn = size();
    const DType dtype = half_type();
    return dense_case(drawn, dtype, order());
  }
};

GemmCase regular_product(Draw& draw) {
  GemmCase call = draw.product();
  if (draw.random.one_in(2)) return call;
  call.c = {call.out.dtype, random_broadcast(draw.random, call.out.shape)};
  call.options = {0.5F, -2.0F, draw.random.pick({Activation::none, Activation::gelu_tanh})};
  return call;
}

GatherCase regular_layer(Draw& draw) {
  Random& random = draw.random;
  const Index experts = random.between(1, 8);
  const Index top_k = random.between(1, 3);
  return expert_case({experts, top_k, draw.extent(512), draw.extent(1024),
                      random_routes(random, top_k * draw.extent(512), experts), draw.half_type(),
                      random.pick({'T', 'N'}), random.one_in(2), random.one_in(3)});
}

QuantizedCase regular_quantized(Draw& draw) {
  const WeightFormat format = random_weight_format(draw.random);
  const bool transpose = !draw.random.one_in(4);
  GemmSize size = draw.size();
  if (draw.random.one_in(2)) size.m = draw.random.between(1, 32);
  Index& packed = transpose ? size.k : size.n;
  packed += format.group - packed % format.group;
  QuantizedCase call = dense_quantized_case(size, draw.half_type(), format, transpose);
  call.is_exact = draw.random.one_in(2);
  return call;
}

ScaledCase regular_scaled(Draw& draw) {
  Random& random = draw.random;
  const auto a = random.pick<std::optional<ScaleKind>>({std::nullopt, per_group, per_line});
  const ScaleKind b = random.pick({per_block, per_line, per_tensor});
  if (random.one_in(3)) return scaled_case(regular_layer(draw), a, b);
  GemmSize size = draw.size();
  size.k *= 2;
  ScaledCase call = dense_scaled_case(size, a, b, "NT", draw.half_type());
  call.is_exact = random.one_in(2);
  return call;
}

SegmentedCase regular_segments(Draw& draw) {
  const GemmSize size = draw.size();
  const DType dtype = draw.half_type();
  std::vector<Index> lengths(draw.random.between(1, 4));
  for (Index& length : lengths) length = draw.random.between(0, size.k / 2);
  return dense_segmented_case(size, dtype, "TN", consecutive_bounds(lengths));
}

MaskedCase regular_masks(Draw& draw) {
  const Index given = draw.random.between(1, 7);
  const auto kind = [&](int bit) {
    const MaskKind drawn{draw.random.pick({0.2, 0.5, 0.9}),
                         draw.random.one_in(4) ? DType::float32 : DType::boolean};
    return (given & bit) != 0 ? std::optional(drawn) : std::nullopt;
  };
  const MaskKinds kinds{kind(1), kind(2), kind(4)};
  const GemmCase gemm = draw.product();
  return masked_case(draw.random, gemm, draw.random.pick({32, 64, 128}), kinds);
}

AttentionCase regular_attention(Draw& draw) {
  Random& random = draw.random;
  const Index key_heads = random.between(1, 2);
  const AttentionSize size{random.between(1, 2),
                           key_heads * random.between(1, 2),
                           key_heads,
                           draw.extent(512) + random.between(0, 7),
                           draw.extent(1536) + random.pick({0, 0, 3}),
                           random.pick({64, 64, 128})};
  AttentionCase call(size, draw.half_type());
  call.has_special_values = draw.has_special_values;
  add_random_options(random, call);
  return random.one_in(2) ? call.heads_inside() : call;
}

/// Unlike those of `random_expert_case`, its experts may have several tiles each.
ExpertCase regular_experts(Draw& draw) {
  Random& random = draw.random;
  ExpertCase call = random_expert_case(random);
  for (Index* size : {&call.hidden, &call.width, &call.outputs}) *size = 8 * random.between(1, 20);
  call.ids = random_routes(random, call.top_k * random.between(1, 150), call.experts);
  call.dtype = draw.half_type();
  call.weight_order = random.pick({'T', 'N'});
  return call;
}

/// With `rhs_indices`, which say whose gradient each product adds to.
GatherCase weight_gradient_case(Draw& draw) {
  Random& random = draw.random;
  if (draw.is_regular) {
    const Index experts = random.between(1, 8);
    const Index top_k = random.between(1, 3);
    return expert_case({experts, top_k, draw.extent(384), draw.extent(384),
                        random_routes(random, top_k * random.between(1, 300), experts),
                        draw.half_type(), random.pick({'T', 'N'})});
  }
  GatherCase call;
  while (!call.rhs_indices) call = random_gather_case(random, draw.work / 4);
  return call;
}

/// Checks the seeds that leave `remainder`. Each that fails is printed, and the first fails the
/// test.
void fuzz(Index remainder, Index cpu_cases, Index gpu_cases, void (*check)(Draw&)) {
  // On a GPU, nearly every call compiles a kernel.
  const Index cases = on_gpu() ? gpu_cases : cpu_cases;
  const Index first = setting("WOOTZ_FUZZ_FIRST", 10'000);
  const Index count = setting("WOOTZ_FUZZ_COUNT", fuzzed_operators * cases);
  std::exception_ptr first_failure;
  for (Index seed = first; seed < first + count; ++seed) {
    if (seed % fuzzed_operators != remainder) continue;
    Draw draw{Random(seed), "WOOTZ_FUZZ_FIRST=" + std::to_string(seed)};
    try {
      check(draw);
    } catch (...) {
      std::cout << "FAILED CASE " << draw.label << " WOOTZ_FUZZ_COUNT=1\n" << std::flush;
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

TEST(fuzzed_products_match_the_reference) {
  fuzz(0, 420, 18, [](Draw& draw) {
    GemmCase call = draw.is_regular ? regular_product(draw)
                                    : random_case(draw.random, random_size(draw.random, draw.work));
    call.has_special_values = draw.has_special_values;
    PreparedCase(draw.random, call).check(run_public_operator, draw.label);
  });
}

TEST(fuzzed_gathered_products_match_the_reference) {
  fuzz(1, 290, 16, [](Draw& draw) {
    GatherCase call =
        draw.is_regular ? regular_layer(draw) : random_gather_case(draw.random, draw.work);
    call.gemm.has_special_values = draw.has_special_values;
    PreparedGather(draw.random, call).check(run_gather_mm, draw.label);
  });
}

TEST(fuzzed_quantized_products_match_the_reference) {
  fuzz(8, 200, 16, [](Draw& draw) {
    const QuantizedCase call =
        draw.is_regular ? regular_quantized(draw) : random_quantized_case(draw.random, draw.work);
    PreparedQuantized(draw.random, call).check(run_quantized, draw.label);
  });
}

TEST(fuzzed_scaled_products_match_the_reference) {
  fuzz(9, 200, 14, [](Draw& draw) {
    ScaledCase call =
        draw.is_regular ? regular_scaled(draw) : random_scaled_case(draw.random, draw.work);
    call.has_nan_codes = draw.has_special_values;
    PreparedScaled(draw.random, call).check(run_scaled_mm, draw.label);
  });
}

TEST(fuzzed_segmented_products_match_the_reference) {
  fuzz(2, 190, 9, [](Draw& draw) {
    SegmentedCase call =
        draw.is_regular ? regular_segments(draw) : random_segmented_case(draw.random, draw.work);
    call.gemm.has_special_values = draw.has_special_values;
    PreparedSegmented(draw.random, call).check(run_segmented_mm, draw.label);
  });
}

TEST(fuzzed_masked_products_match_the_reference) {
  fuzz(3, 160, 11, [](Draw& draw) {
    MaskedCase call =
        draw.is_regular ? regular_masks(draw) : random_masked_case(draw.random, draw.work);
    call.has_non_finite = draw.has_special_values;
    PreparedMasked(draw.random, call).check(run_block_masked_mm, draw.label);
  });
}

TEST(fuzzed_convolutions_match_the_reference) {
  fuzz(4, 320, 14, [](Draw& draw) {
    const ConvCase call = random_conv_case(draw.random, draw.work);
    PreparedConv(draw.random, call).check(run_conv_general, draw.label);
  });
}

TEST(conv_backward_matches_the_reference_when_fuzzed) {
  fuzz(7, 240, 10, [](Draw& draw) {
    const ConvBackwardCase call = random_conv_backward_case(draw.random, draw.work);
    PreparedConvBackward(draw.random, call).check(run_conv_general_backward, draw.label);
  });
}

TEST(fuzzed_attention_matches_the_reference) {
  fuzz(5, 200, 11, [](Draw& draw) {
    // Its operands count as work too, so it needs more to reach several tiles.
    const AttentionCase call = draw.is_regular ? regular_attention(draw)
                                               : random_attention_case(draw.random, 3 * draw.work,
                                                                       draw.has_special_values);
    PreparedAttention(draw.random, call).check(run_attention, draw.label);
  });
}

TEST(fuzzed_caches_match_the_reference) {
  fuzz(9, 100, 8, [](Draw& draw) {
    PreparedAttention(draw.random, random_serving_case(draw.random, 3 * draw.work))
        .check(run_attention, draw.label);
  });
}

TEST(fuzzed_training_matches_the_reference) {
  fuzz(6, 100, 8, [](Draw& draw) {
    const bool is_regular = draw.is_regular || draw.random.one_in(2);
    const TrainingCase training = random_training_case(draw.random, 3 * draw.work, is_regular);
    PreparedTraining(draw.random, training).check(run_backward, draw.label);
  });
}

TEST(fuzzed_expert_layers_match_the_reference) {
  fuzz(2, 20, 4, [](Draw& draw) {
    const ExpertCase call =
        draw.is_regular ? regular_experts(draw) : random_expert_case(draw.random);
    PreparedExperts(draw.random, call).check(draw.label);
  });
}

TEST(fuzzed_weight_gradients_match_the_reference) {
  fuzz(3, 60, 6, [](Draw& draw) {
    const GatherCase call = weight_gradient_case(draw);
    PreparedWeightGradient(draw.random, call)
        .check([](const auto&... arguments) { gather_mm_weight_gradient(arguments...); },
               draw.label);
  });
}

}  // namespace
}  // namespace wootz::test
