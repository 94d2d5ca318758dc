#pragma once

// Users' own CUDA C++, compiled at first use and kept in the kernel cache.

#include <variant>
#include <vector>

#include "wootz/context.h"
#include "wootz/ptx/tensor_map.h"

namespace wootz {

/// A view of two or three axes that TMA moves in boxes of this shape, on Hopper. A box's rows are
/// 128 bytes, and land as those of a SharedTile do.
struct Boxes {
  View view = {};
  Dims shape = {};
};

/// Device code sees a view as a `tile::Tensor`, of const elements unless it is a View, and Boxes as
/// a `ptx::TensorMap`.
using DeviceValue = std::variant<ConstView, View, Boxes, std::int64_t, float>;

/// The body of a function that returns a float, and the values that it may name. They are read
/// only, and take at most 256 bytes: 8 each, and 16 more for each axis.
struct DeviceFunction {
  std::string body = {};
  std::vector<std::pair<std::string, DeviceValue>> values = {};
};

/// Source that may include the device headers, and the name of a `__device__` function in it that
/// each thread runs.
struct DeviceKernel {
  std::string source = {};
  std::string name = {};
  int threads = 128;
};

struct LaunchOptions {
  std::int64_t blocks = 1;  ///< Along x.
  int shared_bytes = 0;     ///< Dynamic.
  int cluster_blocks = 1;   ///< More than 1 needs Hopper.
};

/// Queues a kernel on the device of its arguments, at least one of which is an array.
void launch(const DeviceKernel& kernel, const std::vector<DeviceValue>& arguments,
            const LaunchOptions& options = {}, const Context& context = {});

/// Compiles a kernel for arguments of these types and ranks, and returns the assembler's report. It
/// needs no GPU. `architecture` is NVRTC's name, as "sm_90a".
std::string compile(const DeviceKernel& kernel, const std::vector<DeviceValue>& arguments,
                    const std::string& architecture);

/// For a kernel that nvcc compiles, which takes it as a `const __grid_constant__ ptx::TensorMap`.
ptx::TensorMap tensor_map(const Boxes& boxes);

}  // namespace wootz
