#include "cuda/attention/arrays.h"

namespace wootz::detail::cuda {
namespace {

Stack stack_of_heads(const Heads& array, const HeadsShape& shape, int box_rows, bool slides) {
  Matrices matrices{array.data,
                    array.dtype,
                    array.row_stride,
                    array.column_stride,
                    {array.batch_stride, array.head_stride}};
  if (!slides) return {matrices, shape.rows, shape.columns, {shape.batch, shape.heads}};
  matrices.batch_strides.push_back(array.row_stride);
  return {matrices, box_rows, shape.columns, {shape.batch, shape.heads, shape.rows}};
}

}  // namespace

bool has_aligned_runs(const Heads& array, std::int64_t columns, std::int64_t elements) {
  return array.column_stride == 1 &&
         in_whole_units(array.data, array.dtype,
                        {columns, array.batch_stride, array.head_stride, array.row_stride},
                        elements);
}

HeadsMap::HeadsMap(const Heads& array, const HeadsShape& shape, int box_rows, bool slides)
    : box_rows(box_rows), slides(slides), stack(stack_of_heads(array, shape, box_rows, slides)) {}

kernels::MappedHeads HeadsMap::encode(int box_layers) const {
  TiledLayout layout = tiled(stack, box_rows);
  layout.box[2] = box_layers;
  layout.slides = slides;
  return {encode_tensor_map(layout), static_cast<int>(stack.steps[0]),
          static_cast<int>(stack.steps[1]), slides ? static_cast<int>(stack.steps[2]) : 0,
          box_rows * box_layers};
}

}  // namespace wootz::detail::cuda
