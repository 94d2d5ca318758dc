#include "device_code.h"

#include <nanobind/stl/string.h>

#include <deque>

#include "convert.h"
#include "gil.h"
#include "options.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

constexpr const char* device_code_module = "wootz._device_code";

bool is_a(const char* type, nb::handle value) {
  return nb::isinstance(value, package_function(device_code_module, type));
}

/// Empty for anything else.
std::optional<DeviceValue> as_number(Name name, nb::handle value) {
  if (nb::isinstance<nb::float_>(value)) return parse_number({name, value});
  if (!nb::isinstance<nb::int_>(value)) return std::nullopt;
  std::int64_t number = 0;
  if (!nb::try_cast(value, number)) throw ValueError(name.text() + " does not fit in 64 bits");
  return number;
}

/// A kernel's inputs and then its outputs.
class KernelArguments {
 public:
  KernelArguments(const char* op, nb::handle inputs, nb::handle outputs, nb::handle stream)
      : call(op, stream) {
    for (const nb::handle input : inputs) add(op, input, false);
    for (const nb::handle output : parse_arrays({{op, "outputs"}, outputs})) add(op, output, true);
  }

  Call call;
  std::vector<DeviceValue> values;

 private:
  void add(const char* op, nb::handle value, bool is_output) {
    const char* name = names_.emplace_back("argument " + std::to_string(values.size())).c_str();
    if (const auto number = is_output ? std::nullopt : as_number({op, name}, value)) {
      return values.push_back(*number);
    }
    const bool in_boxes = is_a("Boxes", value);
    const nb::object array = in_boxes ? value.attr("array") : nb::borrow(value);
    const ConstView view = call.input(name, array);
    const View writable = is_output ? call.output({}, view.dtype, array, nb::none())
                                    : View{const_cast<void*>(view.data), view.dtype, view.shape,
                                           view.strides, view.device};
    if (in_boxes) {
      values.emplace_back(
          Boxes{writable, parse_per_axis({{op, "a box's shape"}, value.attr("shape")})});
    } else {
      values.push_back(is_output ? DeviceValue(writable) : DeviceValue(view));
    }
  }

  std::deque<std::string> names_;  ///< The call keeps pointers to them.
};

DeviceKernel parse_kernel(const char* op, nb::handle kernel) {
  return {nb::cast<std::string>(kernel.attr("_source")),
          nb::cast<std::string>(kernel.attr("_name")),
          parse_integer({{op, "threads"}, kernel.attr("_threads")})};
}

void launch_kernel(nb::handle kernel, nb::handle inputs, nb::handle outputs, nb::handle blocks,
                   nb::handle shared_bytes, nb::handle cluster_blocks, nb::handle stream) {
  const char* op = "launch";
  const DeviceKernel parsed = parse_kernel(op, kernel);
  const LaunchOptions options{parse_integer({{op, "blocks"}, blocks}),
                              parse_integer({{op, "shared_bytes"}, shared_bytes}),
                              parse_integer({{op, "cluster_blocks"}, cluster_blocks})};
  if (parse_arrays({{op, "outputs"}, outputs}).empty()) {
    throw ValueError("launch: outputs is empty; list the arrays that the kernel writes");
  }
  KernelArguments arguments(op, inputs, outputs, stream);
  arguments.call.run(
      [&](const Context& context) { launch(parsed, arguments.values, options, context); });
}

std::string compile_kernel(nb::handle kernel, nb::handle inputs, nb::handle outputs,
                           const std::string& architecture) {
  const DeviceKernel parsed = parse_kernel("compile", kernel);
  const KernelArguments arguments("compile", inputs, outputs, nb::none());
  const WithoutGil release;
  return compile(parsed, arguments.values, architecture);
}

}  // namespace

const DeviceFunction* FunctionArgument::parse(Call& call, Given given) {
  const auto [name, function] = given;
  if (function.is_none()) return nullptr;
  if (!is_a("DeviceFunction", function)) {
    throw TypeError(name.text() + " is " + shown(function) + "; pass a wootz.DeviceFunction");
  }
  function_.body = nb::cast<std::string>(function.attr("_body"));
  const auto values = nb::cast<nb::dict>(function.attr("_values"));
  function_.values.reserve(values.size());  // The call keeps pointers to the names.
  for (const auto [key, value] : values) {
    auto& [label, parsed] = function_.values.emplace_back(nb::cast<std::string>(key), 0.0F);
    const std::optional<DeviceValue> number = as_number({name.op, label.c_str()}, value);
    parsed = number ? *number : call.input(label.c_str(), value);
  }
  return &function_;
}

// The signatures that users see are in wootz/_device_code.py.
void bind_device_code(nb::module_& module) {
  define(module, "launch", launch_kernel);
  define(module, "compile", compile_kernel);
}

}  // namespace wootz::python
