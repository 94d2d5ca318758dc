// Which keys a query sees, and which queries see a key, beside a mask made element by element.

#include <functional>

#include "check.h"
#include "ops/attention.h"
#include "ops/indexing.h"

namespace wootz::test {
namespace {

using kernels::Interval;

/// Of `count` items, `found` must hold just those that go with any, or all, of `others`.
void check_interval(Interval found, int count, Interval others, bool all,
                    const std::function<bool(int, int)>& go_together) {
  CHECK(found.begin >= 0 && found.end <= count);
  for (int item = 0; item < count; ++item) {
    int partners = 0;
    for (int other = others.begin; other < others.end; ++other)
      partners += int{go_together(item, other)};
    const bool belongs = all ? partners == others.end - others.begin : partners > 0;
    CHECK(belongs == (item >= found.begin && item < found.end));
  }
}

Interval random_interval(Random& random, int count) {
  const auto begin = static_cast<int>(random.between(0, count - 1));
  return {begin, static_cast<int>(random.between(begin + 1, count))};
}

TEST(visibility_agrees_with_a_brute_force_mask) {
  Random random(1);
  const auto side = [&]() -> std::optional<Index> {
    if (random.one_in(4)) return std::nullopt;
    return random.one_in(8) ? random.pick({-1, 1}) * (Index{1} << random.between(29, 62))
                            : random.between(-6, 20);
  };
  for (int round = 0; round < 20'000; ++round) {
    const auto queries = static_cast<int>(random.between(1, 24));
    const auto length = static_cast<int>(random.between(0, 24));
    const AttentionOptions options{.causal = random.one_in(3), .window = {side(), side()}};
    const auto array = [](Index number, Index rows) {
      return View{reinterpret_cast<void*>(number << 40), DType::float32, {1, 1, rows, 8}};
    };
    const auto problem = detail::attention_problem(array(1, queries), array(2, 24), array(3, 24),
                                                   array(4, queries), options);
    if (!problem) fail("the problem is empty");
    const kernels::Visibility visibility =
        problem->visibility({.queries = queries, .keys = length});

    const auto sees = [&](int query, int key) {
      const Index ahead = key - (query + length - queries);
      const auto& [left, right] = options.window;
      return !(options.causal && ahead > 0) && (!left || -ahead <= *left) &&
             (!right || ahead <= *right);
    };
    const auto is_seen = [&](int key, int query) { return sees(query, key); };
    const Interval rows = random_interval(random, queries);
    check_interval(visibility.keys_of_any(rows), length, rows, false, is_seen);
    check_interval(visibility.keys_of_all(rows), length, rows, true, is_seen);
    if (length == 0) continue;
    const Interval columns = random_interval(random, length);
    check_interval(visibility.queries_of_any(columns), queries, columns, false, sees);
    check_interval(visibility.queries_of_all(columns), queries, columns, true, sees);
    CHECK(visibility.hides_any() == !(sees(0, length - 1) && sees(queries - 1, 0)));

    const auto size = static_cast<int>(random.between(1, 9));
    check_interval(columns.blocks(size), ceil_div(length, size), columns, false,
                   [&](int block, int key) { return key / size == block; });
  }
}

// Constant evaluation refuses an overflow.
TEST(visibility_holds_at_the_largest_lengths_and_sides) {
  constexpr int most = kernels::open_side - 1;
  static_assert([] {
    bool holds = true;
    for (const int queries : {1, most}) {
      for (const int keys : {1, most}) {
        const kernels::Visibility open{queries, keys};
        const kernels::Visibility shut{queries, keys, -kernels::open_side, -kernels::open_side};
        holds = holds && open.keys_of_all({0, queries}).end == keys &&
                open.keys_of_any({0, queries}).begin == 0 &&
                open.queries_of_all({0, keys}).end == queries &&
                open.queries_of_any({0, keys}).begin == 0 &&
                shut.keys_of_any({0, queries}).empty() && shut.queries_of_any({0, keys}).empty();
      }
    }
    return holds;
  }());
}

}  // namespace
}  // namespace wootz::test
