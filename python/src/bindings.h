#pragma once

#include <nanobind/nanobind.h>

namespace wootz::python {

namespace nb = nanobind;

/// Adds a function of positional arguments. Unlike with `def`, any of them may be None.
template <class Result, class... Arguments>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...)) {
  module.def(name, function, (static_cast<void>(sizeof(Arguments)), nb::arg().none())...);
}

/// A function of a module that `import wootz` has loaded. Importing again takes microseconds.
inline nb::object package_function(const char* module, const char* name) {
  return nb::handle(PyImport_GetModuleDict())[module].attr(name);
}

// Each adds its part to the module `wootz._core`.
void bind_aten(nb::module_& module);
void bind_device_code(nb::module_& module);
void bind_info(nb::module_& module);
void bind_kernel_cache(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_xla(nb::module_& module);

}  // namespace wootz::python
