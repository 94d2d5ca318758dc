#pragma once

// float32 products on AMX. A float32 is exactly the sum of three bfloat16 pieces, and six of the
// nine products of pieces carry all that a float32 result can show.

#include <algorithm>

#include "cpu/isa/amx_instructions.h"
#include "cpu/isa/elements.h"
#include "cpu/isa/prefetch_list.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// What is known of some values that were split.
struct SplitValues {
  std::uint32_t least;  ///< The biased exponent of the least that is not zero.
  std::uint32_t most;
  bool has_low_pieces;  ///< Values of 16 bits have none.

  /// AMX flushes subnormal pieces and sums to zero, and the pieces of an infinity are NaN.
  WOOTZ_INLINE bool multiply_safely(SplitValues other) const {
    constexpr std::uint32_t one = 127;
    return std::min(least, other.least) >= one - 102 && least + other.least >= 2 * one - 96 &&
           std::max(most, other.most) <= one + 126 && most + other.most <= 2 * one + 116;
  }
};

/// One step of 32 along K, for 32 rows of A or columns of B. Each piece is two tile registers, and
/// word `i` of a line pairs the elements `i` and `i + 16`.
struct PieceStep {
  enum { high, middle, low };
  float pieces[3][2][lanes][lanes];
};
static_assert(sizeof(PieceStep) == piece_step_words * sizeof(float));

/// Makes pieces, and keeps track of the values that it has met.
class Splitter {
 public:
  WOOTZ_INLINE void split(Floats x, Floats y, PieceStep& step, Index half, Index line) {
    note(x);
    note(y);
    WOOTZ_UNROLL
    for (auto& piece : step.pieces) {
      const bool is_exact = &piece == &step.pieces[PieceStep::low];
      const Floats first = is_exact ? x : rounded(x);
      const Floats second = is_exact ? y : rounded(y);
      const Floats words = upper_halves(first, second);
      store(piece[half][line], words);
      if (is_exact) low_bits_ |= as_bits(words);
      x -= first;
      y -= second;
    }
  }

  WOOTZ_INLINE SplitValues values() const {
    const auto across = [](Bits bits, const auto& pick) {
      const auto combine = [&](Floats x, Floats y) {
        return as_floats(pick(as_bits(x), as_bits(y)));
      };
      return as_bits(across_lanes(as_floats(bits), combine, each_lane))[0] >> 24;
    };
    return {across(least_, lesser), across(most_, greater),
            _mm512_test_epi32_mask(__m512i(low_bits_), __m512i(low_bits_)) != 0};
  }

 private:
  static constexpr auto lesser = [](Bits x, Bits y) { return x < y ? x : y; };
  static constexpr auto greater = [](Bits x, Bits y) { return x > y ? x : y; };

  WOOTZ_INLINE static Floats rounded(Floats x) {
    return as_floats((as_bits(x) + 0x8000) & 0xFFFF0000);
  }

  WOOTZ_INLINE static Floats upper_halves(Floats x, Floats y) {
    const Bits moves_down = lane_numbers(each_lane) % 4 * 0x0404 + 0x0302;
    return Floats(
        _mm512_mask_shuffle_epi8(__m512i(y), 0x3333333333333333, __m512i(x), __m512i(moves_down)));
  }

  WOOTZ_INLINE void note(Floats x) {
    const Bits size = as_bits(x) + as_bits(x);
    least_ = lesser(least_, size - 1);  // Zero wraps round.
    most_ = greater(most_, size);
  }

  Bits least_ = ~Bits{};
  Bits most_ = {};
  Bits low_bits_ = {};
};

/// The steps of 32 rows of A or columns of B.
struct Pieces {
  const PieceStep* steps;
  bool has_low;
};

/// Four tile registers of sums, or fewer. Registers 4 and 5 hold A, and 6 and 7 hold B.
template <bool IsTall, bool IsWide>
struct PieceTile {
  /// `sums` gets 32 x 32 words.
  [[gnu::noinline]] static void multiply(Pieces a, Pieces b, Index steps, float* sums,
                                         PrefetchList::Cursor& cursor) {
    PrefetchList::Cursor ahead = cursor;
    zero_tile<0>();
    if constexpr (IsWide) zero_tile<1>();
    if constexpr (IsTall) zero_tile<2>();
    if constexpr (IsTall && IsWide) zero_tile<3>();
    // The small terms come first, or each would round the whole sum once more. In this order each
    // of their products changes only one side.
    for (Index step = 0; step < steps; ++step) {
      const PieceStep& x = a.steps[step];
      const PieceStep& y = b.steps[step];
      if (a.has_low) {
        product<PieceStep::low, PieceStep::high>(x, y);
        product<PieceStep::middle, kept>(x, y);
      } else {
        product<PieceStep::middle, PieceStep::high>(x, y);
      }
      ahead.fetch();
      product<kept, PieceStep::middle>(x, y);
      product<PieceStep::high, kept>(x, y);
      ahead.fetch();
      if (b.has_low) product<kept, PieceStep::low>(x, y);
      ahead.fetch();
    }
    for (Index step = 0; step < steps; ++step)
      product<PieceStep::high, PieceStep::high>(a.steps[step], b.steps[step]);
    store_tile<0>(sums, 2 * lanes);
    if constexpr (IsWide) store_tile<1>(sums + lanes, 2 * lanes);
    if constexpr (IsTall) store_tile<2>(sums + 2 * square, 2 * lanes);
    if constexpr (IsTall && IsWide) store_tile<3>(sums + 2 * square + lanes, 2 * lanes);
    cursor = ahead;
  }

 private:
  static constexpr int kept = -1;
  static constexpr Index square = Index{lanes} * lanes;

  template <int Target, int Piece>
  WOOTZ_INLINE static void load_piece(const PieceStep& step) {
    if constexpr (Piece != kept) load_tile<Target>(step.pieces[Piece][Target % 2][0], lanes);
  }

  /// Tile registers are not renamed, so each load comes as late as it can.
  template <int A, int B>
  WOOTZ_INLINE static void product(const PieceStep& a, const PieceStep& b) {
    load_piece<6, B>(b);
    load_piece<4, A>(a);
    multiply_tiles<0, 4, 6>();
    if constexpr (IsTall && A == kept) multiply_tiles<2, 5, 6>();
    if constexpr (IsWide) {
      load_piece<7, B>(b);
      multiply_tiles<1, 4, 7>();
    }
    if constexpr (IsTall && A != kept) {
      load_piece<5, A>(a);
      multiply_tiles<2, 5, 6>();
    }
    if constexpr (IsTall && IsWide) multiply_tiles<3, 5, 7>();
  }
};

/// The calls of `Cursor::fetch` in a step.
inline constexpr Index fetches_per_step = 3;

}  // namespace wootz::detail::cpu::WOOTZ_ISA
