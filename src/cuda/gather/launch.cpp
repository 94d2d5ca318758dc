#include "cuda/gather/launch.h"

#include "cuda/gemm/arguments.h"
#include "cuda/gemm/source.h"
#include "cuda/runtime/scratch.h"
#include "wootz/kernels/routes.h"

namespace wootz::detail::cuda {
namespace {

/// One call: its tables, the kernel that fills them, and the main loop.
class Call {
 public:
  Call(const RoutedSetup& setup, const std::vector<Kernel>& kernels, const Context& context)
      : setup_(setup),
        problem_(setup.problem),
        gemm_(problem_.gemm),
        main_(setup.main),
        results_(gemm_.batch_count()),
        router_(kernels[0]),
        loop_(kernels[1]),
        context_(context) {}

  void pick() const {
    const Scratch scratch(results_ * sizeof(kernels::Pick), gemm_.device, context_);
    const kernels::PickParams params{
        .route = route(),
        .begins = problem_.begins ? index_array(*problem_.begins) : kernels::IndexArray{},
        .end_offset = problem_.end_offset,
        .depth = gemm_.k,
        .step_depth = main_.plan.tile.depth_bytes / size_of(main_.element),
        .picks = reinterpret_cast<kernels::Pick*>(scratch.data())};
    launch_router(0, 0, &params);
    launch_tiles(main_, kernels::PickedScheduler{{main_.work, {}}, params.picks}, {}, loop_,
                 context_);
  }

  void group() const {
    const TileShape& tile = main_.plan.tile;
    const std::int64_t row_tiles = setup_.most_row_tiles();
    const std::int64_t slots = row_tiles * tile.rows;
    const Scratch scratch(3 * slots * sizeof(int64) + (row_tiles + 1) * sizeof(kernels::Band),
                          gemm_.device, context_);
    auto* lists = reinterpret_cast<int64*>(scratch.data());
    auto* bands = reinterpret_cast<kernels::Band*>(lists + 3 * slots);
    const kernels::GroupParams params{
        .route = route(),
        .a = setup_.arrays.a.array,
        .c = setup_.arrays.c.array,
        .lists = {lists, lists + slots, lists + 2 * slots},
        .bands = bands,
        .row_tiles = reinterpret_cast<uint32*>(bands + row_tiles),
        .claimed_tiles = reinterpret_cast<uint32*>(bands + row_tiles) + 1,
        .tile_rows = static_cast<uint32>(tile.rows),
        .band_tiles = static_cast<uint32>(band_elements / tile.rows),
        .sorters = static_cast<uint32>(std::min<std::int64_t>(
            ceil_div<std::int64_t>(results_, 256), ceil_div(main_.gpu.multiprocessors, 2)))};
    launch_router(params.sorters, kernels::group_shared_bytes, &params);

    const kernels::GroupedScheduler scheduler{
        .bands = bands,
        .row_tiles = params.row_tiles,
        .claimed_tiles = params.claimed_tiles,
        .column_tiles = kernels::FastDivisor::of(main_.work.cluster_columns()),
        .tile_rows = static_cast<uint32>(tile.rows),
        .tile_columns = static_cast<uint32>(tile.columns),
        .steps = main_.work.k_steps};
    kernels::EpilogueParams epilogue = epilogue_params(main_, {});
    epilogue.output.lists = params.lists;
    const auto launch = [&]<class B>(const B& b) {
      const kernels::GemmParams<kernels::GroupedScheduler, kernels::ListedOperand, B> loop_params{
          {gemm_.a.data, lists, gemm_.a.column_stride, gemm_.k}, b, epilogue, scheduler};
      loop_.launch(main_loop_shape(main_, setup_.most_tiles(), loop_), context_.stream,
                   &loop_params);
    };
    main_.plan.loop == Loop::hopper ? launch(mapped_operand(main_, Side::b))
                                    : launch(strided_operand(main_, Side::b));
  }

 private:
  kernels::IndexArray index_array(const Integers& integers) const {
    const bool is_signed = integers.dtype >= DType::int8 && integers.dtype <= DType::int64;
    return {integers.data, static_cast<int>(size_of(integers.dtype)), is_signed,
            flat_layout(gemm_.batch, integers.strides)};
  }

  kernels::Choice choice(const std::optional<Selection>& selection, const Stack& stack) const {
    if (!selection) return {{}, results_, flat_layout(gemm_.batch, stack.steps)};
    const bool is_read = stack.array.data != nullptr && selection->count() > 0;
    return {index_array(selection->indices), selection->count(),
            is_read ? flat_layout(selection->shape, stack.steps) : kernels::FlatLayout{}};
  }

  kernels::RouteParams route() const {
    const auto& [a, b, c, out] = setup_.arrays;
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

  void launch_router(unsigned sorters, unsigned shared_bytes, const void* params) const {
    // Each result needs a thread, and filling a large one needs the card's bandwidth.
    const std::int64_t for_bytes = std::min<std::int64_t>(results_ * gemm_.m * gemm_.n >> 15,
                                                          main_.gpu.multiprocessors - sorters);
    const std::int64_t fillers =
        std::max(ceil_div<std::int64_t>(results_, kernels::route_threads), for_bytes);
    router_.launch({.blocks = sorters + static_cast<unsigned>(fillers),
                    .threads = kernels::route_threads,
                    .shared_bytes = shared_bytes,
                    .overlaps_prior = main_.gpu.hopper},
                   context_.stream, params);
  }

  const RoutedSetup& setup_;
  const RoutedProblem& problem_;
  const GemmProblem& gemm_;
  const GemmSetup& main_;
  std::int64_t results_;
  const Kernel& router_;
  const Kernel& loop_;
  const Context& context_;
};

}  // namespace

LoadedRouted::LoadedRouted(const RoutedProblem& problem, const GemmPlan& plan)
    : plan_(plan),
      kernels_(load_kernels(
          RoutedSetup(problem, plan, gpu_properties(problem.gemm.device.index)).main)) {}

void LoadedRouted::launch(const RoutedProblem& problem, const Context& context) const {
  const RoutedSetup setup(problem, plan_, gpu_properties(problem.gemm.device.index));
  const Call call(setup, kernels_, context);
  setup.main.lists_rows() ? call.group() : call.pick();
}

}  // namespace wootz::detail::cuda
