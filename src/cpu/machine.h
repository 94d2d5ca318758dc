#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace wootz::detail::cpu {

/// An instruction set that the library was built for.
struct Isa {
  const char* name;
  const Kernels* kernels;                     ///< For operands of any type.
  const Kernels* bfloat16_kernels = nullptr;  ///< For two bfloat16 operands, if there are any.
  const Kernels* amx_kernels = nullptr;    ///< The same, but only the planner knows when they pay.
  const Kernels* piece_kernels = nullptr;  ///< AMX for operands of other types.
};

/// Those that this processor can run, slowest first.
std::vector<Isa> available_isas();

/// The last of `available` that is not above `cap`. Throws ValueError if that names no set.
Isa choose_isa(const std::vector<Isa>& available, const char* cap);

/// All that a plan depends on, apart from the problem.
struct Machine {
  Isa isa;
  bool has_fast_bfloat16 = false;  ///< Whether `bfloat16_kernels` beat the others.
  Index l2_bytes = 0;
  int threads = 1;

  /// The fastest vector kernels for operands of those types.
  const Kernels& kernels_for(DType a, DType b) const {
    const bool in_pairs = has_fast_bfloat16 && isa.bfloat16_kernels != nullptr &&
                          a == DType::bfloat16 && b == DType::bfloat16;
    return in_pairs ? *isa.bfloat16_kernels : *isa.kernels;
  }

  /// Null if AMX cannot multiply operands of those types.
  const Kernels* amx_for(DType a, DType b) const {
    return a == DType::bfloat16 && b == DType::bfloat16 ? isa.amx_kernels : nullptr;
  }
};

/// This processor under the cap of WOOTZ_CPU_ISA, which is read once.
Machine this_machine();

}  // namespace wootz::detail::cpu
