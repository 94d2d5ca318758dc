#include "cuda/conv/gradient_planner.h"

#include "cuda/conv/depthwise_gradient.h"
#include "cuda/conv/gradient_product.h"
#include "cuda/conv/reduce.h"
#include "cuda/conv/sums.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/cost.h"
#include "ops/broadcast.h"
#include "ops/conv_backward.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

// Beside the tiles of plain products, for layers of up to 64 filters.
constexpr std::array flat_tiles{TileShape{.rows = 64, .columns = 192, .warp_rows = 4},
                                TileShape{.rows = 64, .columns = 256, .warp_rows = 4}};

void check_gradient_limits(const ConvProblem& problem) {
  check_limits(problem);
  const int64_t most = std::max(
      problem.pixels(), problem.groups * problem.filters * problem.taps() * problem.channels);
  if (most > 1 << 30) {
    throw ValueError(
        join("convolution: on a GPU, the gradients of a weight and a bias take at most 2^30 pixels "
             "of the result and as many weights, not ",
             most, "; split the call"));
  }
}

class WeightCandidates {
 public:
  WeightCandidates(const ConvProblem& problem, const GpuProperties& gpu)
      : problem_(problem), gpu_(gpu) {
    WeightPlan plan;
    for (const Arithmetic arithmetic :
         arithmetics_for(problem.input.dtype, problem.out.dtype, problem.precision)) {
      if (arithmetic == Arithmetic::pieces)
        continue;  // They lie along K, and here channels do not.
      plan.arithmetic = arithmetic;
      for (const Loop loop : {Loop::portable, Loop::hopper}) {
        plan.loop = loop;
        add_ways(plan);
      }
      if (arithmetic != Arithmetic::tf32) continue;
      WeightPlan turned = plan;
      turned.b_in_registers = true;
      add_ways(turned);
    }
  }

  std::vector<WeightPlan> plans;

 private:
  void add_ways(WeightPlan plan) {
    for (const int joined : joinings(problem_)) {
      plan.joined = joined;
      plan.piece_bytes = piece_bytes_for(plan.arithmetic, joined * problem_.channels);
      add_tiles(plan);
    }
    if (!GradientProduct::is_plain(problem_)) return;
    plan.unfolds = false;
    add_tiles(plan);
  }

  void add_tiles(const WeightPlan& plan) {
    if (plan.loop == Loop::hopper && !gpu_.hopper) return;
    const GradientProduct product(problem_, plan);
    if (!product.is_possible()) return;
    if (plan.b_in_registers) {
      for (const TileShape& tile : tf32_register_tiles()) add_tile(product, plan, tile);
      return;
    }
    for (const TileShape& tile : tiles_of(plan.loop)) add_tile(product, plan, tile);
    if (plan.loop != Loop::hopper || plan.joined * problem_.filters > 64) return;
    for (const TileShape& tile : flat_tiles) add_tile(product, plan, tile);
  }

  /// Copies the result's gradient unless its pixels are adjacent. Returns whether the plan is of
  /// use.
  bool choose_copy(const GradientProduct& product, WeightPlan& plan) const {
    const GemmSetup setup = product.setup(plan, gpu_);
    const Stack& gradient = setup.a.given;
    plan.repack_a = gradient.dtype != DType::float32 || !gradient.fits_tensor_map();
    return !setup.b.k_major && (plan.unfolds || gradient.distinct == 1 || !plan.repack_a) &&
           plan.tile.rows < 2 * std::max<int64_t>(setup.problem.m, 64);
  }

