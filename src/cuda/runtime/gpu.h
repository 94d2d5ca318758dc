#pragma once

#include <string>
#include <vector>

#include "cuda/runtime/cards.h"
#include "wootz/info.h"

namespace wootz::detail::cuda {

/// Zero wherever the GPU cannot be used. cuda_info() says why.
int device_count() noexcept;

/// Every card, those too old to use included. Throws DeviceError where device_count() is zero, and
/// ValueError for an unknown WOOTZ_GPU_ARCH.
std::vector<GpuInfo> describe_gpus();

/// Throws DeviceError when there is no driver or no such device, when the card is older than
/// sm_80, and in the forked child of a process that had used the GPU.
const GpuProperties& gpu_properties(int device);

/// The device's name for card_named(). Throws as gpu_properties() does.
std::string card_name(int device);

/// Makes the device's primary context current on this thread, until it goes out of scope.
/// Kernels, scratch memory and tensor maps all need one.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace wootz::detail::cuda
