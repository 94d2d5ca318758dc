// On a GPU each type, head size and set of options is compiled, so most cases here share theirs.

#include <algorithm>
#include <cmath>
#include <limits>

#include "check.h"
#include "operators/attention_case.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

using enum DType;
using Attention = AttentionCase;

constexpr double hiding_bias = -std::numeric_limits<double>::infinity();
constexpr std::nullopt_t open_ended = std::nullopt;

void check_attention(const Attention& call) {
  Random random(1);
  check_case(random, call);
}

/// Checks a case, and returns its results.
std::vector<double> attention_results(const Attention& call) {
  Random random(1);
  PreparedAttention prepared(random, call);
  prepared.check(run_attention);
  return prepared.out().values();
}

bool are_all(std::span<const double> values, double expected) {
  return !values.empty() && std::ranges::count(values, expected) == std::ssize(values);
}

/// The CPU's tests also run emulated and under sanitizers, so they take the smaller size.
Index cpu_or_gpu(Index small, Index large) { return on_gpu() ? large : small; }

Index usual_head() { return cpu_or_gpu(16, 64); }

TEST(attention_plain_types_and_lengths) {
  for (const DType dtype : {bfloat16, float16, float32}) {
    check_attention({{2, 2, 2, 130, 261, usual_head()}, dtype});
    check_attention({{1, 1, 1, 1, 1, usual_head()}, dtype});
  }
  check_attention({{cpu_or_gpu(2, 40), 3, 3, 197, 197, usual_head()}, bfloat16});
  check_attention(
      {{1, 2, 1, cpu_or_gpu(300, 3000), cpu_or_gpu(600, 2100), usual_head()}, bfloat16});
  check_attention({{cpu_or_gpu(300, 70000), 1, 1, 1, 2, usual_head()}, bfloat16});
}

TEST(attention_plain_zero_and_negative_scale) {
  for (const float scale : {0.0F, -0.2F}) {
    check_attention(Attention({1, 2, 1, 70, 150, usual_head()}, bfloat16).scale(scale));
    check_attention(Attention({1, 2, 1, 70, 150, usual_head()}, bfloat16).scale(scale).causal());
  }
}

// The CPU applies only some scales with the exponential.
TEST(attention_plain_tiny_and_large_scale) {
  if (on_gpu()) throw Skip("its cases aim at branches of the CPU back end");
  for (const float scale : {1e-38F, 0x1p-32F, 1.0F, 3.0F}) {
    check_attention(
        Attention({1, 2, 1, 70, 600, usual_head()}, float32).scale(scale).causal().with_lse());
  }
}

TEST(attention_plain_empty_axes) {
  CHECK(are_all(attention_results({{2, 2, 1, 5, 0, usual_head()}, bfloat16}), 0));
  check_attention(Attention({2, 2, 1, 5, 0, usual_head()}, bfloat16).with_sinks().with_lse());
  check_attention({{0, 2, 1, 5, 7, 8}, bfloat16});
  check_attention({{2, 0, 0, 5, 7, 8}, bfloat16});
  check_attention(Attention({2, 2, 1, 0, 7, 8}, bfloat16).with_lse());
}

TEST(attention_small_heads) {
  check_attention({{1, 2, 1, 70, 130, 1}, float16});
  check_attention({{1, 2, 1, 70, 130, 13, 35}, float16});
  for (const Index depth : {72, 80, 96}) check_attention({{1, 2, 1, 70, 130, depth}, bfloat16});
}

TEST(attention_large_heads) {
  const Index queries = cpu_or_gpu(13, 200);
  const Index keys = cpu_or_gpu(70, 333);
  check_attention(Attention({1, 2, 1, queries, keys, 128}, bfloat16).causal());
  check_attention({{1, 2, 1, queries, keys, 192, 128}, bfloat16});
  check_attention({{1, 2, 1, queries, keys, 256}, float16});
  check_attention({{1, 2, 1, queries, keys, 576, 512}, bfloat16});
  check_attention({{1, 2, 1, 2, keys, 575, 576}, float32});
}

