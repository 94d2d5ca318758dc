// What wootz.warm and `wootz cache` need of the runtime.

#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cuda/runtime/cards.h"
#include "cuda/runtime/compiler.h"
#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/dry_run.h"
#include "cuda/runtime/gpu.h"
#include "gil.h"

namespace wootz::python {

void bind_kernel_cache(nb::module_& module) {
  using namespace detail::cuda;
  module.def("card_names", card_names);
  module.def("present_card", [] { return card_name(0); });
  module.def("card_architecture", [](const std::string& card) {
    return on_chosen_path(card_named(card)).architecture();
  });
  module.def("dry_run", [](const std::string& card, const nb::callable& calls) {
    const DryRun dry_run(card_named(card));
    calls();
    std::set<std::string> texts;
    for (const KernelSource& kernel : dry_run.kernels()) texts.insert(kernel.text);
    return texts;
  });
  module.def("precompile", precompile, nb::call_guard<WithoutGil>());
  module.def("compiled_count", compiled_count);
  module.def("nvrtc_build", [] { return open_nvrtc().build; });
  module.def("stored_kernels", [] {
    nb::list kernels;
    for (const auto& [nvrtc, architecture, has_these_headers, bytes] : stored_kernels()) {
      kernels.append(nb::make_tuple(nvrtc, architecture, has_these_headers, bytes));
    }
    return kernels;
  });
  module.def("cache_directory", [] { return kernel_cache().directory().string(); });
  module.def("clear_cache", [] { return kernel_cache().clear(); });
}

}  // namespace wootz::python
