#pragma once

// Single 16-bit values, for the code that runs everywhere.

#include <bit>
#include <cstdint>

namespace wootz::detail::cpu {

inline float from_bfloat16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

inline float from_float16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFF;
  const std::uint32_t exponent_shift = magnitude < 0x7C00 ? 127 - 15 : 255 - 31;
  const float value = magnitude < 0x0400
                          ? static_cast<float>(magnitude) * 0x1p-24F
                          : std::bit_cast<float>((magnitude << 13) + (exponent_shift << 23));
  return bits == magnitude ? value : -value;
}

}  // namespace wootz::detail::cpu