TEST(attention_layouts_and_mixed_types) {
  const Attention grouped({2, 6, 2, 67, 140, usual_head()}, bfloat16);
  check_attention(Attention(grouped).heads_inside());
  check_attention(Attention(grouped).misaligned());

  Attention strange = grouped;
  strange.q.strides = {0, 67 * usual_head(), -usual_head(), 1};
  strange.k.strides = {280 * usual_head(), 140 * usual_head(), 1, 140};
  strange.v.strides = {0, 280 * usual_head(), 2 * usual_head(), -2};
  strange.out.strides = {402 * usual_head(), 67 * usual_head(), 1, 67};
  check_attention(strange);

  Attention mixed = grouped;
  mixed.k.dtype = float16;
  mixed.v.dtype = mixed.out.dtype = float32;
  check_attention(mixed);

  Attention rounded({1, 2, 2, 67, 140, usual_head()}, float32);
  rounded.options.precision = Precision::tf32;
  check_attention(rounded);
}

TEST(attention_window_causal_is_aligned_at_the_bottom_right) {
  for (const auto& [queries, keys] : {std::pair{300, 300}, {70, 333}, {333, 70}}) {
    check_attention(
        Attention({1, 2, 1, queries, keys, usual_head()}, bfloat16).causal().with_lse());
  }
}

TEST(attention_window_of_any_sides) {
  constexpr Index huge = std::numeric_limits<Index>::max();
  const AttentionWindow windows[] = {{0, 0},          {100, 0}, {31, 140},    {40, open_ended},
                                     {open_ended, 7}, {9, -3},  {huge, huge}, {-huge, 5}};
  for (const auto& [left, right] : windows) {
    check_attention(
        Attention({1, 1, 1, 270, 400, usual_head()}, bfloat16).window(left, right).with_lse());
  }
  check_attention(Attention({1, 2, 1, 200, 150, usual_head()}, bfloat16).window(20, 20).causal());
}

TEST(attention_mask_boolean_blocks_and_broadcasts) {
  Random random(2);
  const Index length = cpu_or_gpu(300, 1100);
  const auto documents = [](Index query, Index key) {
    return query / 270 == key / 270 && key <= query ? 1.0 : 0.0;
  };
  const auto noise = [&](Index, Index) { return random.one_in(2) ? 1.0 : 0.0; };
  check_attention(Attention({1, 2, 1, length, length, usual_head()}, bfloat16)
                      .with_mask({boolean, {length, length}}, documents));
  check_attention(Attention({1, 2, 1, 20, 900, usual_head()}, bfloat16)
                      .with_mask({boolean, {900}}, [](Index, Index key) {
                        return key < 30 || key > 800 ? 1.0 : 0.0;
                      }));
  const Attention small({2, 4, 2, 35, 131, usual_head()}, bfloat16);
  for (const Dims& shape : {Dims{2, 4, 35, 131}, {2, 1, 1, 131}, {4, 35, 1}, {}}) {
    check_attention(Attention(small).with_mask({boolean, shape}, noise));
  }
  check_attention(Attention(small).with_mask({boolean, {35, 131}, {1, 35}}, noise).causal());
}

TEST(attention_mask_added_in_each_type) {
  Random random(3);
  const auto bias = [&](Index query, Index key) {
    return query == 3 || (query > 20 && key < 260) ? hiding_bias : 4 * random.real();
  };
  for (const DType dtype : {bfloat16, float16, float32}) {
    check_attention(Attention({2, 2, 1, 40, 301, usual_head()}, bfloat16)
                        .with_mask({dtype, {2, 40, 301}}, bias));
  }
}

TEST(attention_scores_sinks_and_softcap) {
  const Attention call({2, 4, 2, 70, 150, usual_head()}, bfloat16);
  check_attention(Attention(call).with_sinks().with_lse());
  for (const float cap : {1.5F, 50.0F}) check_attention(Attention(call).softcap(cap));
  check_attention(Attention({1, 1, 1, 40, 90, usual_head()}, float32).softcap(1e4F));
}

