#include <stdexcept>

#include "cuda/operators.h"

namespace wootz::detail::cuda {

void quantize(const CodingProblem&, const Context&) { throw std::runtime_error("no GPU kernel"); }
void dequantize(const CodingProblem&, const Context&) { throw std::runtime_error("no GPU kernel"); }
void quantized_matmul(const QuantizedProblem&, const Context&) {
  throw std::runtime_error("no GPU kernel");
}

}  // namespace wootz::detail::cuda
