#include "ops/broadcast.h"

namespace wootz::detail {

Dims strides_of(const ConstView& view) {
  Dims strides = view.strides.empty() ? row_major_strides(view.shape) : view.strides;
  const bool is_empty = element_count(view.shape) == 0;
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (is_empty || view.shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

std::optional<Dims> broadcast_shapes(const Dims& x, const Dims& y) {
  if (x.size() < y.size()) return broadcast_shapes(y, x);
  Dims shape = x;
  for (int axis = 0; axis < y.size(); ++axis) {
    std::int64_t& extent = shape[x.size() - y.size() + axis];
    if (extent == 1) extent = y[axis];
    if (y[axis] != 1 && y[axis] != extent) return std::nullopt;
  }
  return shape;
}

Dims broadcast_strides(const Dims& strides, int rank) {
  Dims stretched;
  for (int axis = strides.size() - rank; axis < strides.size(); ++axis) {
    stretched.push_back(axis < 0 ? 0 : strides[axis]);
  }
  return stretched;
}

}  // namespace wootz::detail
