// Users' own kernels.

#include "ops/device_code.h"

#include "cuda/planning/user_code.h"
#include "cuda/runtime/compiler.h"
#include "cuda/runtime/gpu.h"

namespace wootz {
namespace detail::cuda {
namespace {

void check_on_gpu(const Checks& checks, Device device) {
  if (device.kind != Device::Kind::cuda)
    checks.fail("the arrays are on the CPU; move them to a GPU");
}

void check_grid(const Checks& checks, const LaunchOptions& options, const GpuProperties& gpu) {
  const auto check = [&](const char* name, std::int64_t value, std::int64_t least,
                         std::int64_t most) {
    if (value >= least && value <= most) return;
    checks.fail(name + (" is " + std::to_string(value)) + "; on this GPU it must be from " +
                std::to_string(least) + " to " + std::to_string(most));
  };
  check("blocks", options.blocks, 0, (std::int64_t{1} << 31) - 1);
  check("shared_bytes", options.shared_bytes, 0, gpu.shared_bytes);
  check("cluster_blocks", options.cluster_blocks, 1, gpu.hopper ? 8 : 1);
  if (options.blocks % options.cluster_blocks != 0)
    checks.fail("blocks must be a multiple of cluster_blocks");
}

}  // namespace
}  // namespace detail::cuda

void launch(const DeviceKernel& kernel, const std::vector<DeviceValue>& arguments,
            const LaunchOptions& options, const Context& context) {
  using namespace detail::cuda;
  const detail::Checks checks("launch");
  const Device device = check_kernel(checks, kernel, arguments);
  check_on_gpu(checks, device);
  check_grid(checks, options, gpu_properties(device.index));
  const DeviceScope scope(device.index);
  Members members;
  for (const DeviceValue& argument : arguments) members.add(argument);
  const Kernel loaded = Kernel::load(device.index, kernel_source(kernel, arguments));
  if (options.blocks == 0) return;
  loaded.launch({.blocks = static_cast<unsigned>(options.blocks),
                 .threads = static_cast<unsigned>(kernel.threads),
                 .cluster_blocks = static_cast<unsigned>(options.cluster_blocks),
                 .shared_bytes = static_cast<unsigned>(options.shared_bytes)},
                context.stream, members.bytes.data());
}

std::string compile(const DeviceKernel& kernel, const std::vector<DeviceValue>& arguments,
                    const std::string& architecture) {
  check_kernel(detail::Checks("compile"), kernel, arguments);
  return detail::cuda::compile(detail::cuda::kernel_source(kernel, arguments).text, architecture)
      .log;
}

ptx::TensorMap tensor_map(const Boxes& boxes) {
  const detail::Checks checks("tensor_map");
  check_boxes(checks, "the view", boxes);
  detail::cuda::check_on_gpu(checks, boxes.view.device);
  const detail::cuda::DeviceScope scope(boxes.view.device.index);
  return detail::cuda::encode(checks, boxes);
}

}  // namespace wootz
