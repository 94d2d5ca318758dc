#pragma once

#include <cstdint>
#include <iterator>

#include "wootz/formats.h"

namespace wootz {
namespace detail {

/// For a number that is no DType, which checks then refuse.
inline constexpr Format unknown_format{"an unknown type", "void", 8, Encoding::boolean,
                                       Role::user_value};

constexpr const Format& format_of(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return index < std::size(formats) ? formats[index] : unknown_format;
}

constexpr bool is_operand(DType dtype) { return format_of(dtype).role == Role::operand; }
constexpr bool is_half(DType dtype) { return is_operand(dtype) && format_of(dtype).bits == 16; }
constexpr bool is_signed(DType dtype) { return format_of(dtype).encoding == Encoding::integer; }
constexpr bool is_integer(DType dtype) {
  return is_signed(dtype) || format_of(dtype).encoding == Encoding::natural;
}

/// For messages.
inline constexpr const char* operand_names = "float32, float16 or bfloat16";

}  // namespace detail

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) { return (detail::format_of(dtype).bits + 7) / 8; }

/// NumPy's name of the type, such as "float16".
constexpr const char* to_string(DType dtype) { return detail::format_of(dtype).name; }

/// How float32 operands are multiplied. `tf32` lets a GPU round them to 11 significant bits.
enum class Precision { float32, tf32 };

}  // namespace wootz
