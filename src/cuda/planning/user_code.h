#pragma once

// The source and the parameters that users' code is compiled and run with.

#include "cuda/runtime/kernel.h"
#include "ops/checks.h"
#include "wootz/device_code.h"
#include "wootz/kernels/loops/user_values.h"

namespace wootz::detail::cuda {

/// These define `wootz::user::Function`, and are empty for null.
std::string epilogue_source(const DeviceFunction* function);
std::string score_source(const DeviceFunction* function);

/// A lasting copy, whose address stands for the source. Its arrays may be gone. Null for null.
const DeviceFunction* first_with_its_source(const DeviceFunction* function);

KernelSource kernel_source(const DeviceKernel& kernel, const std::vector<DeviceValue>& arguments);

kernels::UserValues user_values(const DeviceFunction* function);

ptx::TensorMap encode(const Checks& checks, const Boxes& boxes);

/// The bytes of a struct that has these values as its members.
class Members {
 public:
  void add(const DeviceValue& value);

  std::array<unsigned char, 4096> bytes = {};

 private:
  void put(const auto& value);

  std::size_t size_ = 0;
};

}  // namespace wootz::detail::cuda
