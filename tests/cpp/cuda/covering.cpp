#include "cuda/covering.h"

#include <algorithm>

#include "check.h"
#include "cuda/attention/gradient_plan.h"
#include "cuda/conv/gradient_planner.h"
#include "cuda/conv/planner.h"
#include "cuda/conv/slope.h"
#include "cuda/gather/expert_passes.h"
#include "cuda/gather/gated_products.h"
#include "cuda/gather/weight_gradient.h"
#include "cuda/quantized/coded.h"
#include "cuda/quantized/coding.h"
#include "cuda/quantized/fp8_coding.h"
#include "cuda/quantized/plan.h"
#include "cuda/quantized/scaled_plan.h"
#include "ops/conv_backward.h"

namespace wootz::test {
namespace {

using namespace detail::cuda;

constexpr std::string_view clearing_kernel = "wootz_clear_counter";

template <class Enum>
std::string numbered(const char* name, Enum value) {
  return std::string(" ") + name + "=" + std::to_string(static_cast<int>(value));
}

Traits tiled_traits(const std::string& kernel, const GemmSetup& setup, Coverage coverage) {
  const std::string arithmetic = numbered("arithmetic", setup.plan.arithmetic);
  if (coverage == Coverage::sample) return {kernel + arithmetic};

  const TileShape& shape = setup.plan.tile;
  const std::string tile =
      " tile=" + to_string(GemmPlan{.loop = setup.plan.loop, .tile = shape}, "");
  const std::string layout =
      numbered("a_k_major", setup.a.k_major) + numbered("b_k_major", setup.b.k_major);
  const std::string addend = numbered("addend", setup.addend);
  Traits traits;
  for (const std::string& trait :
       {tile, arithmetic, layout, addend, numbered("element", setup.a.element),
        numbered("a_access", setup.a.access), numbered("b_access", setup.b.access),
        numbered("turned", setup.turned_store), numbered("apart", setup.loads_apart),
        numbered("cluster_splits", setup.plan.cluster_splits > 1)}) {
    traits.insert(kernel + trait);
  }
  if (coverage == Coverage::each || setup.gpu.hopper != (setup.plan.loop == Loop::hopper)) {
    return traits;
  }
  traits.insert(kernel + tile + arithmetic);
  traits.insert(kernel + arithmetic + layout);
  if (setup.plan.arithmetic == Arithmetic::half) {
    traits.insert(kernel + tile + layout);
    traits.insert(kernel + tile + addend);
    // These have few registers to spare, so whether they spill depends on every choice.
    const bool is_large = shape.accumulators_per_thread() >= 128;
    if (is_large && setup.a.k_major) traits.insert(kernel + tile + layout + addend);
    if (is_large) traits.insert(kernel + tile + numbered("split", setup.plan.cluster_splits > 1));
  }
  return traits;
}

Traits kernel_traits(const MatmulPlan& plan, const GemmSetup& setup, const KernelSource& source,
                     int launch, Coverage coverage) {
  const int repacks = int{plan.repack_a} + int{plan.repack_b};
  if (plan.thread_columns > 0)
    return {source.name + numbered("columns", plan.thread_columns) +
            numbered("has_c", coverage != Coverage::sample && setup.problem.has_c())};
  if (source.name == clearing_kernel) return {source.name};
  if (launch == repacks && plan.loop != Loop::own) {
    return tiled_traits(source.name, setup, coverage);
  }
  const std::string name = source.name + numbered("adds_parts", launch > repacks);
  if (coverage == Coverage::sample) return {name};
  // Repackings are few and quick to compile, so each is a trait of its own.
  if (coverage == Coverage::pairs && launch < repacks) return {source.name, source.text};
  if (launch < repacks) return {source.name};
  return {name + numbered("out", setup.problem.out.dtype),
          name + numbered("has_c", setup.problem.has_c())};
}

}  // namespace

std::vector<KernelVariant> kernel_variants(const std::vector<GemmProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  std::set<std::string> seen;
  for (const GemmProblem& problem : problems) {
    for_each_candidate(problem, gpu, [&](const MatmulPlan& plan, const GemmSetup& setup) {
      int launch = 0;
      for (const KernelSource& source : kernel_sources(problem, plan, gpu)) {
        if (seen.insert(source.text).second) {
          variants.push_back({source.name + " of " + to_string(plan) + " for " + describe(problem),
                              source.text, kernel_traits(plan, setup, source, launch, coverage)});
        }
        launch += source.name != clearing_kernel;
      }
    });
  }
  return variants;
}

std::vector<KernelVariant> kernel_variants(const std::vector<RoutedProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const RoutedProblem& problem : problems) {
    for (const RoutedPlan& plan : candidate_plans(problem, gpu)) {
      const GemmSetup setup = setup_of(problem, plan, gpu);
      std::vector<KernelSource> sources = kernel_sources(problem, plan, gpu);
      std::erase_if(sources, [](const auto& source) { return source.name == clearing_kernel; });
      const std::string origin = to_string(plan) + " for " + describe(problem.gemm);
      const std::string kernel = sources[1].name + numbered("schedule", plan.schedule);
      Traits traits{kernel};
      // The rest is as in dense kernels, but the largest tiles have few registers to spare.
      if (coverage == Coverage::pairs && plan.tile.accumulators_per_thread() >= 128 &&
          gpu.hopper == (plan.loop == Loop::hopper)) {
        traits.insert(kernel + numbered("pingpong", plan.tile.pingpong) +
                      numbered("addend", setup.addend) + numbered("a_access", setup.a.access));
      }
      variants.push_back({origin, sources[0].text, {sources[0].name}});
      variants.push_back({origin, sources[1].text, traits});
    }
  }
  return variants;
}

