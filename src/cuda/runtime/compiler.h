#pragma once

#include <string>

#include "cuda/runtime/nvrtc_search.h"

namespace wootz::detail::cuda {

struct Compiled {
  std::string cubin;
  std::string log;  ///< With the verbose report of ptxas.
};

/// Compiles CUDA C++20 that may include the device headers, as "wootz/tile/...". It needs NVRTC
/// but no GPU, bypasses the cache, and throws DeviceError with the log on failure.
Compiled compile(const std::string& source, const std::string& architecture);

/// The cubin of compile(), from memory, else from the disk cache, else compiled and kept in both.
/// Threads that want the same one compile it once. Only compiling opens NVRTC.
const std::string& cached_cubin(const std::string& source, const std::string& architecture);

/// Adds a folder to look for NVRTC in, ahead of the system's. It has no effect once one is found.
void add_nvrtc_directory(std::string directory);

/// Opens the NVRTC that compile() uses. Throws DeviceError, saying what to install, without one.
NvrtcFiles open_nvrtc();

}  // namespace wootz::detail::cuda
