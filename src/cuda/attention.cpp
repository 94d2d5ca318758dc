#include "cuda/attention.h"

#include "cuda/attention/launch.h"
#include "cuda/plan_cache.h"

namespace wootz::detail::cuda {

void attention(const AttentionProblem& problem, const Context& context) {
  thread_local PlanCache<LoadedAttention> plans;
  const GpuProperties& gpu = gpu_properties(problem.device.index);
  const DeviceScope scope(problem.device.index);
  const AttentionProblem& p = problem;
  plans.start();
  plans.add(p.device.index, p.batch, p.query_heads, p.key_heads, p.queries, p.keys, p.depth,
            p.value_depth, p.scale, p.softcap != 0.0F, p.left, p.right, p.precision,
            p.lengths.data != nullptr, p.page_table.data != nullptr, p.pages, p.page_size);
  plans.add(score_source(p.score_mod));
  for (const Heads* array : {&p.q, &p.k, &p.v, &p.out, &p.mask, &p.sinks}) {
    plans.add(array->data != nullptr,
              static_cast<char>(reinterpret_cast<std::uintptr_t>(array->data) % 16), array->dtype,
              array->batch_stride, array->head_stride, array->row_stride, array->column_stride);
  }
  plans.launch([&] { return LoadedAttention(problem, plan_attention(problem, gpu)); }, problem,
               context);
}

}  // namespace wootz::detail::cuda
