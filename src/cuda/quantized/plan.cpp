#include "cuda/quantized/plan.h"

#include <numeric>

#include "cuda/quantized/coded.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

/// Each warp decodes columns of its own, for all the rows. Few rows leave room for a deep stage,
/// whose longer runs of words memory serves better.
constexpr TileShape shape(int rows, int columns, int warps, int depth_bytes, int resident_blocks) {
  return {rows, columns, 1, warps, false, depth_bytes, resident_blocks};
}

constexpr std::array hopper_tiles{
    shape(16, 128, 8, 512, 1),  shape(16, 128, 8, 512, 2),   shape(16, 192, 12, 512, 1),
    shape(32, 64, 4, 512, 2),   shape(32, 128, 8, 256, 2),   shape(32, 192, 12, 512, 1),
    shape(48, 128, 8, 256, 2),  shape(64, 128, 8, 256, 1),   shape(64, 192, 12, 256, 1),
    shape(128, 128, 8, 256, 1), shape(128, 192, 12, 256, 1), shape(128, 256, 8, 128, 1),
    shape(256, 128, 8, 128, 1)};

constexpr std::array portable_tiles{shape(16, 64, 4, 256, 4),  shape(16, 128, 4, 256, 4),
                                    shape(16, 256, 4, 256, 2), shape(32, 128, 4, 256, 3),
                                    shape(64, 128, 4, 256, 2), shape(128, 128, 4, 128, 2)};

constexpr std::array float_tiles{shape(16, 128, 4, 512, 3), shape(32, 128, 4, 512, 2)};

class QuantizedCandidates {
 public:
  QuantizedCandidates(const QuantizedProblem& problem, const GpuProperties& gpu)
      : problem_(problem), gpu_(gpu) {
    if (!problem.is_gathered()) {
      add_loops({});
      if (!problem.product.gemm.batch_invariant) add_gemv();
      return;
    }
    for (const Schedule schedule : schedules_for({problem.product})) add_loops({{}, schedule});
  }

  std::vector<CodedPlan> plans;

 private:
  void add_gemv() {
    using namespace kernels;
    const GemmProblem& gemm = problem_.product.gemm;
    const std::int64_t blocks = ceil_div<std::int64_t>(gemm.n, gemv_columns) * gemm.batch_count();
    const CodedMatrices& weights = problem_.weights;
    const std::int64_t step = weights.scales.column_stride;
    const bool has_near_terms = (step == 0 || step == 1) && (weights.biases.data == nullptr ||
                                                             weights.biases.column_stride == step);
    if (!has_near_terms || !problem_.packs_k || !is_half(gemm.a.dtype) || gemm.m > gemv_rows ||
        gemm.k % gemv_run != 0 || blocks > grid_limit || arrays_.b.dtype != DType::uint32 ||
        !arrays_.a.aligned_rows(16) || !arrays_.b.aligned_rows(std::gcd(16, 4 * weights.bits))) {
      return;
    }
    for (const int warps : {8, 16}) {
      plans.push_back({{.arithmetic = Arithmetic::half,
                        .tile = shape(gemv_rows, gemv_columns, warps, 128, 32 / warps)}});
    }
  }

  void add_loops(CodedPlan plan) {
    const GemmProblem& gemm = problem_.product.gemm;
    plan.loop = Loop::portable;
    if (!is_half(gemm.a.dtype)) {
      plan.arithmetic = gemm.precision == Precision::tf32 ? Arithmetic::tf32 : Arithmetic::split;
      // A split product starts again where any row of a warp is not finite.
      if (gemm.batch_invariant) plan.arithmetic = Arithmetic::fma;
      return add_tiles(plan, float_tiles);
    }
    plan.arithmetic = Arithmetic::half;
    plan.b_in_registers = true;
    add_tiles(plan, portable_tiles);
    plan.loop = Loop::hopper;
    if (gpu_.hopper) add_tiles(plan, hopper_tiles);
  }

