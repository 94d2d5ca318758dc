#pragma once

#include <cstdint>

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

}  // namespace wootz::detail::cpu