  void add_tile(const GradientProduct& product, WeightPlan plan, const TileShape& tile) {
    plan.tile = tile;
    if (plan.b_in_registers && !choose_copy(product, plan)) return;
    const GemmSetup setup = product.setup(plan, gpu_);
    const auto can_read = [&](const Operand& operand) {
      return plan.loop != Loop::hopper ||
             (operand.stored.dtype == operand.element &&
              (operand.k_major || !plan.needs_k_major(operand.extent) ||
               (plan.b_in_registers && &operand == &setup.b)));
    };
    if (tile.depth_bytes < 128 || tile.columns >= 4 * std::max<int64_t>(setup.problem.n, 16) ||
        !suits(plan, setup.problem, gpu_) || !setup.fits() || !can_read(setup.a) ||
        !can_read(setup.b) || !setup.reads_operands()) {
      return;
    }
    for (const int count : split_counts(setup.work.tiles(), setup.work.k_steps,
                                        plan.loop == Loop::hopper ? 1 : 4, gpu_)) {
      plan.splits = count;
      plans.push_back(plan);
    }
  }

  const ConvProblem& problem_;
  const GpuProperties& gpu_;
};

}  // namespace

WeightGradientProblem bias_gradient(const ConvBackwardProblem& problem) {
  const ConvProblem& forward = problem.forward;
  WeightGradientProblem bias{{.device = forward.device,
                              .batch = forward.batch,
                              .groups = forward.groups * forward.filters,
                              .channels = 1,
                              .filters = 1,
                              .weight = {problem.d_bias.data, problem.d_bias.dtype},
                              .weight_group_stride = problem.d_bias.channel_stride,
                              .out = forward.out}};
  // Long rows leave the fewest runs part empty.
  Dims shape = pixel_shape(forward);
  Dims strides = out_pixel_strides(forward);
  shape[0] = 1;
  join_axes(shape, {&strides});
  for (int i = 0; i < shape.size(); ++i) {
    bias.axes[3 - shape.size() + i] = {
        .input = shape[i], .output = shape[i], .out_stride = strides[i]};
  }
  return bias;
}

WeightGradientProblem unfolding_less(const WeightGradientProblem& problem) {
  const bool has_few_filters = problem.filters <= 32 && 2 * problem.filters <= problem.channels;
  if (!has_few_filters || problem.taps() == 1 || problem.pixels() == 0) return problem;
  const ConvProblem other = transposed(problem);
  return other.has_spacing() || other.pixels() > 2 * problem.pixels()
             ? problem
             : WeightGradientProblem{other};
}

std::string to_string(const WeightPlan& plan) {
  if (plan.loop == Loop::own) return join("depthwise run=", plan.run);
  return join(to_string(plan, ""), plan.unfolds ? "" : " plain",
              plan.joined > 1 ? join(" joined=", plan.joined) : "");
}

std::vector<WeightPlan> candidate_plans(const WeightGradientProblem& problem,
                                        const GpuProperties& gpu) {
  check_gradient_limits(problem);
  if (problem.pixels() == 0) return {{}};
  std::vector<WeightPlan> plans;
  if (problem.input.data != nullptr && (problem.channels > 1 || problem.groups == 1)) {
    plans = WeightCandidates(problem, gpu).plans;
  }
  if (problem.channels == 1)
    std::ranges::copy(DepthwiseGradientLoop::plans(problem), std::back_inserter(plans));
  return plans;
}

double estimate_microseconds(const WeightGradientProblem& problem, const WeightPlan& plan,
                             const GpuProperties& gpu) {
  if (problem.pixels() == 0) return 0;
  if (plan.loop == Loop::own) return DepthwiseGradientLoop(problem, plan.run).microseconds(gpu);
  return GradientProduct(problem, plan).microseconds(plan, gpu);
}

void enqueue(const WeightGradientProblem& problem, const WeightPlan& plan, Queue& queue) {
  if (problem.pixels() == 0)
    return weight_sums(problem, {}).launch(problem.weight, {}, Activation::none, queue);
  if (plan.loop == Loop::own) return DepthwiseGradientLoop(problem, plan.run).launch(queue);
  GradientProduct(problem, plan).launch(plan, queue);
}

}  // namespace wootz::detail::cuda
