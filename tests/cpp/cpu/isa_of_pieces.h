#pragma once

#include <optional>

#include "cpu/machine.h"

namespace wootz::test {

/// AMX with no other packed loop than that of pieces, which small problems would never choose.
/// Empty if the processor has no AMX.
inline std::optional<detail::cpu::Isa> isa_of_pieces() {
  using namespace detail::cpu;
  Isa isa = available_isas().back();
  if (isa.piece_kernels == nullptr) return std::nullopt;
  static const Kernels kernels = [&] {
    Kernels mixed = *isa.kernels;
    mixed.packed_loop = isa.piece_kernels->packed_loop;
    mixed.engine = Engine::pieces;
    mixed.bands = nullptr;
    return mixed;
  }();
  return Isa{"pieces", &kernels};
}

}  // namespace wootz::test
