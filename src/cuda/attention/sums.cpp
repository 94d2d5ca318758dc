#include "cuda/attention/sums.h"

#include "wootz/kernels/attention/gradient_params.h"

namespace wootz::detail::cuda {

void sum_terms(const Heads& from, const SummedAxes& summed, const Heads& to,
               const HeadsShape& shape, Queue& queue) {
  const Dims extents{shape.batch, shape.heads, shape.rows, shape.columns};
  const auto layout_of = [&](const Heads& x) {
    return flat_layout(extents, {x.batch_stride, x.head_stride, x.row_stride, x.column_stride});
  };
  const kernels::SumTermsParams params{.from = static_cast<const float*>(from.data),
                                       .to = to.data,
                                       .first_terms = layout_of(from),
                                       .later_terms = flat_layout(summed.shape, summed.strides),
                                       .results = layout_of(to),
                                       .result_count = element_count(extents),
                                       .term_count = element_count(summed.shape)};
  constexpr int threads = kernels::sum_terms_threads;
  const int sharers = params.term_count <= 64 ? 1 : params.term_count <= 1024 ? 32 : threads;
  const auto describe = [&] {
    return KernelText({"SumTerms", "kernels/attention/sum_terms.cuh"})
        .type("Out", to.dtype)
        .constant("sharers", sharers);
  };
  queue.launch(describe, {threads, threads / 8},
               ceil_div<std::int64_t>(params.result_count, threads / sharers), params);
}

SplitArray::SplitArray(const HeadsShape& shape, int splits, Queue& queue)
    : shape_(shape), splits_(splits) {
  const std::int64_t pitch = round_up(shape.columns, 4);
  const std::int64_t entry = shape.heads * splits * shape.rows * pitch;
  parts = {queue.scratch(4 * shape.batch * entry),
           DType::float32,
           shape.batch > 1 ? entry : 0,
           shape.rows * pitch,
           pitch,
           1};
}

void SplitArray::add_up(const Heads& to, const HeadsShape& shape, Queue& queue) const {
  Heads first = parts;
  first.head_stride *= splits_;
  sum_terms(first,
            {{splits_, shape_.rows / shape.rows, shape_.columns / shape.columns},
             {parts.head_stride, parts.row_stride, 1}},
            to, shape, queue);
}

}  // namespace wootz::detail::cuda
