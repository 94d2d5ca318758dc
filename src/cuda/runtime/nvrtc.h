#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "cuda/runtime/nvrtc_search.h"

namespace wootz::detail::cuda {

struct Compiled {
  std::string cubin;
  std::string log;  ///< With the verbose report of ptxas.
};

/// An opened NVRTC. Several threads may compile with it at once.
class Nvrtc {
 public:
  explicit Nvrtc(const NvrtcFiles& files);

  /// Whether it can compile for a target such as "sm_90a".
  bool supports(const std::string& architecture) const;

  /// The source may include the embedded headers. Throws DeviceError with the log.
  Compiled compile(const std::string& source, const std::vector<std::string>& options) const;

 private:
  void check(int result) const;

  const char* (*error_string_)(int) = nullptr;
  int (*architecture_count_)(int*) = nullptr;
  int (*architectures_)(int*) = nullptr;
  int (*create_)(void**, const char*, const char*, int, const char* const*,
                 const char* const*) = nullptr;
  int (*destroy_)(void**) = nullptr;
  int (*compile_)(void*, int, const char* const*) = nullptr;
  int (*log_size_)(void*, std::size_t*) = nullptr;
  int (*log_)(void*, char*) = nullptr;
  int (*cubin_size_)(void*, std::size_t*) = nullptr;
  int (*cubin_)(void*, char*) = nullptr;
};

}  // namespace wootz::detail::cuda
