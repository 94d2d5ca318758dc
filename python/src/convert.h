#pragma once

// Conversions between Python values and the parts of a view. Errors continue a sentence that
// starts with the argument's name.

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "bindings.h"
#include "wootz/view.h"

namespace wootz::python {

inline constexpr auto all_dtypes = [] {
  std::array<DType, std::size(detail::formats)> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
  return all;
}();

std::optional<DType> dtype_named(std::string_view name);
[[noreturn]] void refuse_dtype(const std::string& name);

/// Python's `ascii(value)`, which unlike a `repr` is always valid text.
std::string shown(nb::handle value);

void check_rank(std::size_t rank);
Dims to_dims(nb::handle tuple);
nb::tuple to_tuple(const Dims& dims);

/// Python knows a device as a GPU's index, or None for the CPU.
Device to_device(nb::handle gpu);
nb::object to_gpu_index(Device device);

/// From a `wootz._arrays.library.Description`.
View described_view(nb::handle description);

}  // namespace wootz::python
