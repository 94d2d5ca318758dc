#pragma once

#include "wootz/kernels/matmul/params.h"
#include "wootz/ptx/math.cuh"
#include "wootz/ptx/memory.cuh"

namespace wootz::kernels {

/// Copies rows of a float32 operand of any strides into lines, one for each step of K. Neighbouring
/// threads go along the shorter stride, and each then steps along the other.
class WordLoader {
 public:
  /// What lies past the operand's edge is left as it is.
  WOOTZ_DEVICE WordLoader(const StridedOperand& operand, int64 batch, int64 first_row, int extent,
                          int pitch)
      : array_(operand.array),
        rows_(valid_count(operand.extent, first_row, extent)),
        along_k_(llabs(array_.column_stride) < llabs(array_.row_stride)) {
    const int run =
        along_k_ ? min(static_cast<int>(operand.depth), outer_depth) : min(rows_, outer_threads);
    const int run_bits = 32 - __clz(run - 1);
    along_ = threadIdx.x & ((1 << run_bits) - 1);
    across_ = threadIdx.x >> run_bits;
    step_ = outer_threads >> run_bits;
    const int row = along_k_ ? across_ : along_;
    const int k = along_k_ ? along_ : across_;
    from_ = reinterpret_cast<const char*>(array_.at<float>(batch, first_row + row, k));
    from_step_ = 4 * step_ * (along_k_ ? array_.row_stride : array_.column_stride);
    to_ = k * pitch + row;
    to_step_ = along_k_ ? step_ : step_ * pitch;
    // Or all this would be worked out again for each stage.
    ptx::pin_register(from_);
    ptx::pin_register(from_step_);
    ptx::pin_register(to_);
  }

  WOOTZ_DEVICE void load(float* stage, int k_block, int depth) const {
    const char* first = from_ + 4 * outer_depth * k_block * array_.column_stride;
    int first_at = to_;
#pragma unroll 1
    for (int along = along_; along < (along_k_ ? depth : rows_); along += outer_threads) {
      const char* from = first;
      float* to = stage + first_at;
#pragma unroll 1
      for (int across = across_; across < (along_k_ ? rows_ : depth); across += step_) {
        ptx::copy_async_or_zero<4>(to, from, true);
        from += from_step_;
        to += to_step_;
      }
      first += 4 * outer_threads * array_.row_stride;
      first_at += outer_threads;
    }
  }

 private:
  const StridedArray& array_;
  int rows_;
  bool along_k_;
  int along_;
  int across_;
  int step_;
  const char* from_;
  int64 from_step_;
  int to_;
  int to_step_;
};

}  // namespace wootz::kernels
