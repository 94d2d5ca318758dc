#pragma once

// The element types, for host and device code alike.

namespace wootz {

/// Element types that a view can describe. Operators compute with the first three.
enum class DType : unsigned char {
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
  float8_e4m3fn,
};

namespace detail {

/// What an element's bits mean. The numbers are DLPack's type codes.
enum class Encoding { integer = 0, natural = 1, ieee = 2, bfloat = 4, boolean = 6, e4m3fn = 10 };

/// What the bits of a quantized weight mean, before its scale.
enum class Code { natural, e2m1, e4m3 };

/// Each role includes those before it.
enum class Role {
  user_value,  ///< Users' device code can read it.
  factor,      ///< A block mask can have it.
  operand,     ///< Operators compute with it.
};

struct Format {
  const char* name;  ///< NumPy's and PyTorch's.
  const char* device_type;
  int bits;
  Encoding encoding;
  Role role;
};

/// In the order of DType.
inline constexpr Format formats[] = {
    {"float32", "float", 32, Encoding::ieee, Role::operand},
    {"float16", "wootz::float16", 16, Encoding::ieee, Role::operand},
    {"bfloat16", "wootz::bfloat16", 16, Encoding::bfloat, Role::operand},
    {"float64", "double", 64, Encoding::ieee, Role::factor},
    {"bool", "bool", 8, Encoding::boolean, Role::factor},
    {"int8", "signed char", 8, Encoding::integer, Role::factor},
    {"int16", "short", 16, Encoding::integer, Role::factor},
    {"int32", "int", 32, Encoding::integer, Role::factor},
    {"int64", "long long", 64, Encoding::integer, Role::factor},
    {"uint8", "unsigned char", 8, Encoding::natural, Role::factor},
    {"uint16", "unsigned short", 16, Encoding::natural, Role::factor},
    {"uint32", "unsigned", 32, Encoding::natural, Role::factor},
    {"uint64", "unsigned long long", 64, Encoding::natural, Role::factor},
    {"float8_e4m3fn", "wootz::float8_e4m3fn", 8, Encoding::e4m3fn, Role::user_value},
};

}  // namespace detail
}  // namespace wootz
