#include "cuda/attention/source.h"

namespace wootz::detail::cuda {
namespace {

void add_portable_options(KernelText& text, const AttentionProblem& problem,
                          const AttentionPlan& plan) {
  text.type("Q", problem.q.dtype)
      .type("K", problem.k.dtype)
      .constant("warps", plan.warps * plan.sides)
      .constant("width", plan.width)
      .constant("vectors", copies_vectors(problem, plan.element))
      .constant("products", spell(plan.arithmetic));
}

void add_hopper_options(KernelText& text, const AttentionPlan& plan) {
  text.constant("query_stages", plan.query_stages).constant("copies", plan.copies);
}

}  // namespace

bool scales_first(const AttentionProblem& problem, DType element) {
  return !problem.scores.only_scales() || !(problem.scores.scale > 0x1p-100F) ||
         !is_half(element) || problem.score_mod != nullptr || problem.adds_mask() ||
         problem.k_scales.data != nullptr || problem.batch_invariant;
}

KernelText loop_text(const AttentionProblem& problem, const AttentionPlan& plan) {
  const bool is_hopper = plan.loop == Loop::hopper;
  const bool only_parts = plan.writes_parts() && !problem.is_packed();
  KernelText text(is_hopper
                      ? Part{"HopperAttention", "kernels/attention/hopper_attention.cuh"}
                      : Part{"PortableAttention", "kernels/attention/portable_attention.cuh"});
  is_hopper ? add_hopper_options(text, plan) : add_portable_options(text, problem, plan);
  return text.user_code(score_source(problem.score_mod))
      .type("Element", plan.element)
      .type("V", problem.v.dtype)
      .type("PageEntry", problem.is_paged() ? problem.page_table.dtype : DType::int32)
      .type("Mask", mask_type(problem.mask))
      .type("Out", only_parts ? DType::float32 : problem.out.dtype)
      .type("Sink", problem.sinks.data == nullptr ? "void" : spell(problem.sinks.dtype))
      .type("Modifier", problem.score_mod == nullptr ? "void" : "user::Function")
      .constant("rows", plan.rows)
      .constant("keys", plan.keys)
      .constant("depth", plan.depth)
      .constant("value_depth", plan.value_depth)
      .constant("stages", plan.stages)
      .constant("shares_stages", plan.shares_stages)
      .constant("sides", plan.sides)
      .constant("is_packed", problem.is_packed())
      .constant("packs", !is_hopper || plan.copies || problem.is_packed())
      .constant("shifts_tail", is_hopper && !plan.copies && has_own_lengths(problem))
      .constant("widens", plan.widens)
      .constant("scales_keys", problem.k_scales.data != nullptr)
      .constant("has_mask", problem.has_mask())
      .constant("mask_pairs",
                problem.adds_mask() && has_aligned_runs(problem.mask, problem.keys, 2))
      .constant("has_spare_registers",
                plan.accumulators_per_thread() <= 160 && is_half(plan.element))
      .constant("is_paged", problem.is_paged())
      .constant("only_scales", problem.scores.only_scales())
      .constant("scales_first", scales_first(problem, plan.element))
      .constant("drops", problem.dropout.drops())
      .constant("writes_parts", plan.writes_parts())
      .constant("cluster", plan.cluster)
      .constant("aligned", only_parts || has_aligned_runs(problem.out, problem.value_depth, 4));
}

}  // namespace wootz::detail::cuda
