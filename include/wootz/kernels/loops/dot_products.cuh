#pragma once

#include "wootz/kernels/loops/fusion.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The first of a thread's neighbouring elements of the output.
struct DotOutput {
  int64 matrix;
  BatchPosition batch;
  int64 row;
  int64 column;
};

/// The terms of a matrix product.
template <class A, class B>
class ProductTerms {
 public:
  static constexpr int width = 1;
  static constexpr int batch = 16;
  WOOTZ_DEVICE ProductTerms(const DotParams& params, const DotOutput& at, int64 k, int64 k_stride)
      : a_(params.a.at<A>(at.batch.a, at.row, k)),
        b_(params.b.at<B>(at.batch.b, at.column, k)),
        a_step_(k_stride * params.a.column_stride),
        b_step_(k_stride * params.b.column_stride) {}

  struct Term {
    A a;
    B b;
    WOOTZ_DEVICE void add_to(float (&accumulators)[width]) const {
      accumulators[0] = fmaf(ptx::to_float(a), ptx::to_float(b), accumulators[0]);
    }
  };

  WOOTZ_DEVICE Term next(bool valid) {
    const Term term = valid ? Term{*a_, *b_} : Term{};
    a_ += a_step_;
    b_ += b_step_;
    return term;
  }

 private:
  const A* a_;
  const B* b_;
  int64 a_step_;
  int64 b_step_;
};

/// The partial sums that a product with a split K has left in `a`, `depth` parts to a matrix.
class PartTerms {
 public:
  static constexpr int width = part_width;
  static constexpr int batch = 8;
  WOOTZ_DEVICE PartTerms(const DotParams& params, const DotOutput& at, int64 k, int64 k_stride)
      : part_(params.a.at<float>(at.matrix * params.depth + k, at.row, at.column)),
        step_(k_stride * params.a.batch_stride) {}

  struct Term {
    float4 values;
    WOOTZ_DEVICE void add_to(float (&accumulators)[width]) const {
      accumulators[0] += values.x;
      accumulators[1] += values.y;
      accumulators[2] += values.z;
      accumulators[3] += values.w;
    }
  };

  WOOTZ_DEVICE Term next(bool valid) {
    const Term term{valid ? *reinterpret_cast<const float4*>(part_) : float4{}};
    part_ += step_;
    return term;
  }

 private:
  const float* part_;
  int64 step_;
};

/// Sums without tiles: a group of threads for each output, in a fixed order. With K along the lanes
/// it is a GEMV, with outputs along the lanes a transposed GEMV, and with groups of one it packs
/// many tiny matrices into a warp. `Config` names the `Terms` and the `Fused` epilogue.
template <class Config>
class DotProducts {
  using Terms = typename Config::Terms;
  using Fused = typename Config::Fused;
  static constexpr int width = Terms::width;
  using Accumulators = float[width];

 public:
  using Params = DotParams;
  static constexpr int threads = dot_threads;

  struct Shared {
    float accumulators[width][threads];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    const OutputParams& output = params.output;
    const uint32 k_mask = ((1U << params.k_bits) - 1) << params.first_k_bit;
    const uint32 share = (threadIdx.x & k_mask) >> params.first_k_bit;
    const uint32 slot = (threadIdx.x & ~k_mask) >> (params.first_k_bit == 0 ? params.k_bits : 0);
    const uint32 split = blockIdx.x % params.splits;
    const uint64 index = uint64{blockIdx.x / params.splits} * (threads >> params.k_bits) + slot;
    const uint64 row_slots = ceil_div<uint64>(output.columns, width);
    const uint64 row = index / row_slots;
    const uint64 matrix = row / output.rows;
    bool inside = matrix < params.matrices;
    DotOutput at{int64(matrix), params.batch.locate(inside ? matrix : 0),
                 int64(row - matrix * output.rows), int64(index - row * row_slots) * width};
    const int64 k_begin = split * params.split_depth + share;
    const int64 k_end = min(params.depth, (split + 1) * params.split_depth);
    Terms terms(params, at, k_begin, 1 << params.k_bits);
    ptx::wait_for_prior_grids();
    if (width > 1 && inside && params.picks != nullptr) {
      at.batch = params.picks[matrix].batch;
      inside = params.picks[matrix].steps > 0;
    }

    const int64 count =
        inside && k_begin < k_end ? ((k_end - k_begin - 1) >> params.k_bits) + 1 : 0;
    Accumulators accumulators = {};
    add_terms(accumulators, terms, count);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      accumulators[i] = sum_group(accumulators[i], k_mask, i);
    }
    if (!inside || share != 0) return;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (at.column + i < output.columns) store(params, at, at.column + i, split, accumulators[i]);
    }
  }

 private:
  /// A whole batch is loaded before any term is used, so that their latencies overlap.
  template <int Size>
  WOOTZ_DEVICE static void add_batch(Accumulators& accumulators, Terms& terms, int valid) {
    typename Terms::Term batch[Size];
#pragma unroll
    for (int i = 0; i < Size; ++i) batch[i] = terms.next(i < valid);
#pragma unroll
    for (int i = 0; i < Size; ++i) batch[i].add_to(accumulators);
  }

  WOOTZ_DEVICE static void add_terms(Accumulators& accumulators, Terms& terms, int64 count) {
    constexpr int batch = Terms::batch;
#pragma unroll 1
    for (; count >= batch; count -= batch) add_batch<batch>(accumulators, terms, batch);
    const int rest = static_cast<int>(count);
    rest > 4 ? add_batch<batch - 1>(accumulators, terms, rest)
             : add_batch<4>(accumulators, terms, rest);
  }

  /// The total over the threads that differ in the bits of `k_mask`, valid in the first of them.
  WOOTZ_DEVICE static float sum_group(float sum, uint32 k_mask, int which) {
#pragma unroll
    for (uint32 bit = 1; bit < 32; bit *= 2) {
      if ((k_mask & bit) != 0) sum += __shfl_xor_sync(~0U, sum, bit);
    }
    if (k_mask < 32) return sum;
    float* accumulators = tile::dynamic_shared<Shared>().accumulators[which];
    accumulators[threadIdx.x] = sum;
    __syncthreads();
#pragma unroll
    for (uint32 other = 32; other < threads; other += 32) {
      if ((other & ~k_mask) == 0) sum += accumulators[threadIdx.x ^ other];
    }
    return sum;
  }

  WOOTZ_DEVICE static void store(const Params& params, const DotOutput& at, int64 column,
                                 uint32 split, float sum) {
    const OutputParams& output = params.output;
    if (width == 1 && output.parts.data != nullptr) {
      *output.parts.at<float>(at.matrix * params.splits + split, at.row, column) = sum;
      return;
    }
    Fused::store(sum, output, at.batch, at.matrix, at.row, column);
  }
};

}  // namespace wootz::kernels
