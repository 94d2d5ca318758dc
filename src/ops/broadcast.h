#pragma once

#include <optional>

#include "wootz/view.h"

namespace wootz::detail {

/// The view's strides, spelled out, with 0 on axes of one element (where any stride is allowed).
Dims strides_of(const ConstView& view);

/// NumPy's rule. Empty when the shapes do not fit together.
std::optional<Dims> broadcast_shapes(const Dims& x, const Dims& y);

/// The strides that stretch an array to `rank` axes, given strides as `strides_of` returns them.
Dims broadcast_strides(const Dims& strides, int rank);

/// Drops the axes of one element, and joins neighbours that continue each other in every array.
/// Elements keep their row-major positions. Null strides are skipped.
void join_axes(Dims& shape, std::initializer_list<Dims*> arrays);

/// The stride that leads through all elements in row-major order, if one does. 0 for one element.
std::optional<std::int64_t> even_stride(Dims shape, Dims strides);

}  // namespace wootz::detail
