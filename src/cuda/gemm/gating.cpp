#include "cuda/gemm/gating.h"

namespace wootz::detail::cuda {
namespace {

constexpr std::array hopper_gated_tiles{
    TileShape{.rows = 128, .columns = 256, .warp_rows = 8},
    TileShape{.rows = 128, .columns = 128, .warp_rows = 8},
    TileShape{.rows = 64, .columns = 128, .warp_rows = 4, .pingpong = true}};

constexpr std::array portable_gated_tiles{TileShape{.rows = 128, .columns = 128, .warp_rows = 4},
                                          TileShape{.rows = 64, .columns = 128, .warp_rows = 4}};

}  // namespace

Part gating_part(const Gate& gate) {
  constexpr std::array layouts{"halves", "interleaved", "same", "none"};
  return {join("Gating<GateLayout::", layouts.at(static_cast<int>(gate.layout)), ", ",
               spell(gate.activation), ">"),
          "kernels/loops/gating.cuh"};
}

kernels::GateNumbers numbers_of(const Gate& gate) {
  return {gate.limit, gate.sharpness, 1 / gate.sharpness, gate.value_offset};
}

std::span<const TileShape> gated_tiles(Loop loop, const Gate& gate) {
  if (loop != Loop::hopper) return portable_gated_tiles;
  // The error function needs more registers than the widest tile leaves.
  return std::span(hopper_gated_tiles).subspan(gate.activation == Activation::gelu ? 1 : 0);
}

void GatedParts::exchange(LoopParts& parts) const {
  parts.scheduler.type = join("GatedScheduler<kernels::", parts.scheduler.type, ">");
  if (gate_.layout == GateLayout::halves) {
    parts.loader_b = {setup_.plan.loop == Loop::hopper
                          ? "TmaHalvesLoader<TileB>"
                          : join("StridedHalvesLoader<TileB, ", setup_.block.threads, ">"),
                      "kernels/loops/halves_loaders.cuh"};
  }
  parts.epilogue = {
      join("GatedEpilogue<MMA, Fused::Out, ", bias_.data != nullptr ? spell(bias_.dtype) : "void",
           ", ", gating_part(gate_).type, ", GatingOptions{.keeps_sums = ", sums_.data != nullptr,
           ", .deferred = ", setup_.deferred_store,
           ", .rows = Rows::", setup_.needs.rows == Rows::listed ? "listed" : "strided", "}>"),
      "kernels/loops/gated_epilogue.cuh"};
}

kernels::MappedOperand GatedParts::mapped_halves(const GemmCall& call) const {
  const std::int64_t gates = setup_.problem.n / 2;
  Operand half = setup_.b;
  half.extent /= 2;
  kernels::MappedOperand result = call.mapped(half);
  result.extent = gates;
  half.extent = static_cast<int>(gates % half.extent);
  if (half.k_major && half.extent > 0) result.edge_map = call.mapped(half).map;
  return result;
}

kernels::StridedHalves GatedParts::strided_halves(const GemmCall& call) const {
  kernels::StridedOperand gates = call.strided(setup_.b);
  gates.extent /= 2;
  kernels::StridedOperand values = gates;
  values.array.data = gates.array.at<uint16>(0, gates.extent, 0);
  return {gates, values};
}

}  // namespace wootz::detail::cuda
