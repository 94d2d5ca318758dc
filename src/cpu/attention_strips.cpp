#include "cpu/attention_strips.h"

#include <bit>
#include <cmath>
#include <utility>

#include "cpu/attention_plan.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// The packed keys, their sums and a strip's scores stay in L2.
Index gradient_block_keys(const AttentionProblem& p, const Machine& machine) {
  const Index key_bytes = (3 * p.depth + 2 * p.value_depth + 3 * gradient_rows) * sizeof(float);
  const auto fitting = static_cast<std::uint64_t>(machine.l2_bytes * 3 / 4 / key_bytes);
  return std::clamp<Index>(std::bit_floor(fitting), 64, max_block_words);
}

int gradient_workers(const AttentionProblem& p, const Machine& machine) {
  const double multiplications = 2.5 *
                                 static_cast<double>(p.entries() * p.query_heads * p.queries) *
                                 (p.mean_sequence().keys + 8.0) * (p.depth + p.value_depth);
  return static_cast<int>(
      std::clamp<double>(multiplications / multiplications_per_thread, 1, machine.threads));
}

}  // namespace

GradientStrips::GradientStrips(const AttentionBackwardProblem& problem, const Machine& machine)
    : problem(problem),
      kernels(problem.d_out.dtype == problem.forward.q.dtype
                  ? *attention_kernels_for(problem.forward, machine, /*packs_keys=*/true)
                  : *machine.isa.kernels),
      block_keys(gradient_block_keys(problem.forward, machine)),
      workers(gradient_workers(problem.forward, machine)),
      terms_(p_.entries() * p_.query_heads * p_.queries),
      rows_(workers * gradient_rows) {
  if (terms_.empty()) return;
  parallel_for(p_.batch * p_.query_heads, workers, [&](Index unit, int /*worker*/) {
    const Index batch = unit / p_.query_heads;
    const Index head = unit % p_.query_heads;
    const Sequence sequence = sequence_of(p_, batch);
    const Index first = position_of({batch, head, sequence.first_query});
    for (Index query = 0; query < sequence.queries; ++query) {
      terms_[first + query] = terms_of(batch, sequence, head, query);
    }
  });
}

Index GradientStrips::position_of(const RowIndex& index) const {
  return (index.head * p_.entries() + (p_.is_packed() ? 0 : index.batch)) * p_.queries + index.row;
}

GradientStrips::Terms GradientStrips::terms_of(Index batch, const Sequence& sequence, Index head,
                                               Index query) const {
  const RowIndex index{batch, head, sequence.first_query + query};
  const auto read = [&](const Heads& array) {
    return array.data != nullptr ? read_float(address_of(array, index), array.dtype) : 0.0F;
  };
  const float product =
      kernels.attention->dot(row_of(p_.out, index), row_of(problem.d_out, index), p_.value_depth);
  Terms terms = Terms::of(read(p_.lse), product, read(problem.d_lse));
  if (p_.adds_mask() && terms.lost_its_count()) {
    const Range keys = window_of(p_, sequence, {query, query + 1});
    Index count = 0;
    for (Index key = keys.begin; key < keys.end; ++key) {
      count += read_float(row_of(p_.mask, index).at(0, key).data, p_.mask.dtype) == terms.lse;
    }
    terms.share = 1.0F / static_cast<float>(std::max<Index>(count, 1));
  }
  if (p_.sinks.data != nullptr) terms.d_sink = -std::exp(read(p_.sinks) - terms.lse) * terms.delta;
  return terms;
}

float GradientStrips::sink_gradient(Index head) const {
  double sum = 0;
  for (Index i = position_of({0, head, 0}); i < position_of({0, head + 1, 0}); ++i) {
    sum += terms_[i].d_sink;
  }
  return static_cast<float>(sum);
}

template <class Take>
KeyTile GradientStrips::lay_out(Take take) const {
  const Index a_stride = kernels.attention->a_stride;
  const Index stride = sums_stride(block_keys);
  return {.forward = {.depth = p_.depth,
                      .value_depth = p_.value_depth,
                      .options = p_.scores,
                      .score_unit = 1,
                      .dropout = p_.dropout,
                      .mask_dtype = p_.mask.dtype,
                      .mask_stride = p_.mask.column_stride,
                      .rows = nullptr,
                      .q = take(strip_rows * a_stride),
                      .q_round_stride = 0,
                      .k = take(packed_words(kernels, p_.depth, block_keys)),
                      .v = take(packed_words(kernels, p_.value_depth, block_keys)),
                      .block_keys = block_keys,
                      .scores = {take(gradient_rows * a_stride), a_stride},
                      .accumulators = {}},
          .upright_k = take(packed_words(kernels, block_keys, p_.depth)),
          .packed_scores = take(packed_words(kernels, gradient_rows, block_keys)),
          .d_scores = {take(gradient_rows * a_stride), a_stride},
          .d_k = {take(rows_with_room(p_.depth) * stride), stride},
          .d_v = {take(rows_with_room(p_.value_depth) * stride), stride}};
}

Index GradientStrips::tile_words() const {
  Index total = 0;
  lay_out([&](Index words) -> float* {
    total += words;
    return nullptr;
  });
  return total;
}

KeyTile GradientStrips::tile_in(float* memory, int worker) {
  KeyTile tile = lay_out([&](Index words) { return std::exchange(memory, memory + words); });
  tile.forward.rows = &rows_[worker * gradient_rows];
  return tile;
}

void GradientStrips::pack_keys(const KeyTile& tile, const QueryStrip& strip, Range block) const {
  const RowIndex first{strip.batch, strip.head / p_.group(),
                       strip.sequence.first_key + block.begin};
  kernels.attention->pack_key_tile(tile, row_of(p_.k, first), row_of(p_.v, first), block.size());
}

std::optional<GradientStep> GradientStrips::meet(const KeyTile& tile, const QueryStrip& strip,
                                                 Range block) const {
  if (window_of(p_, strip.sequence, strip.queries).within(block).empty()) return std::nullopt;
  Range seen;
  for (Index query = strip.queries.begin; query < strip.queries.end; ++query) {
    const void* const mask = address_of(p_.mask, {strip.batch, strip.head, query});
    Range keys = window_of(p_, strip.sequence, {query, query + 1}).within(block);
    if (mask != nullptr) keys = trim_hidden(p_.mask, mask, keys);
    tile.forward.rows[query - strip.queries.begin] = {
        keys, mask, first_counter(p_, strip.batch, strip.head, query)};
    seen = seen.hull(keys);
  }
  if (seen.empty()) return std::nullopt;
  return GradientStep{.rows = strip.queries.size(),
                      .keys = seen,
                      .block_begin = block.begin,
                      .q = row_of(p_.q, strip.first()),
                      .d_out = row_of(problem.d_out, strip.first()),
                      .terms = &terms_[position_of(strip.first())]};
}

}  // namespace wootz::detail::cpu
