// The public operators: check the call, then hand its problem to the back end of its device.

#include "cpu/gemm.h"
#include "cuda/gemm.h"
#include "ops/matmul.h"

namespace wootz {
namespace {

void run(const std::optional<detail::GemmProblem>& problem, const Context& context) {
  if (!problem) return;
  if (problem->device.kind == Device::Kind::cpu) {
    detail::cpu::gemm(*problem);
  } else {
    detail::cuda::gemm(*problem, context);
  }
}

}  // namespace

void matmul(const ConstView& a, const ConstView& b, const View& out, const MatmulOptions& options,
            const Context& context) {
  run(detail::gemm_problem(nullptr, a, b, out, {.precision = options.precision}), context);
}

void addmm(const ConstView& c, const ConstView& a, const ConstView& b, const View& out,
           const AddmmOptions& options, const Context& context) {
  run(detail::gemm_problem(&c, a, b, out, options), context);
}

}  // namespace wootz
