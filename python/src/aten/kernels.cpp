// The kernels that `wootz.torch.enable()` registers. They stand at the dispatcher's last key before
// the back ends, so a declined call simply goes on to whichever kernel it would have reached.

#include <nanobind/stl/string.h>

#include <functional>
#include <map>
#include <unordered_map>

#include "aten/operators.h"
#include "wootz/error.h"

namespace wootz::python::aten {
namespace {

using Operator = std::function<nb::object(Request&)>;

Operator product_of(ProductForm form) {
  return [form](Request& request) { return product(request, form); };
}

/// By their names in `torch.ops.aten`. Each serves all overloads of its name.
const std::map<std::string, Operator> operators{
    {"mm", product_of({})},
    {"mv", product_of({.b_rank = 1})},
    {"bmm", product_of({.a_rank = 3, .b_rank = 3})},
    {"addmm", product_of({.adds = true})},
    {"addmm_", product_of({.adds = true, .in_place = true})},
    {"_addmm_activation", product_of({.adds = true, .activates = true})},
    {"addmv", product_of({.b_rank = 1, .adds = true})},
    {"addmv_", product_of({.b_rank = 1, .adds = true, .in_place = true})},
    {"baddbmm", product_of({.a_rank = 3, .b_rank = 3, .adds = true})},
    {"baddbmm_", product_of({.a_rank = 3, .b_rank = 3, .adds = true, .in_place = true})},
    {"_grouped_mm", grouped_product},
    {"_scaled_mm", scaled_product},
    {"convolution", convolution},
    {"convolution_backward", convolution_backward},
    {"_scaled_dot_product_flash_attention_for_cpu", cpu_attention},
    {"_scaled_dot_product_cudnn_attention", cudnn_attention},
    {"_scaled_dot_product_efficient_attention", efficient_attention},
    {"_scaled_dot_product_flash_attention", flash_attention},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", cpu_attention_backward},
    {"_scaled_dot_product_cudnn_attention_backward", cudnn_attention_backward},
    {"_scaled_dot_product_efficient_attention_backward", efficient_attention_backward},
    {"_scaled_dot_product_flash_attention_backward", flash_attention_backward},
    {"_flash_attention_forward", packed_attention},
    {"_flash_attention_backward", packed_attention_backward},
};

// The GIL guards all of this state.
bool follows_rules = true;
bool has_warned = false;
/// Inside PyTorch's kernel, whose own products are part of the call that was left to it.
thread_local bool is_declining = false;

class Kernel {
 public:
  Kernel(const std::string& name, nb::object redispatch)
      : operator_(operators.at(name)), redispatch_(std::move(redispatch)) {}

  /// The first argument is the call's DispatchKeySet. `keywords` may be null.
  nb::object call(const nb::tuple& arguments, nb::handle keywords) {
    const Route& route = route_for(arguments[0]);
    if (route.device && !is_declining) {
      Request request(arguments, keywords, *route.device, follows_rules);
      nb::object result = attempt(request);
      ++counts_[{*route.device, request.reason()}];
      if (request.reason() == nullptr) return result;
    }
    struct Declining {
      bool before = std::exchange(is_declining, true);
      ~Declining() { is_declining = before; }
    } const declining;
    nb::list passed_on(arguments);
    passed_on[0] = route.next_keys;
    PyObject* result = PyObject_Call(redispatch_.ptr(), nb::tuple(passed_on).ptr(), keywords.ptr());
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

  /// Rows of (device, reason or None, calls).
  nb::list counts(bool clear) {
    nb::list rows;
    for (const auto& [key, calls] : std::exchange(counts_, clear ? Counts{} : counts_)) {
      const auto [device, reason] = key;
      rows.append(nb::make_tuple(device == Device::Kind::cpu ? "cpu" : "cuda",
                                 reason != nullptr ? nb::object(nb::str(reason)) : nb::none(),
                                 calls));
    }
    return rows;
  }

 private:
  struct Route {
    nb::object next_keys;
    std::optional<Device::Kind> device;  ///< Empty for sparse, nested and meta tensors, and so on.
  };
  using Counts = std::map<std::pair<Device::Kind, Reason>, std::int64_t>;

  const Route& route_for(nb::handle keys) {
    const auto bits = nb::cast<std::uint64_t>(keys.attr(raw_repr_)());
    if (const auto found = routes_.find(bits); found != routes_.end()) return found->second;
    const nb::object names = Torch::get().internals.attr("DispatchKey");
    Route route{keys.attr("remove")(names.attr("BackendSelect")), std::nullopt};
    const nb::object next = route.next_keys.attr("highestPriorityTypeId")();
    if (next.equal(names.attr("CPU"))) route.device = Device::Kind::cpu;
    if (next.equal(names.attr("CUDA"))) route.device = Device::Kind::cuda;
    return routes_.emplace(bits, std::move(route)).first->second;
  }

  // A product writes its result last, so after a failure PyTorch's kernel finds `out` unchanged.
  nb::object attempt(Request& request) const {
    try {
      return operator_(request);
    } catch (const DeviceError& error) {
      request.require(false, "Wootz cannot use this GPU; run `wootz info`");
      if (!std::exchange(has_warned, true)) {
        nb::module_::import_("warnings")
            .attr("warn")(std::string("Wootz leaves GPU calls to PyTorch: ") + error.what());
      }
    } catch (const Error&) {
      request.require(false, odd_arguments);
    } catch (const std::bad_alloc&) {
      request.require(false, "no memory left");
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      const bool is_full = error.matches(Torch::get().module.attr("OutOfMemoryError"));
      request.require(false, is_full ? "no memory left" : odd_arguments);
    }
    return {};
  }

  const Operator& operator_;
  nb::object redispatch_;
  nb::object raw_repr_ = nb::steal(PyUnicode_InternFromString("raw_repr"));
  std::unordered_map<std::uint64_t, Route> routes_;
  Counts counts_;
};

// A bound `__call__` would be looked up, and its arguments unpacked and packed again, in each call.
PyObject* call_kernel(PyObject* self, PyObject* arguments, PyObject* keywords) {
  try {
    Kernel& kernel = *nb::inst_ptr<Kernel>(self);
    return kernel.call(nb::borrow<nb::tuple>(arguments), keywords).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace
}  // namespace wootz::python::aten

void wootz::python::bind_aten(nb::module_& module) {
  using aten::Kernel;
  const std::array slots{PyType_Slot{Py_tp_call, reinterpret_cast<void*>(aten::call_kernel)},
                         PyType_Slot{}};
  nb::class_<Kernel>(module, "AtenKernel", nb::type_slots(slots.data()))
      .def(nb::init<const std::string&, nb::object>())
      .def("counts", &Kernel::counts);
  module.def("aten_operators", [] {
    aten::Torch::get();
    nb::list names;
    for (const auto& entry : aten::operators) names.append(entry.first);
    return names;
  });
  module.def("follow_aten_rules",
             [](bool follows) { return std::exchange(aten::follows_rules, follows); });
}
