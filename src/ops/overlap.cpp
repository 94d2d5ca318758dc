#include "ops/overlap.h"

#include <cstdlib>
#include <numeric>
#include <vector>

#include "ops/broadcast.h"

namespace wootz::detail {
namespace {

/// A sum of terms `step * count`, each count free within its own range.
class BoundedSum {
 public:
  void add(std::int64_t step, std::int64_t lowest, std::int64_t highest) {
    if (step < 0) return add(-step, -highest, -lowest);
    least_ += step * lowest;
    if (step > 0 && highest > lowest) terms_.push_back({step, highest - lowest});
  }

  bool can_equal(std::int64_t target) {
    merge_terms();
    return search(static_cast<int>(terms_.size()) - 1, target - least_);
  }

 private:
  struct Term {
    std::int64_t step;
    std::int64_t highest;
    std::int64_t reach = 0;    // The most that this term and the smaller ones add up to.
    std::int64_t divisor = 0;  // What all their steps are multiples of.
  };

  // A term whose step the previous one can reach without a gap only extends that one's range.
  void merge_terms() {
    std::sort(terms_.begin(), terms_.end(),
              [](const Term& x, const Term& y) { return x.step < y.step; });
    std::vector<Term> merged;
    std::int64_t reach = 0;
    std::int64_t divisor = 0;
    for (const Term& term : terms_) {
      if (!merged.empty() && term.step % merged.back().step == 0 &&
          term.step / merged.back().step <= merged.back().highest + 1) {
        merged.back().highest += term.step / merged.back().step * term.highest;
      } else {
        merged.push_back(term);
      }
      merged.back().reach = reach += term.step * term.highest;
      merged.back().divisor = divisor = std::gcd(divisor, term.step);
    }
    terms_ = std::move(merged);
  }

  bool search(int index, std::int64_t target) {
    if (index < 0) return target == 0;
    if (--budget_ < 0) return true;
    const Term& term = terms_[index];
    if (target < 0 || target > term.reach || target % term.divisor != 0) return false;
    const std::int64_t smaller_reach = term.reach - term.step * term.highest;
    for (std::int64_t count = std::min(term.highest, target / term.step);
         count >= 0 && target - count * term.step <= smaller_reach; --count) {
      if (search(index - 1, target - count * term.step)) return true;
    }
    return false;
  }

  std::vector<Term> terms_;
  std::int64_t least_ = 0;
  int budget_ = 1 << 22;
};

/// The addresses of a view's first byte and of the one after its last.
struct ByteRange {
  std::intptr_t begin;
  std::intptr_t end;
};

ByteRange byte_range(const ConstView& view, const Dims& strides) {
  const auto origin = reinterpret_cast<std::intptr_t>(view.data);
  ByteRange range{origin, origin + size_of(view.dtype)};
  for (int axis = 0; axis < strides.size(); ++axis) {
    const std::int64_t span = strides[axis] * (view.shape[axis] - 1) * size_of(view.dtype);
    (span < 0 ? range.begin : range.end) += span;
  }
  return range;
}

// The usual case: each axis steps over everything that the axes with smaller strides cover.
bool axes_nest(const Dims& shape, const Dims& strides) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::int64_t covered = 0;
    for (int other = 0; other < shape.size(); ++other) {
      if (other != axis && std::abs(strides[other]) <= std::abs(strides[axis])) {
        covered += std::abs(strides[other]) * (shape[other] - 1);
      }
    }
    if (shape[axis] > 1 && covered >= std::abs(strides[axis])) return false;
  }
  return true;
}

}  // namespace

bool overlaps_itself(const ConstView& view) {
  const Dims strides = strides_of(view);
  if (element_count(view.shape) == 0 || axes_nest(view.shape, strides)) return false;
  // Two indices collide when their difference, taken as positive on its first axis, moves nowhere.
  for (int first = 0; first < strides.size(); ++first) {
    if (view.shape[first] == 1) continue;
    BoundedSum distance;
    distance.add(strides[first], 1, view.shape[first] - 1);
    for (int axis = first + 1; axis < strides.size(); ++axis) {
      distance.add(strides[axis], 1 - view.shape[axis], view.shape[axis] - 1);
    }
    if (distance.can_equal(0)) return true;
  }
  return false;
}

bool share_memory(const ConstView& x, const ConstView& y) {
  if (element_count(x.shape) == 0 || element_count(y.shape) == 0) return false;
  const Dims x_strides = strides_of(x);
  const Dims y_strides = strides_of(y);
  const ByteRange x_range = byte_range(x, x_strides);
  const ByteRange y_range = byte_range(y, y_strides);
  if (x_range.end <= y_range.begin || y_range.end <= x_range.begin) return false;

  BoundedSum distance;
  const auto add_bytes = [&](const ConstView& view, const Dims& strides, int sign) {
    distance.add(sign, 0, size_of(view.dtype) - 1);
    for (int axis = 0; axis < strides.size(); ++axis) {
      distance.add(sign * strides[axis] * size_of(view.dtype), 0, view.shape[axis] - 1);
    }
  };
  add_bytes(x, x_strides, 1);
  add_bytes(y, y_strides, -1);
  return distance.can_equal(reinterpret_cast<std::intptr_t>(y.data) -
                            reinterpret_cast<std::intptr_t>(x.data));
}

}  // namespace wootz::detail
