#include "cuda/planning/user_code.h"

#include <cstring>

#include "cuda/planning/stack.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/memo.h"
#include "ops/broadcast.h"
#include "ops/device_code.h"
#include "ops/product.h"

namespace wootz::detail::cuda {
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

}  // namespace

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

void Members::put(const auto& value) {
  size_ = round_up(size_, std::max<std::size_t>(alignof(decltype(value)), 8));
  std::memcpy(&bytes.at(size_), &value, sizeof(value));
  size_ += sizeof(value);
}

void Members::add(const DeviceValue& value) {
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

std::string epilogue_source(const DeviceFunction* function) {
  return function_source(
      function, "float value, float product, float c, int64 batch, int64 row, int64 column");
}

std::string score_source(const DeviceFunction* function) {
  return function_source(function,
                         "float score, int batch, int head, int query, int position, int key");
}

const DeviceFunction* first_with_its_source(const DeviceFunction* function) {
  if (function == nullptr) return nullptr;
  static auto& functions = *new Memo<std::string, DeviceFunction>;
  return &functions.get(function_source(function, ""), [&] { return *function; });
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

}  // namespace wootz::detail::cuda
