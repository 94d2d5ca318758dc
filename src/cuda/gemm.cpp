#include "cuda/gemm.h"

#include <string>
#include <unordered_map>

#include "cuda/gemm/launch.h"

namespace wootz::detail::cuda {
namespace {

/// The bytes of all that a plan and its kernels depend on.
void write_signature(const GemmProblem& problem, std::string& signature) {
  const auto add = [&signature](auto... values) {
    (signature.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  };
  signature.clear();
  add(problem.device.index, problem.m, problem.n, problem.k, problem.alpha == 1.0F, problem.has_c(),
      problem.activation, problem.precision);
  for (const std::int64_t extent : problem.batch) add(extent);
  for (const Matrices* array : {&problem.a, &problem.b, &problem.c, &problem.out}) {
    const auto misalignment =
        static_cast<char>(reinterpret_cast<std::uintptr_t>(array->data) % 128);
    add(array->dtype, misalignment, array->row_stride, array->column_stride);
    for (const std::int64_t stride : array->batch_strides) add(stride);
  }
}

}  // namespace

void gemm(const GemmProblem& problem, const Context& context) {
  // Planning weighs dozens of candidates, which takes longer than a launch.
  constexpr std::size_t most_plans = 4096;
  thread_local std::unordered_map<std::string, LoadedGemm> plans;
  thread_local std::string signature;

  const GpuProperties& gpu = gpu_properties(problem.device.index);
  const DeviceScope scope(problem.device.index);
  write_signature(problem, signature);
  auto known = plans.find(signature);
  if (known == plans.end()) {
    if (plans.size() == most_plans) plans.clear();
    known = plans.try_emplace(signature, problem, plan_gemm(problem, gpu)).first;
  }
  known->second.launch(problem, context);
}

}  // namespace wootz::detail::cuda
