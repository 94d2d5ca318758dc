#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include "wootz/dtype.h"

namespace wootz::detail::cpu {

/// Returns `body(zero)`, with a zero of the integer type that `dtype` names.
template <class Body>
auto with_integer_type(DType dtype, const Body& body) {
  if (dtype == DType::int8) return body(std::int8_t{});
  if (dtype == DType::int16) return body(std::int16_t{});
  if (dtype == DType::int32) return body(std::int32_t{});
  if (dtype == DType::uint8) return body(std::uint8_t{});
  if (dtype == DType::uint16) return body(std::uint16_t{});
  if (dtype == DType::uint32) return body(std::uint32_t{});
  if (dtype == DType::uint64) return body(std::uint64_t{});
  return body(std::int64_t{});
}

inline constexpr std::int64_t largest_index = std::numeric_limits<std::int64_t>::max();

/// Unsigned values past `largest_index` become that.
inline std::int64_t read_integer(const void* data, DType dtype, std::int64_t offset) {
  return with_integer_type(dtype, [&]<class T>(T) -> std::int64_t {
    const T value = static_cast<const T*>(data)[offset];
    return std::cmp_greater(value, largest_index) ? largest_index : value;
  });
}

/// What `read_integer` gave, for a message.
inline std::string describe_integer(std::int64_t value) {
  return std::to_string(value) + (value == largest_index ? " or more" : "");
}

}  // namespace wootz::detail::cpu
