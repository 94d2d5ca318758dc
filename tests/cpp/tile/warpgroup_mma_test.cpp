#include "cuda/runtime/gpu.h"
#include "cuda/runtime/tensor_map.h"
#include "tile/reference.h"
#include "tile/variant.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

/// A random matrix whose columns run along K, stored in the order of its tiles.
struct Operand : Input {
  Operand(DType dtype, Index rows, Index depth, int tile_extent, bool k_major, Random& random)
      : Input(guarded(dtype, {rows, depth}, k_major ? Dims{depth, 1} : Dims{1, rows}), random) {
    // The product is then the same whether the hardware rounds or truncates.
    if (dtype == DType::float32) set(rounded = rounded_to_tf32(rounded));
    const View view = *this;
    const auto size = static_cast<std::uint32_t>(size_of(dtype));
    const std::uint64_t inner = k_major ? depth : rows;
    const std::uint64_t outer = k_major ? rows : depth;
    const std::uint32_t box_rows = k_major ? tile_extent : 128 / size;
    const DeviceScope scope(0);
    map = encode_tensor_map({.data = view.data,
                             .element_bytes = static_cast<int>(size),
                             .extents = {inner, outer, 1},
                             .stride_bytes = {inner * size, inner * outer * size},
                             .box = {128 / size, box_rows, 1}});
  }

  ptx::TensorMap map = {};
};

void check_products(int blocks) {
  Random random(11);
  for (const Variant& variant : variants("warpgroup_mma.cu", "multiply")) {
    if (!gpu_properties(0).hopper) throw Skip("needs the Hopper path");
    const DType dtype = variant.dtype(0);
    const int m = variant.number(1);
    const int n = variant.number(2);
    // Less than the ring holds, and more than two rounds of it.
    for (const int steps : {1, 2, 8}) {
      const Index depth = steps * 128 / size_of(dtype);
      const Operand a(dtype, blocks * m, depth, m, variant.parameters[4] == "Major::k", random);
      const Operand b(dtype, n, depth, n, variant.parameters[5] == "Major::k", random);
      const Array out(guarded(DType::float32, {blocks, m, n}));
      variant.run(128 * variant.number(3) + 32 * variant.number(6),
                  {.out = strided(out), .steps = steps, .a_map = a.map, .b_map = b.map}, blocks);
      check_product(variant.line + " in " + std::to_string(steps) + " steps", out, a.rounded,
                    b.rounded, depth);
    }
  }
}

}  // namespace

TEST(warpgroup_mma_multiplies_the_stages_of_a_ring) { check_products(1); }

TEST(warpgroup_mma_shares_a_ring_across_a_cluster) { check_products(2); }
