// Every plan of attention, chosen or not.

#include <cmath>

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using enum DType;
using Attention = AttentionCase;

void check_attention(const Attention& call) { check_plans<PreparedAttention>(call); }

/// The same call, with its queries packed. Its heads must lie inside, and it has no `lse`.
void check_packed_plans(const Attention& call) {
  std::vector<Index> firsts;
  for (Index i = 0; i <= call.size.batch; ++i) firsts.push_back(i * call.size.queries);
  Array offsets({int32, {call.size.batch + 1}});
  offsets.set_integers(firsts);
  const auto packed = [&](auto view) {
    view.shape = {firsts.back(), view.shape[1], view.shape[3]};
    view.strides = {view.strides[2], view.strides[1], 1};
    return view;
  };
  Random random(1);
  PreparedAttention prepared(random, call);
  prepared.visit([&](const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                     const AttentionOptions& options) {
    const AttentionOffsets given{offsets};
    for (const auto& named : every_plan(packed(q), k, v, given, packed(out), options)) {
      prepared.check([&](auto&&...) { named.second(packed(q), k, v, given, packed(out), options); },
                     named.first);
    }
  });
}

TEST(attention_more_tiles_than_multiprocessors) {
  check_attention({{90, 4, 2, 197, 197, 64}, bfloat16});
  check_attention(Attention({40, 4, 2, 300, 230, 64}, bfloat16).causal());
}

TEST(attention_few_tiles_with_long_keys) {
  Attention call({1, 2, 1, 200, 1500, 128}, float16);
  check_attention(call.window(700, 30).with_sinks().with_lse().heads_inside());
}

TEST(attention_decoding_in_clusters) {
  Attention call({3, 6, 2, 5, 2048, 128}, bfloat16);
  call.with_lengths({2048, 0, 300}).paged(16).causal().with_sinks().with_lse();
  call.page_table.value().values[2 * 128 + 17] = 9999;
  check_attention(call);
  const auto late = [](Index, Index key) { return key > 700 ? 1.0 : 0.0; };
  check_attention(
      Attention({1, 2, 1, 1, 1100, 64, 56}, float16).with_mask({boolean, {1100}}, late));
}

TEST(attention_uneven_lengths) {
  Attention call({5, 2, 1, 70, 900, 72}, bfloat16);
  check_attention(call.with_lengths({900, 0, 3, 177, 640}).causal().with_lse());
}

TEST(attention_wide_heads) {
  check_attention(Attention({1, 2, 1, 150, 400, 256}, bfloat16).causal());
  check_attention({{1, 2, 1, 150, 400, 192, 128}, bfloat16});
  check_attention({{1, 16, 1, 2, 400, 576, 512}, bfloat16});
}

TEST(attention_masks_that_hide_whole_tiles) {
  const auto documents = [](Index query, Index key) {
    return query / 270 == key / 270 && query / 270 != 1 && key <= query ? 1.0 : 0.0;
  };
  for (const Index batch : {1, 20}) {
    check_attention(Attention({batch, 2, 1, 800, 800, 64}, bfloat16)
                        .with_mask({boolean, {800, 800}}, documents));
  }
}

TEST(attention_boolean_masks_of_every_alignment_and_broadcast) {
  Random random(3);
  const auto noise = [&](Index, Index) { return random.one_in(3) ? 0.0 : 1.0; };
  for (const Index keys : {336, 331}) {
    const Attention call({2, 6, 2, 75, keys, 128}, bfloat16);
    for (const Dims& shape : {Dims{2, 6, 75, keys}, Dims{2, 1, 1, keys}, Dims{6, 75, 1}})
      check_attention(Attention(call).with_mask({boolean, shape}, noise));
  }
}

TEST(attention_bias_and_softcap) {
  Random random(2);
  const auto bias = [&](Index, Index key) { return key / 128 == 1 ? -INFINITY : random.real(); };
  check_attention(Attention({2, 2, 1, 140, 501, 128}, bfloat16)
                      .with_mask({float32, {2, 140, 501}}, bias)
                      .softcap(3));
  check_attention(
      Attention({2, 2, 1, 140, 502, 128}, bfloat16).with_mask({bfloat16, {140, 502}}, bias));
}

TEST(attention_pages_with_tails_gaps_and_a_bad_entry) {
  for (const Index page_size : {1, 8, 48, 256}) {
    Attention call({4, 4, 2, 150, 768, 128}, bfloat16);
    call.with_lengths({768, 5, 333, 600}).paged(page_size).window(300, 2).heads_inside();
    std::vector<Index>& entries = call.page_table.value().values;
    entries[500 / page_size] = -1;
    entries[entries.size() / 4 * 3] = 9999;
    check_attention(call);
  }
}

TEST(attention_packed_queries_on_pages) {
  Attention call({3, 4, 2, 40, 2400, 128}, bfloat16);
  check_packed_plans(call.with_lengths({2400, 5, 900}).paged(16).causal().heads_inside());
}

TEST(attention_packed_decoding_with_a_long_sequence_and_a_bad_entry) {
  Attention call({5, 6, 2, 1, 6000, 64}, float16);
  call.with_lengths({70, 6000, 0, 1500, 1900}).paged(3).window(4000, 0).with_sinks().heads_inside();
  std::vector<Index>& entries = call.page_table.value().values;
  entries[2000 + 1000] = -1;
  entries[4 * 2000 + 600] = -7;
  check_packed_plans(call);
}

TEST(attention_lengths_with_a_mask) {
  Attention call({3, 4, 2, 150, 500, 128}, bfloat16);
  const auto stripes = [](Index query, Index key) { return (query + key) / 200 % 2 * 1.0; };
  check_attention(call.with_lengths({500, 77, 333}).with_mask({boolean, {150, 500}}, stripes));
}

TEST(attention_latent) {
  Attention call({70, 80, 1, 2, 320, 576, 512}, bfloat16);
  std::vector<Index> lengths(70);
  for (Index i = 0; i < 70; ++i) lengths[i] = i * i % 321;
  check_attention(call.with_lengths(lengths).paged(64).causal().latent().with_lse());
  check_attention(Attention({2, 16, 1, 1, 1100, 576, 512}, float16).latent().with_sinks());
  check_attention(Attention({2, 6, 2, 30, 200, 320, 256}, bfloat16).latent());
  check_attention(Attention({3, 40, 1, 1, 300, 576, 512}, bfloat16)
                      .with_lengths({300, 0, 71})
                      .paged(5)
                      .latent()
                      .coded(0.5F, 2));
}

TEST(attention_8_bit_caches) {
  Attention call({40, 8, 4, 35, 400, 128}, bfloat16);
  std::vector<Index> lengths(40);
  for (Index i = 0; i < 40; ++i) lengths[i] = i * i * 7 % 401;
  check_attention(call.with_lengths(lengths).paged(16).causal().coded(0.5F, 3, true));
  check_attention(Attention({1, 4, 1, 1, 1500, 192, 48}, float16).coded(0.7F, 0.1F));
}

TEST(attention_float32) {
  Attention call({3, 8, 2, 20, 640, 128}, float32);
  check_attention(call.with_lengths({640, 17, 333}).paged(16).causal());
  check_attention(Attention({1, 2, 2, 70, 300, 40}, float32).misaligned());
  check_attention(Attention({1, 2, 1, 70, 200, 256}, float32).causal());
}

}  // namespace
}  // namespace wootz::test