TEST(attention_scores_with_every_option) {
  Random random(4);
  const auto bias = [&](Index, Index) { return random.one_in(5) ? hiding_bias : random.real(); };
  for (const Index queries : {2, 50}) {
    Attention call({3, 4, 2, queries, 320, usual_head()}, float16);
    call.with_lengths({320, 0, 41}).paged(16).with_mask({float16, {4, queries, 320}}, bias);
    call.causal().window(200, 5).scale(-0.3F).softcap(4).with_sinks(float16).with_lse();
    check_attention(call.heads_inside());
  }
}

TEST(attention_decode_1_to_16_queries) {
  const Index keys = cpu_or_gpu(530, 5000);
  for (const Index queries : {1, 2, 3, 5, 16}) {
    check_attention(
        Attention({1, 4, 1, queries, keys, usual_head()}, bfloat16).causal().with_lse());
  }
  check_attention({{1, 71, 1, 1, keys, usual_head()}, bfloat16});
  check_attention({{1, 4, 1, 1, keys, cpu_or_gpu(72, 128)}, float16});
  check_attention(Attention({1, 3, 3, 1, keys, usual_head()}, float32).misaligned());
}

TEST(attention_decode_splits_few_long_heads) {
  const Attention call({1, 4, 1, 1, cpu_or_gpu(2600, 40000), usual_head()}, bfloat16);
  check_attention(Attention(call).with_sinks().with_lse());
  check_attention(Attention(call).window(1900, 0).with_lse());
}

TEST(attention_cache_lengths_differ_and_are_clipped) {
  const Index keys = cpu_or_gpu(600, 9000);
  for (const Index queries : {1, 40}) {
    Attention call({6, 2, 1, queries, keys, usual_head()}, bfloat16);
    check_attention(call.with_lengths({keys, 1, 0, 257, keys + 9, -4}).causal().with_lse());
  }
  check_attention(
      Attention({2, 2, 1, 1, 200, usual_head()}, bfloat16).with_lengths({150, 7}, uint8));
}

TEST(attention_cache_pages_of_any_size) {
  const Index keys = cpu_or_gpu(300, 2500);
  for (const Index queries : {1, 40}) {
    for (const Index page_size : {1, 7, 16, 48, 512}) {
      Attention call({2, 2, 1, queries, keys, usual_head()}, bfloat16);
      check_attention(call.with_lengths({keys, 45}).paged(page_size).causal());
    }
  }
  Attention call({2, 4, 2, 1, keys, usual_head()}, bfloat16);
  check_attention(call.with_lengths({99, keys}, int64).paged(16, int64).heads_inside().causal());
}

// The CPU prefetches long rows in many pages in another order.
TEST(attention_cache_pages_of_long_rows) {
  if (on_gpu()) throw Skip("its cases aim at branches of the CPU back end");
  for (const DType dtype : {bfloat16, float32}) {
    Attention call({3, 4, 1, 1, 700, 136}, dtype);
    check_attention(call.with_lengths({700, 131, 261}).paged(16).causal());
  }
}

TEST(attention_cache_heads_that_lie_side_by_side_share_a_task) {
  if (on_gpu()) throw Skip("its cases aim at branches of the CPU back end");
  Attention call({3, 8, 4, 2, 4512, 8}, bfloat16);
  call.with_lengths({70, 0, 4400}).causal().with_sinks().with_lse();
  check_attention(Attention(call).heads_inside().coded(0.5F, 2.0F, true));
  call.paged(16).page_table.value().values[1] = -1;
  check_attention(call);
  Index seen = 0;  // Each head hides other keys.
  check_attention(call.with_mask({boolean, {8, 1, 4512}}, [&](Index, Index key) {
    const Index head = seen++ / 4512;
    return key > head * 500 && key < 4400 - head * 37 ? 1.0 : 0.0;
  }));
  check_attention(call.heads_inside());
}

