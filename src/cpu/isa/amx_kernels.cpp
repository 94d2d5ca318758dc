// AMX has only the packed loop. The others wait for memory or are too small to fill its tiles.

#include "cpu/isa/packed_loop.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

// Constant, because no code of this object may run before the processor has been checked.
extern constinit const Kernels kernels{.lanes = lanes,
                                       .word_depth = word_depth,
                                       .tile_rows = tile_rows,
                                       .tile_columns = tile_columns,
                                       .packed_loop = packed_loop,
                                       .finish = finish,
                                       .finish_rows = finish_rows};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
