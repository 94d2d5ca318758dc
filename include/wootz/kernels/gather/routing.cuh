#pragma once

// What both routing kernels do: read indices, and fill the results that get no product.

#include "wootz/kernels/gather/params.h"
#include "wootz/kernels/loops/any_number.cuh"
#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

WOOTZ_DEVICE uint64 read_bits(const IndexArray& array, int64 offset) {
  return read_bits(array.data, array.bytes, offset);
}

WOOTZ_DEVICE int64 value_of(const IndexArray& array, uint64 bits) {
  return integer_of(bits, array.bytes, array.is_signed);
}

/// What becomes of a result. A later kind overrules an earlier one.
enum class Fate { product, zeros, nans };

struct Route {
  BatchPosition batch;
  int64 b_index;
  Fate fate;

  WOOTZ_DEVICE static Route of(const RouteParams& params, uint32 result) {
    const auto read = [result](const IndexArray& indices) {
      return indices.data == nullptr ? 0 : read_bits(indices, indices.layout.offset(result));
    };
    const auto index = [result](const IndexArray& indices, uint64 bits) {
      return indices.data == nullptr ? int64{result} : value_of(indices, bits);
    };
    const uint64 bits[] = {read(params.a.indices), read(params.b.indices), read(params.c.indices)};
    const int64 a = index(params.a.indices, bits[0]);
    const int64 b = index(params.b.indices, bits[1]);
    const int64 c = index(params.c.indices, bits[2]);
    Fate fate = Fate::product;
    const auto locate = [&fate](const Choice& choice, int64 index) {
      if (index >= 0 && index < choice.count) return choice.batch.offset(index);
      fate = index == -1 && fate != Fate::nans ? Fate::zeros : Fate::nans;
      return int64{0};
    };
    const BatchPosition batch{locate(params.a, a), locate(params.b, b), locate(params.c, c),
                              params.out_batch.offset(result)};
    return {batch, b, fate};
  }
};

/// Shares the results out among the warps of the blocks from `first_block` on. Each warp takes a
/// part of 32 of them.
class ResultShare {
 public:
  WOOTZ_DEVICE ResultShare(const RouteParams& params, uint32 first_block) : params_(params) {
    const uint32 warp = (blockIdx.x - first_block) * (route_threads / 32) + threadIdx.x / 32;
    const uint32 groups = ceil_div(params.results, 32U);
    parts_ = (gridDim.x - first_block) * (route_threads / 32) / groups;
    part = warp / groups;
    result = warp % groups * 32 + ptx::lane_index();
    has_result = result < params.results && part < parts_;
  }

  /// Writes this warp's part of those of its results that get no product.
  WOOTZ_DEVICE void fill(Fate fate, int64 out_batch) const {
    for (uint32 lanes = __ballot_sync(~0U, has_result && fate != Fate::product); lanes != 0;
         lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      const int64 batch = __shfl_sync(~0U, out_batch, lane);
      const bool is_nan = __shfl_sync(~0U, fate == Fate::nans, lane);
      if (params_.out_bytes == 4) {
        fill_matrix<uint32>(batch, is_nan ? 0x7fffffff : 0);
      } else {
        fill_matrix<uint16>(batch, is_nan ? 0x7fff : 0);
      }
    }
  }

  uint32 result;
  uint32 part;
  bool has_result;

 private:
  template <class Bits>
  WOOTZ_DEVICE void fill_matrix(int64 batch, Bits bits) const {
    constexpr int64 run = 256;
    const int64 row_runs = ceil_div(params_.columns, run);
#pragma unroll 1
    for (int64 index = part; index < params_.rows * row_runs; index += parts_) {
      const int64 first = index % row_runs * run + ptx::lane_index();
      Bits* to = params_.out.at<Bits>(batch, index / row_runs, first);
#pragma unroll
      for (int i = 0; i < run; i += 32) {
        if (first + i < params_.columns) to[i * params_.out.column_stride] = bits;
      }
    }
  }

  const RouteParams& params_;
  uint32 parts_;
};

}  // namespace wootz::kernels
