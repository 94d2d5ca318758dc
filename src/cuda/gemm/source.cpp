#include "cuda/gemm/source.h"

#include <array>
#include <sstream>

#include "wootz/kernels/routes.h"

namespace wootz::detail::cuda {
namespace {

using std::string;

template <class... Parts>
string join(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  ((text << std::boolalpha) << ... << parts);
  return text.str();
}

const char* spell(DType dtype) { return dtype == DType::float32 ? "float" : to_string(dtype); }

string spell(Activation activation) {
  constexpr std::array names{"none", "relu", "gelu", "gelu_tanh", "silu"};
  return join("Activation::", names.at(static_cast<int>(activation)));
}

string spell_addend(const GemmSetup& setup) {
  if (setup.addend == Addend::none) return "NoAddend";
  if (setup.addend == Addend::bias) return "BiasAddend<MMA, Fused::C>";
  if (setup.addend == Addend::ring) return "RingAddend<MMA, Fused::C, TileA, TileB>";
  return join("GlobalAddend<MMA, Fused::C, ", setup.addend == Addend::pairs, ", ",
              setup.lists_rows(), ">");
}

string spell(Access access) {
  constexpr std::array names{"aligned", "contiguous", "elements"};
  return join("Access::", names.at(static_cast<int>(access)));
}

/// A kernel that runs `Body<Config>`, with the compiler checking the host's idea of its resources.
struct Entry {
  string name;
  string body;
  std::vector<string> headers;
  string config;
  int threads;
  int shared_bytes;
  int resident_blocks = 1;  ///< Per multiprocessor. It caps the registers.

