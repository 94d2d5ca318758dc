#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/runtime/nvrtc.h"

namespace wootz::detail::cuda {

/// A translation unit, and the name of its `extern "C"` kernel, whose one parameter is a struct.
struct KernelSource {
  std::string name;
  std::string text;
};

/// Compiles CUDA C++20 that may include the device headers, as "wootz/tile/...". It needs NVRTC
/// but no GPU, bypasses the cache, and throws DeviceError with the log on failure.
Compiled compile(const std::string& source, const std::string& architecture);

/// The cubin of compile(), from memory, else from the disk cache, else compiled and kept in both.
/// Threads that want the same one compile it once. Only compiling opens NVRTC.
const std::string& cached_cubin(const std::string& source, const std::string& architecture);

/// Sees that the disk cache has what cached_cubin() looks for, and returns whether that took a
/// compilation. Throws DeviceError if it cannot be stored.
bool precompile(const std::string& source, const std::string& architecture);

/// How many kernels this process has compiled.
int compiled_count();

/// An entry of the disk cache. One that cannot be read has only its bytes.
struct StoredKernel {
  std::string nvrtc;  ///< As NvrtcFiles::build.
  std::string architecture;
  bool has_these_headers = false;
  std::int64_t bytes = 0;
};

std::vector<StoredKernel> stored_kernels();

/// Adds a folder to look for NVRTC in, ahead of the system's. It has no effect once one is found.
void add_nvrtc_directory(std::string directory);

/// Opens the NVRTC that compile() uses. Throws DeviceError, saying what to install, without one.
NvrtcFiles open_nvrtc();

}  // namespace wootz::detail::cuda
