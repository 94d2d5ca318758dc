#include "cpu/isa/attention_gradients.h"
#include "cpu/isa/attention_in_place.h"
#include "cpu/isa/depthwise_in_place.h"
#include "cpu/isa/depthwise_loop.h"
#include "cpu/isa/dot_loop.h"
#include "cpu/isa/packed_loop.h"
#include "cpu/isa/series_loop.h"
#include "cpu/isa/stream_loop.h"
#ifdef WOOTZ_X86
#include "cpu/isa/depthwise_planes.h"
#endif
#ifndef WOOTZ_BFLOAT16_PAIRS
#include "cpu/isa/coding.h"
#include "cpu/isa/depthwise_gradient.h"
#include "cpu/isa/expert_rows.h"
#include "cpu/isa/fp8_coding.h"
#include "cpu/isa/lanes_loop.h"
#ifdef WOOTZ_X86
#include "cpu/isa/band_loop.h"
#define WOOTZ_BANDS
#endif
#ifdef WOOTZ_AVX512
#include "cpu/isa/piece_feed.h"
#endif
#endif

namespace wootz::detail::cpu::WOOTZ_ISA {

constexpr AttentionKernels attention_kernels{.a_stride = packed_a_stride,
                                             .start_rows = start_query_rows,
                                             .store_rows = store_query_rows,
                                             .widen_codes = widen_codes,
                                             .pack_keys = pack_keys,
                                             .attend_packed = attend_packed,
                                             .attend_in_place = attend_in_place,
                                             .dot = dot_of_rows,
                                             .pack_key_tile = pack_key_tile,
                                             .add_gradients = add_gradients,
                                             .add_mask_gradients = add_mask_gradients};

constexpr DepthwiseKernels depthwise_kernels{.pack_filters = pack_filters,
                                             .convolve = depthwise_loop,
                                             .convolve_in_place = convolve_in_place,
#ifdef WOOTZ_X86
                                             .convolve_planes = convolve_planes,
                                             .masks_16_bits = has_masked_loads<BFloat16>,
#endif
#ifndef WOOTZ_BFLOAT16_PAIRS
                                             .add_gradient = add_depthwise_gradient,
                                             .add_gradient_in_place = add_gradient_in_place
#endif
};

#ifndef WOOTZ_BFLOAT16_PAIRS
constexpr CodingKernels coding_kernels{.quantize = quantize_lines,
                                       .dequantize = dequantize_lines,
                                       .quantize_fp8 = quantize_fp8,
                                       .measure_fp8_part = measure_fp8_part,
                                       .encode_fp8_part = encode_fp8_part};

constexpr ExpertKernels expert_kernels{.gate = gate_row,
                                       .gate_gradient = gate_row_gradient,
                                       .add_scaled = add_scaled_row,
                                       .dot = dot_of_columns,
                                       .copy = copy_row};
#endif

#ifdef WOOTZ_BANDS
constexpr BandKernels band_kernels{.pack_filters = pack_band_filters,
                                   .convolve_staged = convolve_staged_band};
#endif

// Constant, because no code of this object may run before the processor has been checked.
extern constinit const Kernels kernels{
    .lanes = lanes,
    .word_depth = word_depth,
    .tile_rows = tile_rows,
    .tile_columns = tile_columns,
    .packed_loop = packed_loop<Feed>,
    .dot_loop = dot_loop,
    .stream_loop = stream_loop,
    .finish = finish,
    .finish_rows = finish_rows,
    .apply_slopes = apply_slopes,
    .attention = &attention_kernels,
    .depthwise = &depthwise_kernels,
#ifndef WOOTZ_BFLOAT16_PAIRS
    .coding = &coding_kernels,
    .experts = &expert_kernels,
#endif
    .series_loop = series_loop,
#ifdef WOOTZ_BANDS
    .bands = &band_kernels,
#endif
#ifndef WOOTZ_BFLOAT16_PAIRS
    .lanes_loop = lanes_loop,
#endif
};

#if defined(WOOTZ_AVX512) && !defined(WOOTZ_BFLOAT16_PAIRS)
extern constinit const Kernels piece_kernels{.lanes = lanes,
                                             .word_depth = word_depth,
                                             .tile_rows = PieceFeed::rows_at_once,
                                             .tile_columns = tile_columns,
                                             .packed_loop = packed_loop<PieceFeed>,
                                             .finish = finish,
                                             .finish_rows = finish_rows,
                                             .engine = Engine::pieces};
#endif

}  // namespace wootz::detail::cpu::WOOTZ_ISA
