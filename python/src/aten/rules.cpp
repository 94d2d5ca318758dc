#include "aten/rules.h"

namespace wootz::python::aten {

Reason why_slower(const Product& /*p*/) { return nullptr; }
Reason why_slower(const GroupedProduct& /*p*/) { return nullptr; }
Reason why_slower(const Convolution& /*p*/) { return nullptr; }
Reason why_slower(const Attention& /*p*/) { return nullptr; }

}  // namespace wootz::python::aten
