#pragma once

#include "call.h"
#include "options.h"
#include "wootz/device_code.h"

namespace wootz::python {

/// A `wootz.DeviceFunction` or None, whose arrays become inputs of a call. It must outlive the
/// call.
class FunctionArgument {
 public:
  /// Null for None.
  const DeviceFunction* parse(Call& call, Given given);

 private:
  DeviceFunction function_;
};

}  // namespace wootz::python
