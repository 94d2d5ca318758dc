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

void join_axes(Dims& shape, std::initializer_list<Dims*> arrays) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const int inner = axis + 1;
    const auto continues = [&](const Dims* strides) {
      return strides == nullptr || (*strides)[axis] == (*strides)[inner] * shape[inner];
    };
    if (shape[axis] != 1) {
      if (inner == shape.size() || !std::ranges::all_of(arrays, continues)) continue;
      shape[inner] *= shape[axis];
    }
    shape.erase(axis);
    for (Dims* strides : arrays) {
      if (strides != nullptr) strides->erase(axis);
    }
  }
}

std::optional<std::int64_t> even_stride(Dims shape, Dims strides) {
  join_axes(shape, {&strides});
  if (shape.size() > 1) return std::nullopt;
  return shape.empty() ? 0 : strides[0];
}

}  // namespace wootz::detail
