#pragma once

#include "cuda/gemm/call.h"
#include "wootz/gate.h"
#include "wootz/kernels/loops/gate_params.h"

namespace wootz::detail::cuda {

/// The type of a kernels::Gating.
Part gating_part(const Gate& gate);
kernels::GateNumbers numbers_of(const Gate& gate);

/// The tiles in which a warp has all columns.
std::span<const TileShape> gated_tiles(Loop loop, const Gate& gate);

/// The parts that gate a product of 16-bit operands, whose `n` counts gates and values. The gates
/// are a multiple of 8, and B's runs and the rows of the result are aligned. The plan has no
/// cluster, copy or split.
class GatedParts {
 public:
  /// `bias` has a row for each batch stride of B, and `sums` the strides of the result. Either may
  /// have null data. The arguments must outlive this.
  GatedParts(const GemmSetup& setup, const Gate& gate, const Matrices& bias, const Matrices& sums)
      : setup_(setup), gate_(gate), bias_(bias), sums_(sums) {}

  /// After the operator has put in its scheduler.
  void exchange(LoopParts& parts) const;

  template <class Scheduler>
  kernels::GatedScheduler<Scheduler> wrap(const Scheduler& scheduler) const {
    kernels::OutputParams biases{};
    biases.c = {bias_.data, 0, bias_.column_stride, bias_.row_stride};
    biases.columns = setup_.problem.n;
    return {scheduler, numbers_of(gate_), biases, sums_.data};
  }

  /// Calls `launch` with the parameters of B's loader.
  void with_b(const GemmCall& call, const auto& launch) const {
    const bool is_hopper = setup_.plan.loop == Loop::hopper;
    if (gate_.layout == GateLayout::halves)
      return is_hopper ? launch(mapped_halves(call)) : launch(strided_halves(call));
    is_hopper ? launch(call.mapped(setup_.b)) : launch(call.strided(setup_.b));
  }

 private:
  kernels::MappedOperand mapped_halves(const GemmCall& call) const;
  kernels::StridedHalves strided_halves(const GemmCall& call) const;

  const GemmSetup& setup_;
  const Gate& gate_;
  const Matrices& bias_;
  const Matrices& sums_;
};

}  // namespace wootz::detail::cuda