std::vector<KernelVariant> kernel_variants(const std::vector<detail::MaskedProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const detail::MaskedProblem& problem : problems) {
    for (const MaskedPlan& plan : candidate_plans(problem, gpu)) {
      const std::vector<KernelSource> sources = kernel_sources(problem, plan, gpu);
      const std::string origin = to_string(plan) + " for " + describe(problem.gemm);
      const KernelSource& loop = plan.loop == Loop::own ? sources.front() : sources.back();
      Traits traits{loop.name};
      if (coverage == Coverage::pairs && gpu.hopper == (plan.loop == Loop::hopper)) {
        const std::string tile = to_string(GemmPlan{.loop = plan.loop, .tile = plan.tile}, "gemv");
        const std::string step = numbered("cell", plan.cell) + numbered("scales", plan.scales()) +
                                 numbered("whole", plan.has_whole_rows);
        traits.insert(
            {tile, loop.name + step, loop.name + numbered("arithmetic", plan.arithmetic)});
        if (plan.tile.accumulators_per_thread() >= 128) traits.insert(tile + step);
      }
      variants.push_back({origin, sources.front().text, {sources.front().name}});
      variants.push_back({origin, loop.text, traits});
    }
  }
  return variants;
}

std::vector<KernelVariant> kernel_variants(const std::vector<detail::AttentionProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const detail::AttentionProblem& problem : problems) {
    const std::string sample = numbered("sample", &problem - problems.data());
    const std::vector<AttentionPlan> plans = candidate_plans(problem, gpu);
    for (const AttentionPlan& plan : plans) {
      // Of each height, the widest tile has the fewest registers to spare.
      const bool is_widest = std::ranges::none_of(plans, [&](const AttentionPlan& other) {
        return other.loop == plan.loop && other.copies == plan.copies && other.rows == plan.rows &&
               other.keys > plan.keys;
      });
      const bool is_usual = gpu.hopper == (plan.loop == Loop::hopper);
      for (const KernelSource& source : kernel_sources(problem, plan, gpu)) {
        Traits traits{source.name};
        if (source.name.ends_with("attention")) {
          traits.insert(source.name + numbered("arithmetic", plan.arithmetic));
          traits.insert(source.name + numbered("cluster", plan.cluster));
          traits.insert(source.name + numbered("sides", plan.sides));
          if (coverage == Coverage::pairs && is_usual && is_widest)
            traits.insert(sample + numbered("rows", gpu.hopper ? plan.rows + plan.copies : 0));
        }
        variants.push_back({to_string(plan) + " of attention" + sample, source.text, traits});
      }
    }
  }
  // Ties go to the first, which should be the larger tile.
  std::ranges::reverse(variants);
  return variants;
}

std::vector<KernelVariant> kernel_variants(
    const std::vector<detail::AttentionBackwardProblem>& problems, const GpuProperties& gpu,
    Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const detail::AttentionBackwardProblem& problem : problems) {
    const std::string sample = numbered("sample", &problem - problems.data());
    for (const GradientPlan& plan : candidate_plans(problem, gpu)) {
      const bool is_usual = gpu.hopper == (plan.loop == Loop::hopper) && plan.splits == 1;
      for (const KernelSource& source : kernel_sources(problem, plan, gpu)) {
        Traits traits{source.name};
        if (source.name.ends_with("gradients")) {
          traits.insert(source.name + numbered("arithmetic", plan.arithmetic));
          // A pass that owns keys has the fewest registers to spare.
          if (coverage != Coverage::sample && is_usual && contains(source.text, "owns_keys = true"))
            traits.insert(sample + numbered("passes", plan.passes.size()));
        }
        variants.push_back({to_string(plan) + " of gradients" + sample, source.text, traits});
      }
    }
  }
  return variants;
}

