#pragma once

#include <dlfcn.h>

#include <string>

#include "wootz/error.h"

namespace wootz::detail::cuda {

/// A library opened at run time. It stays open, as NVIDIA's libraries do not unload safely.
class SharedLibrary {
 public:
  /// Throws DeviceError with the loader's reason.
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) throw DeviceError(dlerror());
  }

  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function == nullptr) throw DeviceError(dlerror());
  }

 private:
  void* handle_;
};

}  // namespace wootz::detail::cuda
