#pragma once

#include "wootz/kernels/conv/pack_params.h"
#include "wootz/kernels/loops/fusion.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Adds up the parts of a split K in a fixed order, and stores them wherever the result wants them.
/// `Config` has the `Fused` arithmetic, and says whether the quads of the parts (`loads_vectors`)
/// and of the result (`stores_pairs`) are aligned.
template <class Config>
class PlaceSums {
  using Fused = typename Config::Fused;
  using Out = typename Fused::Out;
  using Quad = tile::Vector<float>;

 public:
  using Params = PlaceSumsParams;
  static constexpr int threads = pack_threads;
  struct Shared {
    Quad shares[threads];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const uint32 block_quads = threads >> params.share_bits;
    const uint32 own = threadIdx.x & (block_quads - 1);
    const int share = threadIdx.x * (1 << params.share_bits) / threads;
    const uint32 quad = blockIdx.x * block_quads + own;
    const Position at = locate(params, min(quad, params.quads - 1));
    ptx::wait_for_prior_grids();

    Quad sum = {};
#pragma unroll 8
    for (int part = share; part < params.part_count; part += 1 << params.share_bits) {
      add(sum, load(params.parts + (at.part + part * params.part_stride), at.count));
    }
    if (params.share_bits > 0) {
      shared.shares[threadIdx.x] = sum;
      __syncthreads();
      if (share > 0) return;
      for (uint32 other = own + block_quads; other < threads; other += block_quads) {
        add(sum, shared.shares[other]);
      }
    }
    if (quad < params.quads) store(params, at, sum);
  }

 private:
  struct Position {
    int64 part, out, bias;
    int count;
  };

  WOOTZ_DEVICE static Position locate(const Params& params, uint32 quad) {
    Position at{};
#pragma unroll 1
    for (int i = 0; i < params.rank; ++i) {
      const SumAxis& axis = params.axes[i];
      uint32 index = quad;
      quad = axis.extent.divide(index);
      at.part += index * axis.part_stride;
      at.out += index * axis.out_stride;
      if constexpr (Fused::has_c) at.bias += index * axis.bias_stride;
      if (i == params.along_index) at.count = params.along.extent.value - 4 * index;
    }
    return at;
  }

  WOOTZ_DEVICE static Quad load(const float* from, int count) {
    Quad quad = Config::loads_vectors ? Quad::load(from) : Quad{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!Config::loads_vectors && i < count) quad.values[i] = from[i];
    }
    return quad;
  }

  WOOTZ_DEVICE static void add(Quad& sum, const Quad& term) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum.values[i] += term.values[i];
  }

  WOOTZ_DEVICE static void store(const Params& params, const Position& at, const Quad& sum) {
    const auto result = [&](int i) {
      if constexpr (Fused::has_c) {
        const auto* bias = static_cast<const typename Fused::C*>(params.bias) + at.bias;
        return Fused::finish(sum.values[i] + ptx::to_float(bias[i * params.along.bias_stride]));
      } else {
        return Fused::finish(sum.values[i]);
      }
    };
    Out* const to = static_cast<Out*>(params.out) + at.out;
#pragma unroll
    for (int i = 0; i < 4; i += Config::stores_pairs ? 2 : 1) {
      if (i >= at.count) break;
      if constexpr (Config::stores_pairs) {
        *reinterpret_cast<tile::Pair<Out>*>(to + i) =
            tile::Pair<Out>::round(result(i), result(i + 1));
      } else {
        to[i * params.along.out_stride] = ptx::round_to<Out>(result(i));
      }
    }
  }
};

}  // namespace wootz::kernels