namespace {

/// The kernel, and those of its parts and options that have code of their own.
Traits conv_traits(const KernelSource& source, Coverage coverage) {
  Traits traits{source.name};
  for (const std::string word :
       {"Runs::none", "Runs::column_pairs", "Runs::column_quads", "Runs::row_quads",
        "PhaseScheduler", "LineStep", "WindowLoader", "PlaneLoader", "is_spaced = true",
        "planar = true", "adjacent_rows = true", "Source = void", "8, true>", "Major::mn",
        "FloatReader", "claims_tiles = true", "loaded = 4", "ClusterSplitScheduler"}) {
    if (coverage != Coverage::sample && contains(source.text, word))
      traits.insert(source.name + word);
  }
  return traits;
}

}  // namespace

std::vector<KernelVariant> kernel_variants(const std::vector<detail::ConvBackwardProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  const auto add = [&](const auto& problem) {
    for (const auto& plan : candidate_plans(problem, gpu)) {
      if (plan.splits > 1) continue;
      for (const KernelSource& source : kernel_sources(problem, plan, gpu)) {
        variants.push_back({to_string(plan) + " of a convolution's gradient", source.text,
                            conv_traits(source, coverage)});
      }
    }
  };
  for (const detail::ConvBackwardProblem& problem : problems) {
    add(input_gradient(problem));
    for_each_weight_gradient(problem, add);
    add(bias_gradient(problem));
  }
  SlopeProblem slope{problems.front().forward, {}, {}};
  slope.forward.activation = Activation::gelu_tanh;
  const KernelSource source = kernel_sources(slope, OnlyPlan{}, gpu).front();
  variants.push_back({"an activation's slope", source.text, {source.name}});
  return variants;
}

std::vector<KernelVariant> kernel_variants(const std::vector<detail::ConvProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const detail::ConvProblem& problem : problems) {
    const std::string sample = numbered("sample", &problem - problems.data());
    for (const ConvPlan& plan : candidate_plans(problem, gpu)) {
      if (plan.splits > 1) continue;
      const bool is_usual =
          coverage == Coverage::pairs && gpu.hopper == (plan.loop == Loop::hopper);
      const std::vector<KernelSource> sources = kernel_sources(problem, plan, gpu);
      for (const KernelSource& source : sources) {
        Traits traits = conv_traits(source, coverage);
        // Whether the tallest tiles and the longest runs spill depends on the loader and the store.
        if (is_usual && &source == &sources.back() && (plan.tile.rows >= 128 || plan.run > 8)) {
          traits.insert(sample + numbered("large", plan.loop != Loop::own &&
                                                       plan.tile.accumulators_per_thread() >= 128));
        }
        const bool has_most_registers =
            plan.has_patches() ? plan.tile.columns == 64 : plan.walk > 1 && plan.run > 2;
        if (coverage == Coverage::pairs && !gpu.hopper && &source == &sources.back() &&
            has_most_registers) {
          traits.insert(sample + " keeps its input");
        }
        variants.push_back({to_string(plan) + " of a convolution" + sample, source.text, traits});
      }
    }
  }
  return variants;
}

std::vector<KernelVariant> kernel_variants(const std::vector<detail::QuantizedProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const detail::QuantizedProblem& problem : problems) {
    const std::string format = spell(problem.weights) + numbered("packs_k", problem.packs_k);
    for (const CodedPlan& plan : candidate_plans(problem, gpu)) {
      if (plan.splits > 1) continue;
      const KernelSource loop = kernel_sources(problem, plan, gpu).back();
      Traits traits{loop.name + numbered("arithmetic", plan.arithmetic)};
      if (coverage != Coverage::sample && gpu.hopper == (plan.loop == Loop::hopper)) {
        traits.insert(format);
        if (coverage == Coverage::pairs) traits.insert(to_string(plan, ""));
      }
      variants.push_back({to_string(plan) + " of " + format, loop.text, traits});
    }
    const detail::Matrices plain{.dtype = problem.product.gemm.a.dtype,
                                 .batch_strides = problem.weights.words.batch_strides};
    for (const bool quantizes : {false, true}) {
      const CodingStep step{{{}, problem.weights, plain}, quantizes};
      const KernelSource source = kernel_sources(step, OnlyPlan{}, gpu).front();
      variants.push_back(
          {format, source.text, {source.name + numbered("code", problem.weights.code)}});
    }
  }
  return variants;
}

