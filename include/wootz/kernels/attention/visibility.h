#pragma once

#include "wootz/ptx/types.h"

namespace wootz::kernels {

/// Half open. An empty one may be reversed.
struct Interval {
  int begin = 0;
  int end = 0;

  WOOTZ_HOST_DEVICE constexpr bool empty() const { return end <= begin; }

  WOOTZ_HOST_DEVICE constexpr Interval within(int count) const {
    return {begin > 0 ? begin : 0, end < count ? end : count};
  }

  /// The blocks of `size` that hold any of it. It must not be negative.
  WOOTZ_HOST_DEVICE constexpr Interval blocks(int size) const {
    return empty() ? Interval{} : Interval{begin / size, ceil_div(end, size)};
  }
};

/// Where a sequence's rows lie. Unless sequences are packed, each starts a batch entry of its own.
struct Sequence {
  int first_query = 0;
  int queries = 0;
  int first_key = 0;
  int keys = 0;
};

/// A window's side that hides nothing, since lengths are below it. Sums of it and a position fit.
inline constexpr int open_side = 1 << 30;

/// What a sequence's length and a window show, on every back end. Array masks and absent pages hide
/// more. The queries are the last positions, and the one at p sees the keys from p - left to
/// p + right. A window without keys must have a `left` of -open_side.
struct Visibility {
  int queries;
  int keys;
  int left = open_side;
  int right = open_side;

  WOOTZ_HOST_DEVICE constexpr int position(int query) const { return query + (keys - queries); }
  WOOTZ_HOST_DEVICE constexpr bool hides_any() const {
    return left < keys - 1 || right < queries - 1;
  }

  // The arguments must not be empty.
  WOOTZ_HOST_DEVICE constexpr Interval keys_of_any(Interval some) const {
    return Interval{position(some.begin) - left, position(some.end) + right}.within(keys);
  }
  WOOTZ_HOST_DEVICE constexpr Interval keys_of_all(Interval some) const {
    return keys_of_any({some.end - 1, some.begin + 1});
  }
  WOOTZ_HOST_DEVICE constexpr Interval queries_of_any(Interval some) const {
    const int first = position(0);
    return Interval{some.begin - first - right, some.end - first + left}.within(queries);
  }
  WOOTZ_HOST_DEVICE constexpr Interval queries_of_all(Interval some) const {
    return queries_of_any({some.end - 1, some.begin + 1});
  }
};

}  // namespace wootz::kernels
