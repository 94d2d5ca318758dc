#include "cpu/attention_keys.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/integers.h"
#include "ops/checks.h"

namespace wootz::detail::cpu {
namespace {

Index page_entry(const AttentionProblem& problem, Index batch, Index column) {
  const Heads& table = problem.page_table;
  return read_integer(table.data, table.dtype,
                      batch * table.batch_stride + column * table.column_stride);
}

/// `T` holds the bits of an element.
template <class T, T Hidden>
Range trim_equal(const void* row, Index stride, Range keys) {
  constexpr Index run = 32 / sizeof(T);
  std::array<T, run> hidden;
  hidden.fill(Hidden);
  const auto hides = [&](Index first, Index count) {
    const T* const elements = static_cast<const T*>(row) + first * stride;
    return std::memcmp(elements, hidden.data(), count * sizeof(T)) == 0;
  };
  while (stride == 1 && keys.size() >= run && hides(keys.begin, run)) keys.begin += run;
  while (!keys.empty() && hides(keys.begin, 1)) ++keys.begin;
  while (stride == 1 && keys.size() >= run && hides(keys.end - run, run)) keys.end -= run;
  while (!keys.empty() && hides(keys.end - 1, 1)) --keys.end;
  return keys;
}

void describe_rows(const Heads& array, CacheRows& cache) {
  cache.layout = {nullptr, array.dtype, array.row_stride, array.column_stride};
  cache.head_bytes = array.head_stride * size_of(array.dtype);
}

void list_rows(const Heads& array, const RowIndex& first, std::span<void*> rows) {
  char* const start = static_cast<char*>(address_of(array, first));
  const Index row_bytes = array.row_stride * size_of(array.dtype);
  for (Index i = 0; i < std::ssize(rows); ++i) rows[i] = start + i * row_bytes;
}

bool is_evenly_spaced(const CacheRows& cache, Index count, Index run) {
  const Index row_bytes = cache.layout.row_stride * cache.layout.element_bytes();
  for (Index first = 0; first < count; first += run) {
    for (Index i = first + 1; i < std::min(first + run, count); ++i) {
      const char* const row = static_cast<char*>(cache.rows[i]);
      if (row - static_cast<char*>(cache.rows[i - 1]) != row_bytes) return false;
    }
  }
  return true;
}

Index integer_at(const Heads& array, Index batch) {
  return read_integer(array.data, array.dtype, batch * array.batch_stride);
}

void check_offsets(const AttentionProblem& problem, const char* name, const Heads& offsets,
                   const char* array, Index rows) {
  using std::to_string;
  Index before = 0;
  for (Index i = 0; offsets.data != nullptr && i <= problem.batch; ++i) {
    const Index offset = integer_at(offsets, i);
    if (offset < before || offset > rows) {
      Checks("varlen_attention")
          .fail<IndexError>(std::string(name) + "[" + to_string(i) + "] is " +
                            describe_integer(offset) + ", but offsets may not fall, and " + array +
                            " has " + to_string(rows) + " rows; use " + to_string(before) + " to " +
                            to_string(rows));
    }
    before = offset;
  }
}

}  // namespace

Sequence sequence_of(const AttentionProblem& p, Index batch) {
  const auto rows = [&](const Heads& offsets, Index all) {
    if (offsets.data == nullptr) return Range{0, all};
    return Range{integer_at(offsets, batch), integer_at(offsets, batch + 1)};
  };
  const Range queries = rows(p.q_offsets, p.queries);
  Range keys = rows(p.kv_offsets, p.keys);
  if (p.lengths.data != nullptr)
    keys.end = std::clamp<Index>(integer_at(p.lengths, batch), 0, p.keys);
  return {static_cast<int>(queries.begin), static_cast<int>(queries.size()),
          static_cast<int>(keys.begin), static_cast<int>(keys.size())};
}

void clear_outside(const AttentionProblem& problem, const Heads& offsets, const Heads& array,
                   Index heads, Index rows, Index columns) {
  if (offsets.data == nullptr) return;
  for (Index head = 0; head < heads; ++head) {
    clear_rows(array, 0, head, {0, integer_at(offsets, 0)}, columns);
    clear_rows(array, 0, head, {integer_at(offsets, problem.batch), rows}, columns);
  }
}

Range window_of(const AttentionProblem& problem, const Sequence& sequence, Range queries) {
  const auto [begin, end] = problem.visibility(sequence).keys_of_any(
      {static_cast<int>(queries.begin), static_cast<int>(queries.end)});
  return {begin, end};
}

Range trim_hidden(const Heads& mask, const void* row, Range keys) {
  const Index stride = mask.column_stride;
  if (mask.dtype == DType::boolean) return trim_equal<std::uint8_t, 0>(row, stride, keys);
  if (mask.dtype == DType::float16) return trim_equal<std::uint16_t, 0xFC00>(row, stride, keys);
  if (mask.dtype == DType::bfloat16) return trim_equal<std::uint16_t, 0xFF80>(row, stride, keys);
  return trim_equal<std::uint32_t, 0xFF800000>(row, stride, keys);
}

void check_sequences(const AttentionProblem& problem) {
  using std::to_string;
  check_offsets(problem, "q_offsets", problem.q_offsets, "q", problem.queries);
  const bool shares_offsets = problem.kv_offsets == problem.q_offsets;
  check_offsets(problem, shares_offsets ? "q_offsets" : "kv_offsets", problem.kv_offsets, "k",
                problem.keys);
  if (problem.page_table.data == nullptr) return;
  for (Index batch = 0; batch < problem.batch; ++batch) {
    const Index used = ceil_div(sequence_of(problem, batch).keys, problem.page_size);
    for (Index column = 0; column < used; ++column) {
      const Index page = page_entry(problem, batch, column);
      if (page >= -1 && page < problem.pages) continue;
      const Index count = problem.pages;
      const std::string range = count > 0 ? "0 to " + to_string(count - 1) + ", or " : "";
      Checks(problem.is_packed() ? "varlen_attention" : "scaled_dot_product_attention")
          .fail<IndexError>("page_table[" + to_string(batch) + ", " + to_string(column) + "] is " +
                            describe_integer(page) + ", but k has " + to_string(count) +
                            (count == 1 ? " page" : " pages") + "; use " + range +
                            "-1 to hide a page's keys");
    }
  }
}

KeyWalk::KeyWalk(const AttentionProblem& problem, const RowIndex& origin, Range keys,
                 Index block_keys, Index grain)
    : problem_(problem), origin_(origin), keys_(keys), block_keys_(block_keys), grain_(grain) {
  pass_hidden_pages();
}

bool KeyWalk::is_hidden(Index key) const {
  return problem_.page_table.data != nullptr &&
         page_entry(problem_, origin_.batch, key / problem_.page_size) == -1;
}

void KeyWalk::pass_hidden_pages() {
  while (!keys_.empty() && is_hidden(keys_.begin))
    keys_.begin = round_up(keys_.begin + 1, problem_.page_size);
}

void KeyWalk::next(KeyBlock& block) {
  const AttentionProblem& p = problem_;
  describe_rows(p.k, block.k);
  describe_rows(p.v, block.v);
  block.keys = {keys_.begin, keys_.begin};
  // Blocks end at multiples of their size, so that those after the first start with a page.
  const Index unit = keys_.begin % grain_ == 0 ? block_keys_ : grain_;
  const Index limit = std::min(keys_.end, round_up(keys_.begin + 1, unit));
  while (keys_.begin < limit) {
    RowIndex first{origin_.batch, origin_.head, origin_.row + keys_.begin};
    Index count = limit - keys_.begin;
    if (p.page_table.data != nullptr) {
      first.batch = page_entry(p, origin_.batch, keys_.begin / p.page_size);
      if (first.batch == -1) break;
      first.row = keys_.begin % p.page_size;
      count = std::min(count, p.page_size - first.row);
    }
    list_rows(p.k, first, std::span(block.k.rows + block.keys.size(), count));
    list_rows(p.v, first, std::span(block.v.rows + block.keys.size(), count));
    block.keys.end = keys_.begin += count;
  }
  pass_hidden_pages();
}

void list_next_head(const KeyBlock& block, KeyBlock& next) {
  next.keys = block.keys;
  for (CacheRows KeyBlock::*const cache : {&KeyBlock::k, &KeyBlock::v}) {
    const CacheRows& from = block.*cache;
    CacheRows& to = next.*cache;
    to.layout = from.layout;
    to.head_bytes = from.head_bytes;
    std::transform(
        from.rows, from.rows + block.keys.size(), to.rows,
        [bytes = from.head_bytes](void* row) { return static_cast<char*>(row) + bytes; });
  }
}

void gather_unless_even(CacheRows& cache, Index count, Index depth, Index run, void* memory) {
  if (is_evenly_spaced(cache, count, run)) return;
  const Index bytes = cache.layout.element_bytes();
  const Index stride = cache.layout.column_stride;
  const Index piece = stride == 1 ? depth : 1;
  for (Index i = 0; i < count; ++i) {
    const char* const source = static_cast<char*>(cache.rows[i]);
    char* const target = static_cast<char*>(memory) + i * depth * bytes;
    for (Index column = 0; column < depth; column += piece) {
      std::memcpy(target + column * bytes, source + column * stride * bytes, piece * bytes);
    }
    cache.rows[i] = target;
  }
  cache.layout.row_stride = depth;
  cache.layout.column_stride = 1;
}

}  // namespace wootz::detail::cpu
