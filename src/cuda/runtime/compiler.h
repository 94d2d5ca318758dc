#pragma once

#include <string>

namespace wootz::detail::cuda {

struct Compiled {
  std::string cubin;
  std::string log;  ///< With the verbose report of ptxas.
};

/// Compiles CUDA C++20 that may include the device headers, as "wootz/tile/...". It needs NVRTC
/// but no GPU, bypasses the cache, and throws DeviceError with the log on failure.
Compiled compile(const std::string& source, const std::string& architecture);

}  // namespace wootz::detail::cuda
