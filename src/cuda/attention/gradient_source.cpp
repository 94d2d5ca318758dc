#include "cuda/attention/gradient_source.h"

#include "cuda/attention/source.h"

namespace wootz::detail::cuda {
namespace {

/// What ScoreGradients needs.
void add_gradient_rules(KernelText& text, const AttentionProblem& p, const GradientPlan& plan,
                        const GradientPass& pass) {
  text.type("Element", plan.element)
      .type("Mask", mask_type(p.mask))
      .constant("owns_keys", pass.owns_keys)
      .constant("finds_scoring", pass.finds_scoring)
      .constant("rows", pass.rows)
      .constant("streamed", pass.streamed)
      .constant("depth", plan.depth)
      .constant("value_depth", plan.value_depth)
      .constant("has_mask", p.has_mask())
      .constant("adds_mask", p.adds_mask())
      .constant("only_scales", p.scores.only_scales())
      .constant("scales_first", scales_first(p, plan.element))
      .constant("drops", p.dropout.drops());
}

/// What GradientChunks needs beyond that.
void add_gradient_chunks(KernelText& text, const AttentionBackwardProblem& problem,
                         const GradientPlan& plan) {
  const AttentionProblem& p = problem.forward;
  const bool vectors = has_vectors(p.q, p.depth, plan.element) &&
                       has_vectors(p.k, p.depth, plan.element) &&
                       has_vectors(p.v, p.value_depth, plan.element) &&
                       has_vectors(problem.d_out, p.value_depth, plan.element);
  text.type("Q", p.q.dtype)
      .type("K", p.k.dtype)
      .type("V", p.v.dtype)
      .type("DOut", problem.d_out.dtype)
      .constant("width", plan.width)
      .constant("vectors", vectors)
      .constant("products", spell(plan.arithmetic));
}

}  // namespace

KernelText find_terms_text(const AttentionBackwardProblem& problem) {
  const AttentionProblem& p = problem.forward;
  const bool vectors = has_vectors(p.out, p.value_depth, p.out.dtype) &&
                       has_vectors(problem.d_out, p.value_depth, p.out.dtype);
  return KernelText({"FindTerms", "kernels/attention/find_terms.cuh"})
      .type("Out", p.out.dtype)
      .type("DOut", problem.d_out.dtype)
      .type("Mask", mask_type(p.mask))
      .type("Sink", problem.d_sinks.data == nullptr ? "void" : spell(p.sinks.dtype))
      .constant("adds_mask", p.adds_mask())
      .constant("vectors", vectors);
}

KernelText gradient_loop_text(const AttentionBackwardProblem& problem, const GradientPlan& plan,
                              const GradientPass& pass, const Heads& scoring, const Heads& values) {
  const AttentionProblem& p = problem.forward;
  const bool is_hopper = plan.loop == Loop::hopper;
  KernelText text(is_hopper
                      ? Part{"HopperGradients", "kernels/attention/hopper_gradients.cuh"}
                      : Part{"PortableGradients", "kernels/attention/portable_gradients.cuh"});
  add_gradient_rules(text, p, plan, pass);
  if (!is_hopper) add_gradient_chunks(text, problem, plan);
  return text.type("DScoring", scoring.dtype)
      .type("DValues", values.dtype)
      .constant("finds_values", pass.finds_values)
      .constant("sums_queries", pass.sums_queries)
      .constant("stages", pass.stages)
      .constant("is_packed", p.is_packed())
      .constant("aligns_ends", plan.aligns_ends(p))
      .constant("aligned", (!pass.finds_scoring || has_aligned_runs(scoring, p.depth, 4)) &&
                               (!pass.finds_values || has_aligned_runs(values, p.value_depth, 4)));
}

KernelText round_query_sums_text(const AttentionBackwardProblem& problem,
                                 const GradientPlan& plan) {
  const AttentionProblem& p = problem.forward;
  return KernelText({"RoundQuerySums", "kernels/attention/round_query_sums.cuh"})
      .type("DScoring", problem.d_q.dtype)
      .constant("owns_keys", false)
      .constant("rows", plan.summed_queries())
      .constant("added_singly", plan.loop == Loop::portable)
      .constant("is_packed", p.is_packed())
      .constant("aligns_ends", plan.aligns_ends(p))
      .constant("aligned", has_aligned_runs(problem.d_q, p.depth, 4));
}

KernelText mask_gradient_text(const AttentionBackwardProblem& problem, const GradientPlan& plan,
                              DType out, bool is_aligned) {
  KernelText text({"MaskGradient", "kernels/attention/mask_gradient.cuh"});
  add_gradient_rules(text, problem.forward, plan,
                     {.rows = mask_gradient_rows, .streamed = mask_gradient_keys});
  add_gradient_chunks(text, problem, plan);
  return text.type("Out", out).constant("aligned", is_aligned);
}

}  // namespace wootz::detail::cuda
