#pragma once

#include "options.h"
#include "wootz/device_code.h"

namespace wootz::python {

/// The body and the values of a `wootz.DeviceFunction`.
std::pair<std::string, nb::dict> function_parts(Given given);

/// A Python int or float as device code gets it. Empty for anything else.
std::optional<DeviceValue> as_number(Given given);

}  // namespace wootz::python
