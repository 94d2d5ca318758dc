#include "cuda/device_code.h"

#include <cstring>

#include "cuda/gemm/arguments.h"
#include "cuda/runtime/compiler.h"
#include "ops/broadcast.h"
#include "ops/device_code.h"
#include "ops/product.h"

namespace wootz {
namespace detail::cuda {
namespace {

std::string type_of(const DeviceValue& value) {
  if (std::holds_alternative<Boxes>(value)) return "wootz::ptx::TensorMap";
  const std::optional<ConstView> view = view_of(value);
  if (!view) return std::holds_alternative<float>(value) ? "float" : "long long";
  return std::string("wootz::tile::Tensor<") +
         (std::holds_alternative<View>(value) ? "" : "const ") +
         format_of(view->dtype).device_type + ", " + std::to_string(view->shape.size()) + ">";
}

std::string member(const DeviceValue& value, const std::string& name) {
  return (std::holds_alternative<Boxes>(value) ? "" : "alignas(8) ") + type_of(value) + " " + name +
         ";\n";
}

std::string function_source(const DeviceFunction* function, const char* parameters) {
  if (function == nullptr) return "";
  std::string text =
      "#include \"wootz/tile/tensor.cuh\"\nnamespace wootz::user {\nstruct Function {\n";
  for (const auto& [name, value] : function->values) text += member(value, name);
  // These warnings mean an undefined result: a return without a value, a variable that was never
  // set, and a missing return.
  const std::string warnings = " 117, 549, 940\n";
  return text + "#pragma nv_diag_error" + warnings + "WOOTZ_DEVICE float operator()(" + parameters +
         ") const {\n#line 1 \"body\"\n" + function->body +
         "\n}\n#line 1 \"after the body\"\n};\n}\n#pragma nv_diag_default" + warnings;
}

Stack stack_of(const Boxes& boxes) {
  const Dims& shape = boxes.view.shape;
  const int rank = shape.size();
  return {as_matrices(boxes.view, rank - 2, true, true), shape[rank - 2], shape[rank - 1],
          detail::batch_axes(shape)};
}

ptx::TensorMap encode(const Checks& checks, const Boxes& boxes) {
  const Stack stack = stack_of(boxes);
  const int rank = boxes.shape.size();
  if (!stack.fits_tensor_map() || (rank == 3 && stack.span != boxes.view.shape[0])) {
    checks.fail(
        "an array in boxes has strides " + to_string(strides_of(boxes.view)) +
        "; TMA needs contiguous rows at rising multiples of 16 bytes, so pass a dense copy");
  }
  if (gpu_properties(boxes.view.device.index).compute_capability < 90) {
    checks.fail("boxes need TMA, which came with Hopper; pass plain arrays");
  }
  TiledLayout layout = tiled(stack, static_cast<int>(boxes.shape[rank - 2]));
  if (rank == 3) layout.box[2] = static_cast<std::uint32_t>(boxes.shape[0]);
  return encode_tensor_map(layout);
}

/// The bytes of a struct of `member`s.
class Members {
 public:
  void add(const DeviceValue& value) {
    if (const auto* boxes = std::get_if<Boxes>(&value)) {
      put(encode(Checks("launch"), *boxes));
    } else if (const std::optional<ConstView> view = view_of(value)) {
      put(reinterpret_cast<std::uintptr_t>(view->data));
      for (const std::int64_t extent : view->shape) put(extent);
      for (const std::int64_t stride : strides_of(*view)) put(stride);
    } else if (const auto* number = std::get_if<float>(&value)) {
      put(*number);
    } else {
      put(std::get<std::int64_t>(value));
    }
  }

  std::array<unsigned char, 4096> bytes = {};

 private:
  template <class T>
  void put(const T& value) {
    const std::size_t alignment = std::max<std::size_t>(alignof(T), 8);
    size_ = round_up(size_, alignment);
    std::memcpy(&bytes.at(size_), &value, sizeof(T));
    size_ += sizeof(T);
  }

  std::size_t size_ = 0;
};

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

std::string epilogue_source(const DeviceFunction* function) {
  return function_source(
      function, "float value, float product, float c, int64 batch, int64 row, int64 column");
}

std::string score_source(const DeviceFunction* function) {
  return function_source(function,
                         "float score, int batch, int head, int query, int position, int key");
}

kernels::UserValues user_values(const DeviceFunction* function) {
  static_assert(sizeof(kernels::UserValues) == most_value_bytes);
  kernels::UserValues values{};
  if (function == nullptr) return values;
  Members members;
  for (const auto& [name, value] : function->values) members.add(value);
  std::memcpy(values.bytes, members.bytes.data(), sizeof(values));
  return values;
}

KernelSource kernel_source(const DeviceKernel& kernel, const std::vector<DeviceValue>& arguments) {
  std::string members;
  std::string call;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string name = "argument_" + std::to_string(i);
    members += member(arguments[i], name);
    call += (i > 0 ? ", given." : "given.") + name;
  }
  return {"wootz_user_kernel",
          "#include \"wootz/ptx/tensor_map.h\"\n#include \"wootz/tile/tensor.cuh\"\n"
          "#pragma nv_diag_error 117\n#line 1 \"source\"\n" +
              kernel.source + "\n#line 1 \"the call of " + kernel.name +
              "\"\nstruct WootzArguments {\n" + members +
              "};\nextern \"C\" __global__ void __launch_bounds__(" +
              std::to_string(kernel.threads) +
              ", 1)\nwootz_user_kernel(const __grid_constant__ WootzArguments given) {\n::" +
              kernel.name + "(" + call + ");\n}\n"};
}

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
