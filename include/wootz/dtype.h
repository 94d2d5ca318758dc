#pragma once

#include <cstdint>

namespace wootz {

/// Element types that a view can describe. Operators compute with the first three.
enum class DType : std::uint8_t {
  float32,
  float16,
  bfloat16,
  float64,
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
};

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  using enum DType;
  if (dtype == float16 || dtype == bfloat16 || dtype == int16 || dtype == uint16) return 2;
  if (dtype == float32 || dtype == int32 || dtype == uint32) return 4;
  if (dtype == float64 || dtype == int64 || dtype == uint64) return 8;
  return 1;
}

/// NumPy's name of the type, such as "float16".
const char* to_string(DType dtype);

/// How float32 operands are multiplied. `tf32` lets a GPU round them to 11 significant bits.
enum class Precision { float32, tf32 };

}  // namespace wootz
