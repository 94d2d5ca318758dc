#include "ops/invariance.h"

#include <cstdlib>
#include <string>

#include "wootz/error.h"

namespace wootz::detail {

bool is_batch_invariant(const Context& context) {
  static const bool in_process = [] {
    const char* const text = std::getenv("WOOTZ_BATCH_INVARIANT");
    const std::string value = text != nullptr ? text : "";
    if (value.empty() || value == "0" || value == "1") return value == "1";
    throw ValueError("WOOTZ_BATCH_INVARIANT is '" + value + "': use 1 or 0");
  }();
  return in_process || context.batch_invariant;
}

}  // namespace wootz::detail
