#pragma once

#include <string>
#include <unordered_map>

#include "cuda/device_code.h"
#include "cuda/runtime/dry_run.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cuda {

/// One thread's loaded plans. Planning weighs dozens of candidates, which takes longer than a
/// launch. A call adds all that its plan and kernels depend on, and then launches.
template <class Loaded>
class PlanCache {
 public:
  void start() { signature_.clear(); }

  void start(const GemmProblem& problem) {
    start();
    add(problem.device.index, problem.m, problem.n, problem.k, problem.alpha == 1.0F,
        problem.has_c(), problem.activation, problem.precision);
    add(problem.batch);
    for (const Matrices* array : {&problem.a, &problem.b, &problem.c, &problem.out}) {
      const auto misalignment =
          static_cast<char>(reinterpret_cast<std::uintptr_t>(array->data) % 128);
      add(array->dtype, misalignment, array->row_stride, array->column_stride);
      add(array->batch_strides);
    }
    add(epilogue_source(problem.epilogue));
  }

  template <class... Scalars>
  void add(Scalars... values) {
    (signature_.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  }

  void add(const std::string& text) {
    add(text.size());
    signature_ += text;
  }

  void add(const Dims& dims) {
    add(static_cast<char>(dims.size()));
    for (const std::int64_t value : dims) add(value);
  }

  /// Launches the plan of this signature, which `load` makes the first time. A dry run only loads,
  /// and shares no plan with real calls, as its card and its kernels are not theirs.
  template <class Load, class... Arguments>
  void launch(Load load, Arguments&... arguments) {
    if (DryRun::current() != nullptr) {
      load();
      return;
    }
    auto known = plans_.find(signature_);
    if (known == plans_.end()) {
      if (plans_.size() == 4096) plans_.clear();
      known = plans_.emplace(signature_, load()).first;
    }
    known->second.launch(arguments...);
  }

 private:
  std::string signature_;
  std::unordered_map<std::string, Loaded> plans_;
};

}  // namespace wootz::detail::cuda
