#include "cpu/attention.h"
#include "cpu/attention_rows.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {

void merge_row(const Kernels& kernels, std::span<const Partial> parts, Index value_depth,
               float* spare, const Block& out, void* lse) {
  const WholeSoftmax whole(parts);
  whole.write_lse(lse);
  std::fill_n(spare, round_up(value_depth, line_words), whole.without_keys());
  Epilogue pending{.out = {spare, DType::float32, 0, 1}};
  for (const Partial& part : parts) {
    if (part.maximum == minus_infinity || part.accumulators.data == nullptr) continue;
    if (pending.c.data != nullptr) kernels.finish(pending, {spare}, 1, value_depth);
    pending.c = part.accumulators;
    pending.beta = whole.share(part);
  }
  pending.out = out;
  kernels.finish(pending, {spare}, 1, value_depth);
}

void merge_attention(const MergeProblem& problem, const Machine& machine) {
  constexpr Index elements_per_thread = 1 << 15;
  const Index rows = problem.batch * problem.heads * problem.queries;
  const Index part_count = std::ssize(problem.parts);
  const int workers = static_cast<int>(std::clamp<Index>(
      rows * problem.value_depth / elements_per_thread * part_count, 1, machine.threads));
  const Index spare_words = round_up(problem.value_depth, line_words);
  float* const memory = scratch(workers * spare_words);
  // The gap keeps the workers out of each other's cache lines.
  const Index parts_stride = part_count + 2;
  std::vector<Partial> all_parts(workers * parts_stride);
  parallel_for(rows, workers, [&](Index row, int worker) {
    const Index head = row / problem.queries;
    const RowIndex index{head / problem.heads, head % problem.heads, row % problem.queries};
    const std::span parts(&all_parts[worker * parts_stride], part_count);
    for (Index i = 0; i < part_count; ++i) {
      const auto& [output, lse] = problem.parts[i];
      parts[i] = {row_of(output, index), *static_cast<const float*>(address_of(lse, index)), 1};
    }
    merge_row(*machine.isa.kernels, parts, problem.value_depth, memory + worker * spare_words,
              row_of(problem.out, index), address_of(problem.lse, index));
  });
}

}  // namespace wootz::detail::cpu