  KernelSource source() const {
    string text;
    for (const string& header : headers) text += join("#include \"wootz/", header, "\"\n");
    text += join(
        "namespace wootz::tile {}\nusing namespace wootz;\nusing namespace tile;\nusing namespace "
        "kernels;\n",
        "struct Config {\n", config, "};\nusing Body = ", body, "<Config>;\n",
        "static_assert(Body::threads == ", threads, " && sizeof(Body::Shared) <= ", shared_bytes,
        ");\n", "extern \"C\" __global__ void __launch_bounds__(Body::threads, ", resident_blocks,
        ")\n", name, "(const __grid_constant__ Body::Params params) { Body::run(params); }\n");
    return {name, text};
  }
};

string fusion(const GemmProblem& problem, bool writes_parts) {
  const GemmProblem plain;
  const GemmProblem& fused = writes_parts ? plain : problem;
  return join("using Fused = Fusion<", spell(problem.out.dtype), ", ", fused.alpha != 1.0F, ", ",
              fused.has_c() ? spell(fused.c.dtype) : "void", ", ", spell(fused.activation), ">;\n");
}

KernelSource dots_source(const char* name, const string& terms, const GemmProblem& problem) {
  const string config = join("using Terms = ", terms, ";\n", fusion(problem, false));
  return Entry{name,   "DotProducts",        {"kernels/dot_products.cuh"},
               config, kernels::dot_threads, kernels::dot_shared_bytes,
               4}
      .source();
}

KernelSource repack_source(const GemmSetup& setup, const Stack& original, const Stack& copy) {
  const bool splits = setup.plan.makes_pieces();
  const DType element = setup.repack_element();
  const Stack from = copy.row_major() ? original : original.transposed();
  const char* order = from.row_major() ? "strided_rows" : "columns";
  if (from.contiguous_rows() && from.dtype == element) order = "contiguous_rows";
  const string config =
      join("using Source = ", spell(from.dtype), ";\nusing Element = ", spell(element), ";\n",
           "static constexpr RepackOrder order = RepackOrder::", order, ";\n",
           "static constexpr bool splits_floats = ", splits, ";\n");
  return Entry{"wootz_repack",
               "Repack",
               {"kernels/repack.cuh"},
               config,
               kernels::repack_threads,
               kernels::repack_shared_bytes(size_of(element)),
               6}
      .source();
}

string operand(const GemmSetup& setup, bool is_a) {
  const Stack& stack = is_a ? setup.stacks.a : setup.stacks.b;
  const char* name = is_a ? "A" : "B";
  const string tile_and_side = join("Tile", name, ", Side::", is_a ? "a" : "b");
  const Access access = is_a ? setup.a_access : setup.b_access;
  const bool is_listed = is_a && setup.lists_rows();
  string loader = join("StridedLoader<", tile_and_side, ", ", setup.threads, ", ", spell(access),
                       ", ", spell(stack.dtype), ">");
  if (setup.plan.loop == Loop::hopper) {
    loader =
        join("TmaLoader<", tile_and_side, ", ", setup.plan.schedule == Schedule::segmented, ">");
  }
  if (is_listed)
    loader = join("GatherLoader<TileA, ", access == Access::aligned, ", ", spell(stack.dtype), ">");
  return join("using Tile", name, " = OperandTile<", spell(setup.element), ", ",
              is_a ? setup.plan.tile.rows : setup.plan.tile.columns,
              ", Major::", is_listed || stack.row_major() ? "k" : "mn", ", ",
              setup.plan.tile.depth_bytes / size_of(setup.element), ">;\nusing Loader", name, " = ",
              loader, ";\n");
}

KernelSource tiled_source(const GemmSetup& setup) {
  const GemmPlan& plan = setup.plan;
  const bool hopper = plan.loop == Loop::hopper;
  const bool split = plan.makes_pieces();
  constexpr std::array schedulers{"Dense", "Picked", "Picked", "Grouped"};
  constexpr std::array products{"fma", "fma", "tf32", "split", "fma"};
  const string mma =
      hopper ? join("WarpgroupMMA<TileA, TileB, ", plan.tile.warps() / 4, ">")
             : join("BlockMMA<TileA, TileB, ", plan.tile.warp_rows, ", ", plan.tile.warp_columns,
                    ", FloatProducts::", products.at(static_cast<int>(plan.arithmetic)), ">");
  const string store =
      join("StagedStore<MMA, Fused::Out, StagingOptions{.tma = ", setup.tma_store,
           ", .deferred = ", setup.deferred_store, ", .buffers = ", setup.store_buffers,
           ", .listed = ", setup.lists_rows(), "}>");
  string config = join(
      "using Scheduler = ", schedulers.at(static_cast<int>(plan.schedule)), "Scheduler;\n",
      operand(setup, true), operand(setup, false), "using MMA = ", mma, ";\n",
      "using KStep = ", split ? "SplitFloatStep" : "PlainStep", "<MMA>;\n",
      fusion(setup.problem, plan.splits > 1), "using Epilogue = kernels::Epilogue<MMA, Fused, ",
      spell_addend(setup), ", ", store, ", ", plan.schedule == Schedule::dense, ">;\n",
      "static constexpr int stages = ", setup.stages, ";\n");
  Entry entry{"wootz_portable_gemm",
              "PortableGemm",
              {"kernels/portable_gemm.cuh", "kernels/strided_loader.cuh", "tile/block_mma.cuh"},
              config,
              setup.threads,
              setup.shared_bytes,
              setup.resident_blocks};
  if (hopper) {
    entry.name = "wootz_hopper_gemm";
    entry.body = "HopperGemm";
    entry.headers = {"kernels/hopper_gemm.cuh", "kernels/tma_loader.cuh", "tile/warpgroup_mma.cuh"};
    entry.config += join("static constexpr int teams = ", plan.tile.teams, ";\n");
  }
  entry.headers.emplace_back(split ? "kernels/split_float.cuh" : "kernels/plain_step.cuh");
  entry.headers.emplace_back("kernels/epilogue.cuh");
  if (plan.schedule != Schedule::dense) entry.headers.emplace_back("kernels/routes.h");
  if (setup.lists_rows()) entry.headers.emplace_back("kernels/gather_loader.cuh");
  return entry.source();
}

KernelSource routing_source(bool groups) {
  return Entry{groups ? "wootz_group_rows" : "wootz_pick_matrices",
               groups ? "GroupRows" : "PickMatrices",
               {groups ? "kernels/group_rows.cuh" : "kernels/pick_matrices.cuh"},
               "",
               kernels::route_threads,
               kernels::group_shared_bytes}
      .source();
}

}  // namespace

std::vector<KernelSource> kernel_sources(const GemmSetup& setup) {
  const GemmProblem& problem = setup.problem;
  const GemmStacks& original = setup.given;
  std::vector<KernelSource> sources;
  if (setup.plan.schedule != Schedule::dense) sources.push_back(routing_source(setup.lists_rows()));
  if (setup.plan.repack_a) sources.push_back(repack_source(setup, original.a, setup.stacks.a));
  if (setup.plan.repack_b) sources.push_back(repack_source(setup, original.b, setup.stacks.b));
  if (setup.plan.loop == Loop::dots) {
    const string terms =
        join("ProductTerms<", spell(problem.a.dtype), ", ", spell(problem.b.dtype), ">");
    sources.push_back(dots_source("wootz_dot_products", terms, problem));
  } else {
    sources.push_back(tiled_source(setup));
  }
  if (setup.plan.splits > 1)
    sources.push_back(dots_source("wootz_sum_parts", "PartTerms", problem));
  return sources;
}

}  // namespace wootz::detail::cuda
