// AMX has only the packed loop and the bands. The other loops wait for memory or are too small to
// fill its tiles.

#include "cpu/isa/amx_row_terms.h"
#include "cpu/isa/packed_loop.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

constexpr BandKernels band_kernels{.pack_filters = pack_band_filters,
                                   .convolve_staged = convolve_staged_band,
                                   .convolve_in_place = convolve_row_in_place};

// Constant, because no code of this object may run before the processor has been checked.
extern constinit const Kernels kernels{.lanes = lanes,
                                       .word_depth = word_depth,
                                       .tile_rows = tile_rows,
                                       .tile_columns = tile_columns,
                                       .packed_loop = packed_loop,
                                       .finish = finish,
                                       .finish_rows = finish_rows,
                                       .bands = &band_kernels};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
