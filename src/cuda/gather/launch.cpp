#include "cuda/gather/plan.h"
#include "cuda/gemm/call.h"
#include "cuda/operators.h"
#include "wootz/kernels/gather/params.h"

namespace wootz::detail::cuda {
namespace {

constexpr const char* routed_schedulers = "kernels/gather/params.h";

/// One call: the kernel that fills its tables, and the main loop.
class RoutedCall {
 public:
  RoutedCall(const RoutedProblem& problem, const RoutedPlan& plan, Queue& queue)
      : problem_(problem), plan_(plan), queue_(queue) {}

  void pick() {
    GemmCall call(setup_, queue_, results_ * sizeof(kernels::Pick));
    const kernels::PickParams params{
        .route = route(),
        .begins = problem_.begins ? index_array(*problem_.begins) : kernels::IndexArray{},
        .end_offset = problem_.end_offset,
        .depth = gemm_.k,
        .step_depth = plan_.depth(gemm_.a.dtype),
        .picks = reinterpret_cast<kernels::Pick*>(call.tables)};
    queue_.launch(
        [] {
          return KernelText({"PickMatrices", "kernels/gather/pick_matrices.cuh"});
        },
        {kernels::route_threads}, fillers(0), params);
    call.launch_loop(
        [](LoopParts& parts) {
          parts.scheduler = {"PickedScheduler", routed_schedulers};
        },
        kernels::PickedScheduler{{setup_.work, {}}, params.picks});
  }

  void group() {
    const TileShape& tile = plan_.tile;
    const std::int64_t row_tiles = most_row_tiles(problem_, plan_);
    const std::int64_t slots = row_tiles * tile.rows;
    GemmCall call(setup_, queue_,
                  3 * slots * sizeof(int64) + (row_tiles + 1) * sizeof(kernels::Band));
    auto* lists = reinterpret_cast<int64*>(call.tables);
    auto* bands = reinterpret_cast<kernels::Band*>(lists + 3 * slots);
    const kernels::GroupParams params{
        .route = route(),
        .a = arrays_.a.array,
        .c = arrays_.c.array,
        .lists = {lists, lists + slots, lists + 2 * slots},
        .bands = bands,
        .row_tiles = reinterpret_cast<uint32*>(bands + row_tiles),
        .claimed_tiles = reinterpret_cast<uint32*>(bands + row_tiles) + 1,
        .tile_rows = static_cast<uint32>(tile.rows),
        .band_tiles = static_cast<uint32>(setup_.needs.band_elements / tile.rows),
        .sorters = static_cast<uint32>(std::min<std::int64_t>(
            ceil_div<std::int64_t>(results_, 256), ceil_div(setup_.gpu.multiprocessors, 2)))};
    queue_.launch(
        [] {
          return KernelText({"GroupRows", "kernels/gather/group_rows.cuh"});
        },
        {kernels::route_threads, kernels::group_shared_bytes},
        params.sorters + fillers(params.sorters), params);

    const kernels::GroupedScheduler scheduler{
        .bands = bands,
        .row_tiles = params.row_tiles,
        .claimed_tiles = params.claimed_tiles,
        .column_tiles = kernels::FastDivisor::of(setup_.work.cluster_columns()),
        .tile_rows = static_cast<uint32>(tile.rows),
        .tile_columns = static_cast<uint32>(tile.columns),
        .steps = setup_.work.k_steps};
    const auto exchange = [&](LoopParts& parts) {
      parts.scheduler = {"GroupedScheduler", routed_schedulers};
      parts.loader_a = {join("GatherLoader<TileA, ", setup_.a.access == Access::aligned, ", ",
                             spell(gemm_.a.dtype), ">"),
                        "kernels/gather/gather_loader.cuh"};
    };
    call.output.lists = params.lists;
    call.most_tiles = row_tiles * setup_.work.cluster_columns();
    call.launch_loop(exchange, scheduler,
                     kernels::ListedOperand{gemm_.a.data, lists, gemm_.a.column_stride, gemm_.k});
  }

 private:
  kernels::IndexArray index_array(const Integers& integers) const {
    return {integers.data, static_cast<int>(size_of(integers.dtype)), is_signed(integers.dtype),
            flat_layout(gemm_.batch, integers.strides)};
  }

  kernels::Choice choice(const std::optional<Selection>& selection, const Stack& stack) const {
    if (!selection) return {{}, results_, flat_layout(gemm_.batch, stack.steps)};
    const bool is_read = stack.array.data != nullptr && selection->count() > 0;
    return {index_array(selection->indices), selection->count(),
            is_read ? flat_layout(selection->shape, stack.steps) : kernels::FlatLayout{}};
  }

  kernels::RouteParams route() const {
    const auto& [a, b, c, out] = arrays_;
    return {.a = choice(problem_.a, a),
            .b = choice(problem_.b, b),
            .c = choice(problem_.c, c),
            .out_batch = flat_layout(gemm_.batch, out.steps),
            .out = out.array,
            .rows = gemm_.m,
            .columns = gemm_.n,
            .results = static_cast<uint32>(results_),
            .out_bytes = static_cast<int>(size_of(out.dtype))};
  }

  /// The blocks that route and fill in. Each result needs a thread, and filling a large one needs
  /// the card's bandwidth.
  std::int64_t fillers(std::int64_t sorters) const {
    const std::int64_t for_bytes =
        std::min(results_ * gemm_.m * gemm_.n >> 15, queue_.gpu.multiprocessors - sorters);
    return std::max(ceil_div<std::int64_t>(results_, kernels::route_threads), for_bytes);
  }

  const RoutedProblem& problem_;
  const RoutedPlan& plan_;
  Queue& queue_;
  const GemmProblem& gemm_ = problem_.gemm;
  std::int64_t results_ = gemm_.batch_count();
  GemmStacks arrays_ = arrays_of(problem_);
  GemmSetup setup_ = setup_of(problem_, plan_, queue_.gpu);
};

}  // namespace

void enqueue(const RoutedProblem& problem, const RoutedPlan& plan, Queue& queue) {
  RoutedCall call(problem, plan, queue);
  plan.schedule == Schedule::grouped ? call.group() : call.pick();
}

void gather_mm(const GatherProblem& problem, const Context& context) {
  run_planned(RoutedProblem(problem), problem.gemm.device, context);
}

void segmented_mm(const SegmentedProblem& problem, const Context& context) {
  run_planned(RoutedProblem(problem), problem.gemm.device, context);
}

}  // namespace wootz::detail::cuda
