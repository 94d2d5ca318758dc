#pragma once

#include <cstdlib>
#include <string>

namespace wootz::detail::cuda {

/// An environment variable's value. Unset and empty mean the same.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace wootz::detail::cuda
