#include "device_code.h"

#include <nanobind/stl/string.h>

#include <deque>

#include "call.h"
#include "gil.h"
#include "options.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

constexpr const char* device_code_module = "wootz._device_code";

bool is_a(const char* type, nb::handle value) {
  return nb::isinstance(value, package_function(device_code_module, type));
}

/// A kernel's inputs and then its outputs.
class KernelArguments {
 public:
  KernelArguments(const char* op, nb::handle inputs, nb::handle outputs, nb::handle stream)
      : call(op, stream) {
    count_arrays({{op, "outputs"}, outputs});
    for (const nb::handle input : inputs) add(op, input, false);
    for (const nb::handle output : outputs) add(op, output, true);
  }

  Call call;
  std::vector<DeviceValue> values;

 private:
  void add(const char* op, nb::handle value, bool is_output) {
    const char* name = names_.emplace_back("argument " + std::to_string(values.size())).c_str();
    if (const auto number = is_output ? std::nullopt : as_number({{op, name}, value})) {
      return values.push_back(*number);
    }
    const bool in_boxes = is_a("Boxes", value);
    const nb::object array = in_boxes ? value.attr("array") : nb::borrow(value);
    const ConstView view = call.input(name, array);
    const View writable = is_output ? call.output({}, view.dtype, array, nb::none())
                                    : View{const_cast<void*>(view.data), view.dtype, view.shape,
                                           view.strides, view.device};
    if (in_boxes) {
      const nb::object shape = value.attr("shape");
      values.emplace_back(Boxes{writable, parse_per_axis({{op, "a box's shape"}, shape})});
    } else {
      values.push_back(is_output ? DeviceValue(writable) : DeviceValue(view));
    }
  }

  std::deque<std::string> names_;  ///< The call keeps pointers to them.
};

DeviceKernel parse_kernel(const char* op, nb::handle kernel) {
  const nb::object threads = kernel.attr("_threads");
  return {nb::cast<std::string>(kernel.attr("_source")),
          nb::cast<std::string>(kernel.attr("_name")), parse_integer({{op, "threads"}, threads})};
}

void launch_kernel(nb::handle kernel, nb::handle inputs, nb::handle outputs, nb::handle blocks,
                   nb::handle shared_bytes, nb::handle cluster_blocks, nb::handle stream) {
  const char* op = "launch";
  const DeviceKernel parsed = parse_kernel(op, kernel);
  const LaunchOptions options{parse_integer({{op, "blocks"}, blocks}),
                              parse_integer({{op, "shared_bytes"}, shared_bytes}),
                              parse_integer({{op, "cluster_blocks"}, cluster_blocks})};
  if (count_arrays({{op, "outputs"}, outputs}) == 0) {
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

std::pair<std::string, nb::dict> function_parts(Given given) {
  const nb::handle function = given.value.object();
  if (!is_a("DeviceFunction", function)) {
    throw TypeError(given.name.text() + " is " + given.value.shown() +
                    "; pass a wootz.DeviceFunction");
  }
  return {nb::cast<std::string>(function.attr("_body")),
          nb::cast<nb::dict>(function.attr("_values"))};
}

std::optional<DeviceValue> as_number(Given given) {
  const Value& value = given.value;
  if (value.is_float()) return parse_number(given);
  // NumPy's integers are arrays without axes, and keep their types.
  if (value.is_object() ? !nb::isinstance<nb::int_>(value.object()) : !value.is_integer()) {
    return std::nullopt;
  }
  if (const std::optional<std::int64_t> number = value.integer()) return *number;
  throw ValueError(given.name.text() + " does not fit in 64 bits");
}

// The signatures that users see are in wootz/_device_code.py.
void bind_device_code(nb::module_& module) {
  define(module, "launch", launch_kernel);
  define(module, "compile", compile_kernel);
}

}  // namespace wootz::python
