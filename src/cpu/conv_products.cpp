#include "cpu/conv_products.h"

#include <cmath>
#include <cstdlib>

#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// In multiply-adds, where storing a result counts as many.
double work_of(const GemmProblem& gemm) {
  return (gemm.k + 32.0) * gemm.batch_count() * gemm.m * gemm.n;
}

/// Narrow groups with channels last share their cache lines. So a task takes all groups of as many
/// pixels as stay in L2, if that leaves each worker enough of them to pay for packing the filters.
/// Returns how many matrices a task takes.
Index bundle_groups(const ConvProduct& product, const Machine& machine, Plan& plan) {
  constexpr Index widest_group_bytes = 4 * line_bytes;
  constexpr Index fewest_pixels = 4 * strip_rows;
  const GemmProblem& gemm = product.gemm;
  if (product.parts.sums_pixels || plan.transposes || plan.tile.k < gemm.k ||
      gemm.a.column_stride != 1 || gemm.m < fewest_pixels * plan.workers) {
    return 1;
  }
  const Index groups = gemm.batch[1];
  const Index group_bytes = std::abs(gemm.a.batch_strides[1]) * size_of(gemm.a.dtype);
  if (groups == 1 || group_bytes > widest_group_bytes) return 1;
  double samples = 1;  // For each pixel.
  for (int i = 0; product.parts.a && i < 3; ++i) {
    samples *= std::min(product.parts.a->axes[i].stride, product.parts.a->axes[i].taps);
  }
  const double pixel_bytes = groups * (samples * group_bytes + gemm.n * size_of(gemm.out.dtype));
  const Index pixels = std::max<Index>(0.5 * machine.l2_bytes / pixel_bytes, 2 * fewest_pixels);
  const Index tiles = round_up(ceil_div(gemm.m, std::min(pixels, plan.tile.m)), plan.workers);
  plan.tile.m = std::min(plan.tile.m, round_up(ceil_div(gemm.m, tiles), plan.kernels->tile_rows));
  return groups;
}

class SharedPass {
 public:
  SharedPass(std::vector<ConvProduct> products, const Machine& machine)
      : products_(std::move(products)) {
    // The longest tasks go first.
    std::ranges::stable_sort(products_, std::greater(),
                             [](const ConvProduct& product) { return product.gemm.k; });
    double work = 0;
    for (const ConvProduct& product : products_) work += work_of(product.gemm);
    double cycles = 0;
    plans_.reserve(products_.size());  // So that references last.
    for (ConvProduct& product : products_) {
      Plan& plan = plans_.emplace_back(plan_for(product, work, machine));
      const Index bundle = bundle_groups(product, machine, plan);
      if (plan.transposes) product = product.transposed();
      const ConvParts* const parts = is_plain(product.parts) ? nullptr : &product.parts;
      const TiledProduct& tiled = tiled_.emplace_back(product.gemm, plan, parts, nullptr, bundle);
      first_tasks_.push_back(first_tasks_.back() + tiled.tasks());
      worker_words_ = std::max(worker_words_, plan.workspace.words());
      cycles += plan.cycles * plan.workers;
    }
    workers_ = plans_.size() == 1 ? plans_[0].workers : useful_workers(cycles, machine);
  }

  Index words() const { return tiled_[0].partial_words() + workers_ * worker_words_; }

  void run(float* memory) const {
    float* const spaces = memory + tiled_[0].partial_words();
    parallel_for(first_tasks_.back(), workers_, [&](Index task, int worker) {
      const Index i = std::ranges::upper_bound(first_tasks_, task) - first_tasks_.begin() - 1;
      tiled_[i].multiply(task - first_tasks_[i], memory,
                         plans_[i].workspace.at(spaces + worker * worker_words_, 0));
    });
    tiled_[0].join(memory);
  }

 private:
  static bool is_plain(const ConvParts& parts) { return !parts.a && !parts.b && !parts.rows; }

  /// Only a lone product may split K. Several are cut finer than their shares, to end together.
  Plan plan_for(const ConvProduct& product, double work, const Machine& machine) const {
    const bool is_alone = products_.size() == 1;
    // The stream loop reloads its accumulators every few pixels, which only a few rows can afford.
    constexpr Index most_streamed_rows = 12;
    const bool packs =
        product.parts.sums_pixels && std::min(product.gemm.m, product.gemm.n) > most_streamed_rows;
    if (is_alone && is_plain(product.parts) && !packs) return plan_gemm(product.gemm, machine);
    const double workers = std::ceil(3 * machine.threads * work_of(product.gemm) / work);
    return plan_packed(
        product.gemm,
        {product.parts.a.has_value(), product.parts.b.has_value(), product.parts.broadcasts_a},
        machine, std::min<double>(workers, machine.threads), is_alone);
  }

  std::vector<ConvProduct> products_;
  std::vector<Plan> plans_;
  std::vector<TiledProduct> tiled_;
  std::vector<Index> first_tasks_ = {0};
  Index worker_words_ = 0;
  int workers_ = 1;
};

}  // namespace

void ConvProduct::set_out_axes(const Axes& rows, const Axes& columns) {
  if (rows.stride() && columns.stride()) {
    gemm.out.row_stride = *rows.stride();
    gemm.out.column_stride = *columns.stride();
    return;
  }
  parts.rows = nest_of(rows);
  parts.columns = nest_of(columns);
  // The planner learns only along which side vectors are stored best.
  const auto vectors_per_element = [](const Nest& nest) {
    const Index stride = std::abs(nest.strides[0]);
    return 1.0 * std::clamp<Index>(stride, 1, line_words) / std::min(nest.extents[0], line_words);
  };
  const bool along_columns = vectors_per_element(*parts.rows) < vectors_per_element(*parts.columns);
  gemm.out.row_stride = along_columns ? 1 : 0;
  gemm.out.column_stride = along_columns ? 0 : 1;
}

void add_products(Passes& passes, std::vector<ConvProduct> products, const Machine& machine) {
  if (products.empty()) return;
  const auto& pass = passes.make<SharedPass>(std::move(products), machine);
  passes.add(pass.words(), [&pass](float* memory) { pass.run(memory); });
}

}  // namespace wootz::detail::cpu