TEST(attention_cache_pages_that_hold_all_heads_of_each_key) {
  if (on_gpu()) throw Skip("its cases aim at branches of the CPU back end");
  for (const Index page_size : {8, 12}) {
    Attention call({2, 12, 6, 1, 2304, 40}, page_size == 8 ? bfloat16 : float32);
    call.with_lengths({2301, 2290}).paged(page_size).heads_inside().causal().window(2201, 0);
    call.page_table.value().values[20] = call.page_table.value().values[2300 / page_size] = -1;
    check_attention(call);
  }
}

TEST(attention_cache_page_of_minus_one_is_hidden) {
  for (const Index queries : {1, 40}) {
    Attention call({2, 2, 1, queries, 320, usual_head()}, bfloat16);
    call.with_lengths({310, 16}).paged(16).causal().with_lse();
    for (const Index entry : {0, 5, 6, 19, 20}) call.page_table.value().values[entry] = -1;
    check_attention(call);
  }
}

TEST(attention_cache_page_out_of_range) {
  for (const Index page : {-2, 11}) {
    Attention call({3, 2, 1, 1, 48, usual_head()}, bfloat16);
    call.with_lengths({48, 33, 48}).paged(16).causal().with_lse();
    call.page_table.value().values[5] = page;
    if (on_gpu()) {
      check_attention(call);
      continue;
    }
    Random random(1);
    const PreparedAttention prepared(random, call);
    const std::string message = thrown_message<IndexError>([&] { prepared.visit(run_attention); });
    CHECK(
        contains(message, "page_table[1, 2] is " + std::to_string(page) + ", but k has 11 pages"));
    CHECK(std::ranges::all_of(prepared.out().values(), [](double x) { return std::isnan(x); }));
  }
}

TEST(attention_edge_query_that_sees_no_key) {
  const Index depth = usual_head();
  const std::vector<double> results = attention_results(
      Attention({1, 1, 1, 4, 4, depth}, bfloat16)
          .with_mask({boolean, {4, 4}}, [](Index query, Index) { return query == 1 ? 0.0 : 1.0; }));
  CHECK(are_all(std::span(results).subspan(depth, depth), 0));
}

TEST(attention_edge_mask_of_the_lowest_value) {
  for (const auto& [dtype, lowest] :
       {std::pair{float32, -0x1.fffffep127}, {bfloat16, -0x1.fep127}, {float16, -65504.0}}) {
    const auto bias = [value = lowest](Index query, Index key) {
      return query == 1 || (query == 0 && key < 290) ? value : 0.0;
    };
    // The longer keys are split into unequal parts.
    for (const Index keys : {300, 2400}) {
      check_attention(Attention({1, 4, 1, 3, keys, usual_head()}, dtype)
                          .with_mask({dtype, {3, keys}}, bias)
                          .with_lse());
    }
  }
}

TEST(attention_edge_only_the_last_key_is_open) {
  const Index depth = usual_head();
  for (const Index queries : {1, 130}) {
    Attention call({1, 1, 1, queries, 512, depth}, bfloat16);
    call.with_mask({boolean, {512}}, [](Index, Index key) { return key == 511 ? 1.0 : 0.0; });
    call.with_values([=](AttentionValues& x) { std::fill(x.v.end() - depth, x.v.end(), 3); });
    CHECK(are_all(attention_results(call), 3));
  }
}

TEST(attention_edge_nan_in_unused_slots) {
  for (const Index queries : {1, 40}) {
    Attention call({1, 1, 1, queries, 128, usual_head()}, bfloat16);
    call.with_lengths({48}).with_values(
        [](AttentionValues& x) { std::fill_n(x.v.begin(), 48 * usual_head(), 1); });
    CHECK(are_all(attention_results(call), 1));
  }
}

