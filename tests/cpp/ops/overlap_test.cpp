#include "ops/overlap.h"

#include <set>

#include "check.h"
#include "ops/indexing.h"

namespace wootz::test {
namespace {

std::array<float, 1024> memory;

ConstView random_view(Random& random) {
  ConstView view{&memory[512], random.pick({DType::float32, DType::float16})};
  view.data = static_cast<const char*>(view.data) + random.between(-20, 20) * size_of(view.dtype);
  for (Index rank = random.between(0, 4); rank > 0; --rank) {
    view.shape.push_back(random.one_in(30) ? 0 : random.between(1, 4));
    view.strides.push_back(random.between(-24, 24));
  }
  return view;
}

std::multiset<const char*> bytes_of(const ConstView& view) {
  std::multiset<const char*> bytes;
  for (const Index offset : all_offsets(view.shape, view.strides)) {
    for (Index byte = 0; byte < size_of(view.dtype); ++byte) {
      bytes.insert(static_cast<const char*>(view.data) + offset * size_of(view.dtype) + byte);
    }
  }
  return bytes;
}

TEST(overlap_agrees_with_brute_force) {
  Random random(0);
  constexpr int cases = 10'000;
  int repeating = 0;
  int sharing = 0;
  for (int i = 0; i < cases; ++i) {
    const ConstView x = random_view(random);
    const ConstView y = random_view(random);
    const auto x_bytes = bytes_of(x);
    const auto y_bytes = bytes_of(y);
    const bool repeats = std::adjacent_find(x_bytes.begin(), x_bytes.end()) != x_bytes.end();
    const bool shares = std::any_of(x_bytes.begin(), x_bytes.end(),
                                    [&](const char* byte) { return y_bytes.contains(byte); });
    CHECK(detail::overlaps_itself(x) == repeats);
    CHECK(detail::share_memory(x, y) == shares);
    repeating += repeats;
    sharing += shares;
  }
  CHECK(repeating > cases / 20 && sharing > cases / 20);
}

TEST(large_interleaved_slices_are_told_apart) {
  constexpr Index rows = 50'000'000;
  const auto columns_from = [](Index first, Index count, Index step) {
    return ConstView{&memory[first], DType::float32, {rows, count}, {1000, step}};
  };
  CHECK(!detail::share_memory(columns_from(0, 500, 1), columns_from(500, 500, 1)));
  CHECK(detail::share_memory(columns_from(0, 501, 1), columns_from(500, 500, 1)));
  CHECK(!detail::share_memory(columns_from(0, 500, 2), columns_from(1, 500, 2)));
}

}  // namespace
}  // namespace wootz::test
