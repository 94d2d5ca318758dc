#include "bindings.h"
#include "invariance.h"
#include "wootz/error.h"

namespace {

// DeviceError needs no case: nanobind turns any other std::exception into RuntimeError.
void translate_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const wootz::ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const wootz::TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const wootz::IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);  // Adapters refer to this module, and are never freed.
  nanobind::register_exception_translator(translate_error);
  module.attr("__version__") = WOOTZ_VERSION;
  module.def("set_batch_invariant",
             [](bool is_on) { wootz::python::thread_is_batch_invariant = is_on; });
  wootz::python::bind_aten(module);
  wootz::python::bind_device_code(module);
  wootz::python::bind_info(module);
  wootz::python::bind_kernel_cache(module);
  wootz::python::bind_memory(module);
  wootz::python::bind_operators(module);
  wootz::python::bind_xla(module);
}
