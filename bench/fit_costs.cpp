// Fits the cost model to the output of time_plans, and shows how well it then chooses.
// Usage: fit_costs src/cuda/matmul/fitted_costs.h [PASSES] < times
// It starts from the present constants. With 0 passes it changes nothing.

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <fstream>
#include <iostream>
#include <map>
#include <regex>

#include "cuda/matmul/plan.h"
#include "sample_problem.h"

namespace wootz::bench {
namespace {

using namespace detail::cuda;
using Constants = std::array<double, sizeof(CostModel) / sizeof(double)>;

/// A problem with the measured times of some of its plans.
struct Case {
  Case(const std::string& line, const std::map<std::string, double>& times)
      : name(line), cublas(times.at("cublas")) {
    alignas(512) static char anywhere = 0;
    std::string card, path, sizes;
    std::getline(std::istringstream(line) >> card >> path, sizes);
    gpu = card_named(card);
    gpu.hopper = path == "sm90";
    const detail::GemmProblem problem = SampleProblem(sizes).at(&anywhere);
    for (const MatmulPlan& plan : candidate_plans(problem, gpu)) {
      const auto time = times.find(to_string(plan));
      const Candidate candidate{plan, setup_of(problem, plan, gpu),
                                time == times.end() ? NAN : time->second};
      (time == times.end() ? untimed : timed).push_back(candidate);
      best = std::fmin(best, candidate.microseconds);
    }
  }

  struct Candidate {
    MatmulPlan plan;
    GemmSetup setup;
    double microseconds;
  };

  static const Candidate& choice(const std::vector<Candidate>& among, const CostModel& model) {
    return *std::ranges::min_element(among, {}, [&](const Candidate& each) {
      return estimate_microseconds(each.setup, each.plan, model);
    });
  }

  /// The plan that the model takes, if that was not timed.
  const Candidate* untimed_choice(const CostModel& model) const {
    if (untimed.empty()) return nullptr;
    const Candidate& known = choice(timed, model);
    const Candidate& other = choice(untimed, model);
    const bool wins = estimate_microseconds(other.setup, other.plan, model) <
                      estimate_microseconds(known.setup, known.plan, model);
    return wins ? &other : nullptr;
  }

  /// The time lost by a slightly random choice, which is smooth, plus the errors of the estimates.
  double loss(const CostModel& model) const {
    double chances = 0;
    double lost = 0;
    double weights = 0;
    double errors = 0;
    for (const auto& [plan, setup, microseconds] : timed) {
      const double estimate = estimate_microseconds(setup, plan, model);
      const double chance = std::pow(std::clamp(best / estimate, 1e-3, 1e3), 80);
      const double slowdown = std::log(microseconds / best);
      chances += chance;
      const double cliff =
          gpu.hopper ? std::clamp(std::log(0.9 * microseconds / cublas), 0.0, slowdown) : 0;
      lost += chance * (slowdown * (1 + 5 * slowdown) + 3 * cliff);
      // Plans far from the best were timed less carefully.
      const double weight = std::pow(best / std::min(microseconds, std::max(estimate, best)), 4);
      weights += weight;
      errors += weight * std::pow(std::log(estimate / microseconds), 2);
    }
    // Long calls matter more than those of mostly launch latency, and so do those near a cliff.
    const bool is_contested = gpu.hopper && cublas < 1.1 * best;
    return (lost / chances * (is_contested ? 4 : 1) + errors / weights / 2) *
           std::clamp(best / 5, 0.5, 2.0);
  }

  std::string name;
  double cublas;
  double best = INFINITY;
  GpuProperties gpu;
  std::vector<Candidate> timed;
  std::vector<Candidate> untimed;
};

std::deque<Case> read_cases() {
  std::deque<Case> cases;
  std::map<std::string, double> times;
  std::string problem;
  std::string plan;
  std::string rest;
  while (std::getline(std::getline(std::getline(std::cin, problem, ';'), plan, ';'), rest)) {
    times[plan] = std::stod(rest);
    if (plan != "cublas") continue;
    if (cases.emplace_back(problem, times).timed.empty()) cases.pop_back();
    times.clear();
  }
  return cases;
}

/// Scales one constant at a time, by a step that grows while it helps.
Constants fit(const std::deque<Case>& cases, int passes) {
  const auto start = std::bit_cast<Constants>(fitted_costs);
  const auto loss = [&](const Constants& constants) {
    const auto model = std::bit_cast<CostModel>(constants);
    double sum = 0;
#pragma omp parallel for reduction(+ : sum) schedule(dynamic, 16)
    for (const Case& each : cases) sum += each.loss(model);
    // Each constant moves only as far as these times demand, since few cases bear on some.
    double drift = 0;
    for (std::size_t i = 0; i < start.size(); ++i)
      drift += std::pow(std::log(constants[i] / start[i]), 2);
    return sum / static_cast<double>(cases.size()) + 0.002 * drift;
  };
  Constants constants = start;
  Constants steps{};
  steps.fill(0.1);
  double least = loss(constants);
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t i = 0; i < constants.size(); ++i) {
      Constants trial = constants;
      trial[i] *= std::exp(steps[i]);
      const double now = loss(trial);
      const bool helps = now < least - 1e-6;
      steps[i] = std::clamp(steps[i] * (helps ? 1.6 : -0.65), -0.5, 0.5);
      if (!helps) continue;
      least = now;
      constants = trial;
    }
  }
  std::cerr << "loss " << least << '\n';
  return constants;
}

void rewrite(const char* path, const Constants& constants) {
  std::ifstream file(path);
  std::ostringstream text;
  text.precision(3);
  std::size_t count = 0;
  const std::regex field("(    \\.\\w+ = )[^,]*(.*)");
  std::smatch match;
  for (std::string line; std::getline(file, line); text << '\n') {
    if (std::regex_match(line, match, field)) {
      text << match[1] << constants.at(count++) << match[2];
    } else {
      text << line;
    }
  }
  if (count != constants.size()) throw ValueError(std::string(path) + " is not the cost model");
  std::ofstream(path) << text.str();
}

void run(const char* path, int passes) {
  const std::deque<Case> cases = read_cases();
  const Constants constants = fit(cases, passes);
  if (passes > 0) rewrite(path, constants);
  std::cout << "problem;choice;ratio to the best plan;ratio to cuBLAS\n";
  for (const Case& each : cases) {
    const auto model = std::bit_cast<CostModel>(constants);
    const Case::Candidate* const unknown = each.untimed_choice(model);
    const auto& [plan, setup, microseconds] =
        unknown != nullptr ? *unknown : Case::choice(each.timed, model);
    std::cout << each.name << ';' << to_string(plan) << ';' << each.best / microseconds << ';'
              << each.cublas / microseconds << '\n';
  }
}

}  // namespace
}  // namespace wootz::bench

int main(int argc, char** argv) try {
  if (argc < 2) throw wootz::ValueError("usage: fit_costs fitted_costs.h [PASSES] < times");
  wootz::bench::run(argv[1], argc > 2 ? std::stoi(argv[2]) : 30);
} catch (const std::exception& error) {
  std::cerr << "fit_costs: " << error.what() << '\n';
  return 1;
}