TEST(attention_edge_sum_past_the_largest_half) {
  Attention call({1, 1, 1, cpu_or_gpu(13, 130), 4096, cpu_or_gpu(4, 64)}, float16);
  call.with_values([](AttentionValues& x) {
    std::ranges::fill(x.q, 0);
    std::ranges::fill(x.v, 60000);
  });
  CHECK(are_all(attention_results(call), 60000));
}

TEST(attention_edge_batch_offset_while_decoding) {
  Attention call({2, 16, 2, 1, 8192, cpu_or_gpu(2, 64)}, bfloat16);
  call.with_values([](AttentionValues& x) {
    std::ranges::fill(x.v, 2);
    std::fill_n(x.v.begin(), x.v.size() / 2, 1);
  });
  const std::vector<double> results = attention_results(call);
  CHECK(are_all(std::span(results).first(results.size() / 2), 1));
  CHECK(are_all(std::span(results).last(results.size() / 2), 2));
}

TEST(attention_edge_outliers_and_a_nan_query) {
  for (const Index queries : {2, 40}) {
    Attention call({1, 2, 1, queries, 600, usual_head()}, bfloat16);
    check_attention(call.with_values([](AttentionValues& x) {
      for (std::size_t i = 5; i < x.k.size(); i += 997) x.k[i] *= 300;
      x.q[0] = NAN;
    }));
  }
}

void check_merge(Random& random, const Dims& shape, DType dtype, int count) {
  const Dims rows{shape[0], shape[1], shape[2]};
  std::vector<std::optional<Array>> arrays(2 * count);
  std::vector<AttentionPart> parts;
  std::vector<std::vector<double>> outputs, lses;
  for (int i = 0; i < count; ++i) {
    std::vector<double> logs(element_count(rows));
    std::vector<double> values(element_count(shape));
    for (Index row = 0; row < std::ssize(logs); ++row) {
      const bool is_empty = row == 0 || random.one_in(4);
      logs[row] = is_empty ? hiding_bias : 100 * (row % 3 - 1) + 3 * random.real();
      std::generate_n(&values[row * shape[3]], shape[3],
                      [&] { return is_empty ? NAN : random.real(); });
    }
    const Array& output = arrays[2 * i].emplace(random_layout(random, dtype, shape, false), values);
    const Array& lse = arrays[2 * i + 1].emplace(random_layout(random, float32, rows, false), logs);
    parts.push_back({output, lse});
    outputs.push_back(output.values());
    lses.push_back(lse.values());
  }

  Bounded expected_out, expected_lse;
  for (Index row = 0; row < element_count(rows); ++row) {
    double total = 0;
    for (const auto& logs : lses) total += std::exp(logs[row]);
    expected_lse.add(std::log(total), 0x1p-15);
    for (Index at = row * shape[3]; at < (row + 1) * shape[3]; ++at) {
      double sum = 0;
      for (int i = 0; i < count; ++i) {
        if (lses[i][row] != hiding_bias) sum += std::exp(lses[i][row]) / total * outputs[i][at];
      }
      expected_out.add(sum, total > 0 ? 0x1p-15 : 0);
    }
  }
  const Array out(random_layout(random, dtype, shape, false));
  const Array lse(random_layout(random, float32, rows, false));
  const bool wants_lse = count != 3;
  merge_attention(parts, out, {.lse = wants_lse ? std::optional<View>(lse) : std::nullopt});
  expected_out.compare(out, " in out, of " + std::to_string(count) + " parts");
  if (wants_lse) expected_lse.compare(lse, " in lse, of " + std::to_string(count) + " parts");
}

TEST(attention_merge_ignores_empty_parts) {
  Random random(5);
  check_merge(random, {2, 3, 5, 64}, bfloat16, 1);
  check_merge(random, {2, 3, 70, 80}, bfloat16, 2);
  check_merge(random, {1, 2, 9, 33}, float16, 3);
  check_merge(random, {3, 1, 2, 7}, float32, 40);
  check_merge(random, {2, 0, 3, 8}, float32, 2);
}

}  // namespace
}  // namespace wootz::test
