#include "cuda/gemm/source.h"

#include <array>
#include <sstream>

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

const char* spell(Addend addend) {
  constexpr std::array classes{
      "NoAddend", "BiasAddend<MMA, Fused::C>", "GlobalAddend<MMA, Fused::C, false>",
      "GlobalAddend<MMA, Fused::C, true>", "RingAddend<MMA, Fused::C, TileA, TileB>"};
  return classes.at(static_cast<int>(addend));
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
    for (const string& header : headers) text += join("#include \"wootz/", header, ".cuh\"\n");
    text += join(
        "using namespace wootz;\nusing namespace tile;\nusing namespace kernels;\n",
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
  return Entry{name,   "DotProducts",        {"kernels/dot_products"},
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
               {"kernels/repack"},
               config,
               kernels::repack_threads,
               kernels::repack_shared_bytes,
               6}
      .source();
}

string operand(const GemmSetup& setup, bool is_a) {
  const Stack& stack = is_a ? setup.stacks.a : setup.stacks.b;
  const char* name = is_a ? "A" : "B";
  const string tile_and_side = join("Tile", name, ", Side::", is_a ? "a" : "b");
  const string loader =
      setup.plan.loop == Loop::hopper
          ? join("TmaLoader<", tile_and_side, ">")
          : join("StridedLoader<", tile_and_side, ", ", setup.threads, ", ",
                 spell(is_a ? setup.a_access : setup.b_access), ", ", spell(stack.dtype), ">");
  return join("using Tile", name, " = OperandTile<", spell(setup.element), ", ",
              is_a ? setup.plan.tile.rows : setup.plan.tile.columns,
              ", Major::", stack.row_major() ? "k" : "mn", ", ",
              setup.plan.tile.depth_bytes / size_of(setup.element), ">;\nusing Loader", name, " = ",
              loader, ";\n");
}

KernelSource tiled_source(const GemmSetup& setup) {
  const GemmPlan& plan = setup.plan;
  const bool hopper = plan.loop == Loop::hopper;
  const bool split = plan.makes_pieces();
  constexpr std::array products{"fma", "fma", "tf32", "split", "fma"};
  const string mma =
      hopper ? join("WarpgroupMMA<TileA, TileB, ", plan.tile.warps() / 4, ">")
             : join("BlockMMA<TileA, TileB, ", plan.tile.warp_rows, ", ", plan.tile.warp_columns,
                    ", FloatProducts::", products.at(static_cast<int>(plan.arithmetic)), ">");
  const string store =
      join("StagedStore<MMA, Fused::Out, StagingOptions{.tma = ", setup.tma_store,
           ", .deferred = ", setup.deferred_store, ", .buffers = ", setup.store_buffers, "}>");
  string config =
      join("using Scheduler = DenseScheduler;\n", operand(setup, true), operand(setup, false),
           "using MMA = ", mma, ";\n", "using KStep = ", split ? "SplitFloatStep" : "PlainStep",
           "<MMA>;\n", fusion(setup.problem, plan.splits > 1),
           "using Epilogue = kernels::Epilogue<MMA, Fused, ", spell(setup.addend), ", ", store,
           ">;\n", "static constexpr int stages = ", setup.stages, ";\n");
  const char* step_header = split ? "kernels/split_float" : "kernels/plain_step";
  if (!hopper) {
    return Entry{"wootz_portable_gemm",
                 "PortableGemm",
                 {"kernels/portable_gemm", "kernels/strided_loader", "tile/block_mma", step_header,
                  "kernels/epilogue"},
                 config,
                 setup.threads,
                 setup.shared_bytes,
                 setup.resident_blocks}
        .source();
  }
  config += join("static constexpr int teams = ", plan.tile.teams, ";\n");

  return Entry{"wootz_hopper_gemm",
               "HopperGemm",
               {"kernels/hopper_gemm", "kernels/tma_loader", "tile/warpgroup_mma", step_header,
                "kernels/epilogue"},
               config,
               setup.threads,
               setup.shared_bytes}
      .source();
}

}  // namespace

std::vector<KernelSource> kernel_sources(const GemmSetup& setup) {
  const GemmProblem& problem = setup.problem;
  const GemmStacks& original = setup.given;
  std::vector<KernelSource> sources;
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