std::vector<KernelVariant> kernel_variants(const std::vector<detail::ScaledProblem>& problems,
                                           const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const detail::ScaledProblem& problem : problems) {
    const std::string sample = numbered("sample", &problem - problems.data());
    for (const CodedPlan& plan : candidate_plans(problem, gpu)) {
      if (plan.splits > 1) continue;
      const KernelSource loop = kernel_sources(problem, plan, gpu).back();
      Traits traits{loop.name + numbered("arithmetic", plan.arithmetic)};
      if (coverage != Coverage::sample && gpu.hopper == (plan.loop == Loop::hopper))
        traits.insert(sample + numbered("large", plan.tile.accumulators_per_thread() >= 128));
      if (coverage != Coverage::sample && plan.cluster_splits > 1)
        traits.insert(sample + " splits in a cluster");
      variants.push_back({to_string(plan) + " of 8 bits" + sample, loop.text, traits});
    }
  }
  for (const Index block : {128, 4096}) {
    const detail::Matrices array{nullptr, DType::bfloat16, 4096, 1};
    const detail::Fp8Problem problem{{},    {},    4096,  4096, block == 128 ? 1 : block,
                                     block, array, array, array};
    for (const KernelSource& source : kernel_sources(problem, OnlyPlan{}, gpu))
      variants.push_back(
          {"quantize_fp8", source.text, {coverage == Coverage::pairs ? source.text : source.name}});
  }
  return variants;
}

std::vector<KernelVariant> kernel_variants(
    const std::vector<detail::GatedProductsProblem>& problems, const GpuProperties& gpu,
    Coverage coverage) {
  std::vector<KernelVariant> variants;
  for (const detail::GatedProductsProblem& problem : problems) {
    const std::string sample = numbered("sample", &problem - problems.data());
    const auto add = [&](const char* kind, const GemmPlan& plan, const KernelSource& source) {
      Traits traits{kind + source.name};
      if (coverage != Coverage::sample && gpu.hopper == (plan.loop == Loop::hopper)) {
        traits.insert(kind + to_string(GemmPlan{.tile = plan.tile}, ""));
        if (plan.tile.accumulators_per_thread() >= 128) traits.insert(kind + sample);
      }
      variants.push_back({kind + to_string(plan, "") + sample, source.text, traits});
    };
    for (const GatedProductsPlan& plan : candidate_plans(problem, gpu))
      add("gated ", plan.up, kernel_sources(problem, plan, gpu).at(1));
    const detail::GatherGradientProblem gradient{problem.down};
    for (const GatherGradientPlan& plan : candidate_plans(gradient, gpu))
      add("gathered along K ", plan, kernel_sources(gradient, plan, gpu).back());

    const detail::Matrices& rows = problem.down.gemm.out;
    const detail::TokenRoutes routes{1, 1, 1, {.strides = {0, 0}}, rows};
    const detail::GatingProblem gating{{}, problem.gate, 1, 8, rows, rows};
    const auto add_pass = [&](const auto& pass) {
      const KernelSource source = kernel_sources(pass, OnlyPlan{}, gpu).at(0);
      variants.push_back({source.name + sample,
                          source.text,
                          {coverage == Coverage::pairs ? source.text : source.name}});
    };
    add_pass(gating);
    add_pass(detail::GateGradientProblem{gating, routes});
    add_pass(detail::RouteSumProblem{{}, routes, 8, rows, rows, rows});
  }
  return variants;
}

Traits traits_of(const std::vector<KernelVariant>& variants) {
  Traits all;
  for (const KernelVariant& variant : variants) {
    all.insert(variant.traits.begin(), variant.traits.end());
  }
  return all;
}

std::vector<KernelVariant> covering_subset(const std::vector<KernelVariant>& variants) {
  std::vector<KernelVariant> subset;
  for (Traits missing = traits_of(variants); !missing.empty();) {
    const auto gain = [&](const KernelVariant& variant) {
      return std::ranges::count_if(
          variant.traits, [&](const std::string& trait) { return missing.contains(trait); });
    };
    subset.push_back(*std::ranges::max_element(variants, {}, gain));
    for (const std::string& trait : subset.back().traits) missing.erase(trait);
  }
  return subset;
}

}  // namespace wootz::test
