#include <stdexcept>

#include "cuda/operators.h"

namespace wootz::detail::cuda {

void quantize_fp8(const Fp8Problem&, const Context&) { throw std::runtime_error("no GPU kernel"); }
void scaled_mm(const ScaledProblem&, const Context&) { throw std::runtime_error("no GPU kernel"); }

}  // namespace wootz::detail::cuda
