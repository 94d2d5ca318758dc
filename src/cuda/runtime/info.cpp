#include "wootz/info.h"

#include "cuda/runtime/compiler.h"
#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/kernel.h"

namespace wootz {

CudaInfo cuda_info() {
  using namespace detail::cuda;
  CudaInfo info;
  try {
    info.devices = describe_gpus();
    info.driver_version = version_text(driver_version());
  } catch (const DeviceError& error) {
    info.driver_problem = error.what();
  }
  try {
    const NvrtcFiles nvrtc = open_nvrtc();
    info.nvrtc_version = version_text(nvrtc.version);
    info.nvrtc_path = nvrtc.library;
  } catch (const DeviceError& error) {
    info.nvrtc_problem = error.what();
  }
  const DiskCache::Status cache = kernel_cache().status();
  info.cache_directory = kernel_cache().directory();
  info.cache_problem = cache.problem;
  info.cache_entries = cache.entries;
  info.cache_bytes = cache.bytes;
  info.loaded_kernels = Kernel::loaded_count();
  return info;
}

}  // namespace wootz
