#pragma once

namespace wootz::kernels {

inline constexpr int user_value_bytes = 256;

/// The members of a user's function object, as the host has laid them out.
struct alignas(8) UserValues {
  unsigned char bytes[user_value_bytes];
};

}  // namespace wootz::kernels
