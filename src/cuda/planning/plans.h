#pragma once

// From a problem to its launches, the same for every operator.

#include <concepts>
#include <unordered_map>

#include "cuda/planning/queue.h"
#include "cuda/planning/user_code.h"
#include "cuda/runtime/dry_run.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cuda {

/// Takes out of a problem what changes from call to call and cannot change its kernels. What is
/// left is all that the planner sees, and the key of the plan. So a field that is forgotten here
/// costs time, but never reuses a wrong plan.
class Outline {
 public:
  /// Keeps only whether each array exists, and its address modulo `alignment`.
  void arrays(std::uintptr_t alignment, auto&... arrays) {
    const auto outlined = [&](const void* data) {
      const std::uintptr_t rest = reinterpret_cast<std::uintptr_t>(data) & (alignment - 1);
      return data == nullptr ? nullptr : reinterpret_cast<void*>((std::uintptr_t{1} << 40) + rest);
    };
    ((arrays.data = outlined(arrays.data)), ...);
  }

  /// Names the numbers that tell most problems apart. They only speed up the search.
  void sizes(auto... sizes) { ((hash = hash * 1'000'003 + sizes), ...); }

  void product(GemmProblem& gemm) {
    arrays(128, gemm.a, gemm.b, gemm.c, gemm.out);
    sizes(gemm.m, gemm.n, gemm.k, gemm.batch_count(), gemm.a.row_stride, gemm.b.column_stride);
    gemm.alpha = gemm.alpha == 1.0F ? 1.0F : 0.0F;
    gemm.beta = 0.0F;
    gemm.epilogue = first_with_its_source(gemm.epilogue);
  }

  std::size_t hash = 0;
};

/// What an operator offers for its problem. `candidate_plans` throws if it has none. `enqueue` is
/// the list of a plan's launches, and which kernels they are may depend only on the outline.
template <class Problem>
concept Plannable = std::equality_comparable<Problem> &&
    requires(Problem problem, Outline outliner, GpuProperties gpu, Queue queue) {
  outline(problem, outliner);
  double{estimate_microseconds(problem, candidate_plans(problem, gpu)[0], gpu)};
  enqueue(problem, candidate_plans(problem, gpu)[0], queue);
};

/// For a problem that has one kernel.
struct OnlyPlan {};

double estimate_microseconds(const auto& /*problem*/, OnlyPlan /*plan*/,
                             const GpuProperties& /*gpu*/) {
  return 0;
}

template <Plannable Problem>
auto fastest_plan(const Problem& problem, const GpuProperties& gpu) {
  const auto plans = candidate_plans(problem, gpu);
  std::vector<double> times;
  times.reserve(plans.size());
  for (const auto& plan : plans) times.push_back(estimate_microseconds(problem, plan, gpu));
  return plans.at(std::ranges::min_element(times) - times.begin());
}

/// In launch order.
std::vector<KernelSource> kernel_sources(const auto& problem, const auto& plan,
                                         const GpuProperties& gpu,
                                         std::size_t* scratch_bytes = nullptr) {
  const DryRun dry_run(gpu);
  const Context context;
  Queue queue(Device::cuda(), gpu, context);
  enqueue(problem, plan, queue);
  if (scratch_bytes != nullptr) *scratch_bytes = queue.scratch_bytes();
  return dry_run.kernels();
}

/// All kernels are loaded before any runs, so one that does not compile leaves nothing half
/// written.
template <class Plan>
class LoadedPlan {
 public:
  LoadedPlan(const auto& problem, const Plan& plan, Device device) : plan_(plan), device_(device) {
    for (const KernelSource& source :
         kernel_sources(problem, plan, gpu_properties(device.index), &scratch_bytes_)) {
      kernels_.push_back(Kernel::load(device.index, source));
    }
  }

  /// What a ReservedScratch needs for a launch of the same sizes.
  std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// For any problem with the same outline.
  void launch(const auto& problem, const Context& context) const {
    const DeviceScope scope(device_.index);
    Queue queue(device_, gpu_properties(device_.index), context, kernels_);
    enqueue(problem, plan_, queue);
  }

 private:
  Plan plan_;
  Device device_;
  std::vector<Kernel> kernels_;
  std::size_t scratch_bytes_ = 0;
};

/// Planning weighs dozens of candidates, which takes longer than a launch.
template <class Problem, class Value>
class PlanCache {
 public:
  static constexpr std::size_t capacity = 4096;

  /// What `make` gave for the problem's outline. The next call may end it.
  const Value& get(Problem problem, const auto& make) {
    Outline outliner;
    outline(problem, outliner);
    for (auto [each, end] = known_.equal_range(outliner.hash); each != end; ++each) {
      if (each->second.first == problem) return each->second.second;
    }
    if (known_.size() == capacity) known_.clear();
    return known_.emplace(outliner.hash, std::pair(problem, make(problem)))->second.second;
  }

 private:
  std::unordered_multimap<std::size_t, std::pair<Problem, Value>> known_;
};

/// The fastest plan, which each thread remembers. Null in a dry run, whose card and kernels are not
/// those of real calls.
template <Plannable Problem>
const auto* loaded_plan(const Problem& problem, Device device) {
  const auto load = [&](const Problem& outlined) {
    return LoadedPlan(outlined, fastest_plan(outlined, gpu_properties(device.index)), device);
  };
  using Loaded = decltype(load(problem));
  if (DryRun::current() != nullptr) {
    PlanCache<Problem, Loaded>().get(problem, load);
    return static_cast<const Loaded*>(nullptr);
  }
  thread_local PlanCache<Problem, Loaded> cache;
  return &cache.get(problem, load);
}

/// Loads the kernels that `run_planned` will launch, and returns its bytes of scratch memory.
std::size_t prepare(const Plannable auto& problem, Device device) {
  const auto* const plan = loaded_plan(problem, device);
  return plan != nullptr ? plan->scratch_bytes() : 0;
}

void run_planned(const Plannable auto& problem, Device device, const Context& context) {
  if (const auto* const plan = loaded_plan(problem, device)) plan->launch(problem, context);
}

}  // namespace wootz::detail::cuda
