// Times the candidate plans of each problem beside cuBLAS, for fit_costs.
// Usage: time_plans [PATTERN [COUNT]] < problems > times
// A problem is a line of sample_problem.h. Of the plans whose names match PATTERN, it takes the
// COUNT that the cost model likes best, and prints "card path problem;plan;microseconds;error".

#include <algorithm>
#include <iostream>
#include <regex>

#include "cuda/matmul/plan.h"
#include "plan_timer.h"

namespace wootz::bench {
namespace {

using namespace detail::cuda;

std::vector<MatmulPlan> choose_plans(const detail::GemmProblem& problem, const std::regex& pattern,
                                     std::size_t count) {
  const GpuProperties& gpu = gpu_properties(0);
  std::vector<std::pair<double, MatmulPlan>> ranked;
  for (const MatmulPlan& plan : candidate_plans(problem, gpu)) {
    if (!std::regex_search(to_string(plan), pattern)) continue;
    ranked.emplace_back(estimate_microseconds(problem, plan, gpu), plan);
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& each) { return each.first; });
  std::vector<MatmulPlan> plans;
  for (const auto& [estimate, plan] : ranked) {
    // Tiles that the model wrongly dislikes must be timed too.
    const auto alike = std::ranges::count(plans, plan.tile, &MatmulPlan::tile);
    if (plans.size() < count && estimate < 4 * ranked[0].first && alike < 4) plans.push_back(plan);
  }
  return plans;
}

void run(const std::regex& pattern, std::size_t count) {
  // Plans depend on the alignment of an address, but do not read from it.
  alignas(512) static char anywhere = 0;
  std::vector<SampleProblem> samples;
  std::vector<std::vector<MatmulPlan>> plans;
  for (std::string line; std::getline(std::cin, line);) {
    plans.push_back(choose_plans(samples.emplace_back(line).at(&anywhere), pattern, count));
  }
  // An error cannot leave a parallel region. It comes again when the plan is loaded to be timed.
#pragma omp parallel for schedule(dynamic)
  for (std::size_t task = 0; task < 16 * samples.size(); ++task) {
    const std::size_t i = task % samples.size();
    for (std::size_t j = task / samples.size(); j < plans[i].size(); j += 16) {
      try {
        const LoadedPlan compiled(samples[i].at(&anywhere), plans[i][j], Device::cuda());
      } catch (const Error&) {
        break;
      }
    }
  }

  const GpuProperties& gpu = gpu_properties(0);
  PlanTimer timer;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    std::vector<std::string> names;
    std::vector<PlanTimer::Contender> contenders;
    for (const MatmulPlan& plan : plans[i]) {
      names.push_back(to_string(plan));
      contenders.emplace_back(
          [loaded = LoadedPlan(samples[i].at(&anywhere), plan, Device::cuda())](
              const auto& problem, const Context& context) { loaded.launch(problem, context); });
    }
    names.emplace_back("cublas");
    contenders.push_back(timer.cublas(samples[i]));
    const auto results = timer.measure(samples[i], contenders);
    for (std::size_t j = 0; j < results.size(); ++j) {
      std::cout << card_name(0) << (gpu.hopper ? " sm90 " : " sm80 ") << samples[i].line << ';'
                << names[j] << ';' << results[j].microseconds << ';' << results[j].error << '\n';
    }
    std::cout.flush();
  }
}

}  // namespace
}  // namespace wootz::bench

int main(int argc, char** argv) try {
  wootz::bench::run(std::regex(argc > 1 ? argv[1] : ""), argc > 2 ? std::stoul(argv[2]) : 60);
} catch (const std::exception& error) {
  std::cerr << "time_plans: " << error.what() << '\n';
  return 1;
}