  void add_tiles(CodedPlan plan, std::span<const TileShape> tiles) {
    for (const TileShape& tile : tiles) {
      plan.tile = tile;
      const GemmSetup setup = setup_of(problem_, arrays_, plan, gpu_);
      if (is_possible(plan, setup)) add_splits(plan, setup);
    }
  }

  bool is_possible(const CodedPlan& plan, const GemmSetup& setup) const {
    const TileShape& tile = plan.tile;
    const bool has_whole_vectors = (problem_.packs_k ? setup.b.depth : setup.b.extent) % 4 == 0;
    // Wide warps share the scales of a row of K.
    const bool is_wide = tile.columns > 32 * tile.warp_columns;
    if (!has_whole_vectors || !setup.fits() || (is_wide && problem_.packs_k) ||
        (tile.rows > 16 && tile.rows >= 4 * setup.problem.m)) {
      return false;
    }
    if (plan.loop == Loop::hopper && !hopper_reads(plan, setup)) return false;
    return can_count_tiles(problem_.product, plan, setup);
  }

  bool hopper_reads(const CodedPlan& plan, const GemmSetup& setup) const {
    const std::optional<Selection>& rows = problem_.product.a;
    if (rows && rows->count() == 0) return false;
    const bool reads_a =
        plan.is_grouped() ? setup.a.access == Access::aligned : is_mapped(arrays_.a);
    return reads_a && arrays_.b.dtype == DType::uint32 &&
           (problem_.packs_k ? is_mapped(arrays_.b)
                             : !arrays_.b.row_major() && is_mapped(arrays_.b.transposed()));
  }

  void add_splits(CodedPlan plan, const GemmSetup& setup) {
    const int steps = plan.splittable_steps(setup);
    for (const int count :
         split_counts(setup.work.tiles(), steps, plan.tile.resident_blocks, gpu_)) {
      plan.splits = count;
      plans.push_back(plan);
    }
  }

  const QuantizedProblem& problem_;
  const GpuProperties& gpu_;
  GemmStacks arrays_ = arrays_of(problem_);
};

int producer_registers(const CodedPlan& plan) {
  if (plan.tile.resident_blocks > 1 && plan.tile.warps() > 4) return 48;
  return plan.tile.accumulators_per_thread() < 128 || plan.is_grouped() ? 56 : 40;
}

}  // namespace

GemmStacks arrays_of(const QuantizedProblem& problem) {
  const GatherProblem& product = problem.product;
  GemmStacks arrays = arrays_of(product);
  const Stack words = words_of(problem.weights);
  arrays.b = problem.packs_k ? words : words.transposed();
  arrays.b.steps = position_steps(product.gemm.b, product.b);
  return arrays;
}

GemmSetup setup_of(const QuantizedProblem& problem, const GemmStacks& arrays, const CodedPlan& plan,
                   const GpuProperties& gpu) {
  const PartNeeds needs{.a_access = arrays.a.aligned_rows(16) ? Access::aligned : Access::elements,
                        .b_packing = Packing{problem.weights.bits, problem.packs_k},
                        .producer_registers = producer_registers(plan),
                        .has_own_step = true};
  return coded_setup(problem.product, arrays, plan, gpu, needs);
}

std::vector<CodedPlan> candidate_plans(const QuantizedProblem& problem, const GpuProperties& gpu) {
  const GemmProblem& gemm = problem.product.gemm;
  std::vector<CodedPlan> plans;
  if (std::max(gemm.n, gemm.k) < std::int64_t{1} << 31)
    plans = QuantizedCandidates(problem, gpu).plans;
  if (!plans.empty()) return plans;
  throw ValueError(join(problem.is_gathered() ? "gather_qmm" : "quantized_matmul",
                        ": on a GPU, N and K must be below 2^31 and the result must have under "
                        "2^31 tiles; split the call"));
}

void outline(QuantizedProblem& problem, Outline& outliner) {
  outline_routes(problem.product, outliner);
  outline_coded(problem.weights, outliner);
}

}  // namespace wootz::detail::cuda
