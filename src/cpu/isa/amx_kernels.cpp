// AMX has only the packed loop, the bands and attention on packed keys. The other loops wait for
// memory or are too small to fill its tiles.

#include "cpu/isa/amx_row_terms.h"
#include "cpu/isa/attention_gradients.h"
#include "cpu/isa/attention_steps.h"
#include "cpu/isa/packed_loop.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

constexpr AttentionKernels attention_kernels{.a_stride = packed_a_stride,
                                             .start_rows = start_query_rows,
                                             .store_rows = store_query_rows,
                                             .widen_codes = widen_codes,
                                             .pack_keys = pack_keys,
                                             .attend_packed = attend_packed,
                                             .dot = dot_of_rows,
                                             .pack_key_tile = pack_key_tile,
                                             .add_gradients = add_gradients,
                                             .add_mask_gradients = add_mask_gradients};

constexpr BandKernels band_kernels{.pack_filters = pack_band_filters,
                                   .convolve_staged = convolve_staged_band,
                                   .convolve_in_place = convolve_row_in_place};

// Constant, because no code of this object may run before the processor has been checked.
extern constinit const Kernels kernels{.lanes = lanes,
                                       .word_depth = word_depth,
                                       .tile_rows = tile_rows,
                                       .tile_columns = tile_columns,
                                       .packed_loop = packed_loop<Feed>,
                                       .finish = finish,
                                       .finish_rows = finish_rows,
                                       .attention = &attention_kernels,
                                       .bands = &band_kernels,
                                       .engine = Engine::amx};

}  // namespace wootz::detail::cpu::WOOTZ_ISA
