// What the library knows of this machine, as dictionaries with the fields of wootz/info.h.

#include "wootz/info.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cuda/runtime/compiler.h"

namespace wootz::python {
namespace {

nb::dict to_dict(const CpuInfo& info) {
  nb::dict fields;
  fields["isa"] = info.isa;
  fields["available_isas"] = info.available_isas;
  fields["threads"] = info.threads;
  return fields;
}

nb::dict to_dict(const GpuInfo& info) {
  nb::dict fields;
  fields["name"] = info.name;
  fields["compute_capability"] = info.compute_capability;
  fields["multiprocessors"] = info.multiprocessors;
  fields["memory_bytes"] = info.memory_bytes;
  fields["l2_bytes"] = info.l2_bytes;
  fields["code_path"] = info.code_path;
  return fields;
}

nb::dict to_dict(const CudaInfo& info) {
  nb::list devices;
  for (const GpuInfo& device : info.devices) devices.append(to_dict(device));
  nb::dict fields;
  fields["devices"] = devices;
  fields["driver_version"] = info.driver_version;
  fields["driver_problem"] = info.driver_problem;
  fields["nvrtc_version"] = info.nvrtc_version;
  fields["nvrtc_path"] = info.nvrtc_path;
  fields["nvrtc_problem"] = info.nvrtc_problem;
  fields["cache_directory"] = info.cache_directory;
  fields["cache_problem"] = info.cache_problem;
  fields["cache_entries"] = info.cache_entries;
  fields["cache_bytes"] = info.cache_bytes;
  fields["loaded_kernels"] = info.loaded_kernels;
  return fields;
}

}  // namespace

void bind_info(nb::module_& module) {
  module.def("cpu_info", [] { return to_dict(cpu_info()); });
  module.def("cuda_info", [] { return to_dict(cuda_info()); });
  module.def("add_nvrtc_directory", [](const nb::bytes& directory) {
    detail::cuda::add_nvrtc_directory(directory.c_str());
  });
}

}  // namespace wootz::python
