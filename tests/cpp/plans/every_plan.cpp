#include "plans/every_plan.h"

#include <exception>
#include <map>

#include "cuda/gemm/launch.h"
#include "ops/matmul.h"

namespace wootz::test {

std::vector<PlanRunner> every_plan(const ConstView* c, const ConstView& a, const ConstView& b,
                                   const View& out, const AddmmOptions& options) {
  using namespace detail::cuda;
  const detail::GemmProblem problem = detail::gemm_problem(c, a, b, out, options).value();
  std::map<std::string, GemmPlan> kinds;
  for (const GemmPlan& plan : candidate_plans(problem, gpu_properties(0))) {
    GemmPlan kind = plan;
    kind.splits = std::min(plan.splits, 2);
    kinds[to_string(kind)] = plan;
  }
  std::vector<GemmPlan> plans;
  plans.reserve(kinds.size());
  for (const auto& [name, plan] : kinds) plans.push_back(plan);

  std::vector<PlanRunner> runners(plans.size());
  std::vector<std::exception_ptr> errors(plans.size());
#pragma omp parallel for schedule(dynamic)
  for (std::size_t i = 0; i < plans.size(); ++i) {
    try {
      runners[i] = {to_string(plans[i]),
                    [gemm = LoadedGemm(problem, plans[i])](const auto&... arguments) {
                      const DeviceScope scope(0);
                      gemm.launch(detail::gemm_problem(arguments...).value(), {});
                    }};
    } catch (...) {
      errors[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return runners;
}

}  // namespace wootz::test
