#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace wootz {

struct CpuInfo {
  std::string isa;                          ///< In use, after the cap of WOOTZ_CPU_ISA.
  std::vector<std::string> available_isas;  ///< What this processor can run, slowest first.
  int threads = 1;
};

struct GpuInfo {
  std::string name;
  int compute_capability = 0;  ///< 90 for sm_90.
  int multiprocessors = 0;
  std::int64_t memory_bytes = 0;
  std::int64_t l2_bytes = 0;
  std::string code_path;  ///< "hopper", "portable" or "unsupported", after WOOTZ_GPU_ARCH.
};

struct CudaInfo {
  std::vector<GpuInfo> devices;
  std::string driver_version;  ///< Empty when `driver_problem` says what to install.
  std::string driver_problem;
  std::string nvrtc_version;  ///< Empty when `nvrtc_problem` says what to install.
  std::string nvrtc_path;
  std::string nvrtc_problem;
  std::string cache_directory;
  std::string cache_problem;  ///< Why compiled kernels are not kept on disk, if they are not.
  std::int64_t cache_entries = 0;
  std::int64_t cache_bytes = 0;
  std::int64_t loaded_kernels =
      0;  ///< Variants that this process has compiled or read from the cache.
};

CpuInfo cpu_info();

/// Opens the driver and NVRTC. A missing one is reported in the result, not thrown.
CudaInfo cuda_info();

}  // namespace wootz
