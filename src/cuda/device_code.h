#pragma once

// The source and the parameters that users' code is compiled and run with.

#include "cuda/runtime/kernel.h"
#include "wootz/device_code.h"
#include "wootz/kernels/user_values.h"

namespace wootz::detail::cuda {

/// These define `wootz::user::Function`, and are empty for null.
std::string epilogue_source(const DeviceFunction* function);
std::string score_source(const DeviceFunction* function);

kernels::UserValues user_values(const DeviceFunction* function);

KernelSource kernel_source(const DeviceKernel& kernel, const std::vector<DeviceValue>& arguments);

}  // namespace wootz::detail::cuda
