#pragma once

// Kernels with the shapes of AVX-512's and AMX's but no code, to plan with on any processor.

#include "cpu/kernels.h"

namespace wootz::test {

inline void stand_in_loop(const detail::cpu::Tile& /*tile*/,
                          const detail::cpu::Workspace& /*space*/) {}

/// Only vectors have the loops for a few rows.
constexpr detail::cpu::Kernels shapes_of(detail::cpu::Engine engine,
                                         detail::cpu::Index word_depth) {
  const bool has_vectors = engine == detail::cpu::Engine::vectors;
  const detail::cpu::MainLoop skinny_loop = has_vectors ? stand_in_loop : nullptr;
  return {.lanes = 16,
          .word_depth = word_depth,
          .tile_rows = has_vectors ? 12 : 32,
          .tile_columns = 32,
          .packed_loop = nullptr,
          .dot_loop = skinny_loop,
          .stream_loop = skinny_loop,
          .finish = nullptr,
          .engine = engine};
}

inline constexpr auto float_shapes = shapes_of(detail::cpu::Engine::vectors, 1);
inline constexpr auto pair_shapes = shapes_of(detail::cpu::Engine::vectors, 2);
inline constexpr auto square_shapes = shapes_of(detail::cpu::Engine::amx, 2);
inline constexpr auto piece_shapes = shapes_of(detail::cpu::Engine::pieces, 1);

}  // namespace wootz::test
