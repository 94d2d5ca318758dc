#pragma once

// float32 products on the 16-bit tensor cores. A float32 is exactly the sum of three bfloat16
// pieces, and six of the nine products of pieces carry all that a float32 result can show.

#include "wootz/kernels/loops/parts.cuh"
#include "wootz/tile/vector.cuh"

namespace wootz::kernels {

/// value = high + middle / 2^7 + low / 2^16. The factors keep the pieces of tiny values from
/// underflowing, and those of huge values from overflowing.
struct FloatPieces {
  bfloat16 pieces[3];

  WOOTZ_DEVICE static FloatPieces of(float value) {
    const auto round = [](float x) { return ptx::round_to<bfloat16>(x); };
    // `low` only ever meets the other side's `high`, which has that value's sign and is zero only
    // if it is. So infinities and NaNs are put there, and act as in a plain product.
    if (!isfinite(value)) return {{round(copysignf(1.0F, value)), {}, round(value)}};
    constexpr float largest = 0x1.fep127F;
    constexpr float smallest = 0x1p-133F;
    const float size = value == 0.0F ? 0.0F : fminf(fmaxf(fabsf(value), smallest), largest);
    const bfloat16 high = round(copysignf(size, value));
    const float rest = (value - ptx::to_float(high)) * 0x1p7F;
    const bfloat16 middle = round(rest);
    return {{high, middle, round((rest - ptx::to_float(middle)) * 0x1p9F)}};
  }
};

/// Stores `value(0)` to `value(7)` as the elements from `k` on of a row of pieces.
template <class Value>
WOOTZ_DEVICE void store_pieces(Value value, bfloat16* row, int64 k) {
  tile::Vector<bfloat16> pieces[3];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const auto split = FloatPieces::of(value(i));
#pragma unroll
    for (int piece = 0; piece < 3; ++piece) pieces[piece].values[i] = split.pieces[piece];
  }
  bfloat16* to = row + (k / 64 * 192 + k % 64);
#pragma unroll
  for (int piece = 0; piece < 3; ++piece) pieces[piece].store_global(to + 64 * piece);
}

/// Tensor cores truncate as they add, which biases long sums. So each short product starts from
/// zero, and is added to the total by an FMA.
template <class MMA, class Accumulators>
WOOTZ_DEVICE void add_product(const MMA& mma, Accumulators& product, float scale,
                              Accumulators& total) {
  mma.template wait<0>(product);
  Accumulators::for_each_block([&](int i, int j) {
    total.pairs[i][j].x = fmaf(product.pairs[i][j].x, scale, total.pairs[i][j].x);
    total.pairs[i][j].y = fmaf(product.pairs[i][j].y, scale, total.pairs[i][j].y);
  });
}

/// A K step over operands whose every K block is stored as three blocks of pieces.
template <class MMA>
class SplitFloatStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;

  // Six steps make one K block, smallest terms first: low*high, high*low, middle*middle,
  // middle*high, high*middle and high*high. Each hexadecimal digit, from the right, is one step.
  WOOTZ_DEVICE static int a_block(uint32 step) { return step / 6 * 3 + digit(0x001102, step); }
  WOOTZ_DEVICE static int b_block(uint32 step) { return step / 6 * 3 + digit(0x010120, step); }

  WOOTZ_DEVICE SplitFloatStep(const MMA& mma, const Tile& tile)
      : mma_(mma), k_first_(tile.k_first), last_step_(tile.steps - 1) {
    total_.fill(0.0F);
    mma_.reserve(product_);
  }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply(const TileA& a, const TileB& b, int step, int /*depth*/,
                             int /*columns*/) {
    // Two steps of one scale join the total together, since each addition rounds all of it.
    const uint32 of_three = static_cast<uint32>(k_first_ + step) % 3;
    mma_.multiply(product_, a, b, of_three == 1 && step > 0);
    if (of_three == 0 && step != last_step_) return mma_.template wait<0>(product_);
    const auto factor = [&](uint32 digits) {
      return (0x100700 >> 8 * digit(digits, k_first_ + step)) & 0xff;
    };
    const float scale = __uint_as_float((127 - factor(0x001102) - factor(0x010120)) << 23);
    add_product(mma_, product_, scale, total_);
  }

  WOOTZ_DEVICE Accumulators& finish() { return total_; }

 private:
  WOOTZ_DEVICE static uint32 digit(uint32 digits, uint32 step) {
    return digits >> step % 6 * 4 & 15;
  }

  MMA mma_;
  int k_first_;
  int last_step_;
  Accumulators product_;
  Accumulators total_;
};

/// Counts K blocks, so that no split cuts one, and gives the loop three steps for each.
struct PieceScheduler : DenseScheduler {
  WOOTZ_DEVICE Tile tile(uint32 index) const {
    Tile blocks = DenseScheduler::tile(index);
    blocks.k_first *= 3;
    blocks.steps *= 3;
    return blocks;
  }
};

/// As SplitFloatStep with half its loads. The low, the high and the middle pieces come in turn. The
/// last two each meet themselves and the pieces before them. `Unrolled` must be false for a
/// BlockMMA, whose loads would else run too far ahead for its registers.
template <class MMA, bool Unrolled>
class PiecePairStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;
  static constexpr bool reads_stage_before = true;

  WOOTZ_DEVICE static int a_block(uint32 step) { return step % 3 == 0 ? step + 2 : step - 1; }
  WOOTZ_DEVICE static int b_block(uint32 step) { return a_block(step); }

  WOOTZ_DEVICE PiecePairStep(const MMA& mma, const Tile& /*tile*/) : mma_(mma) {
    total_.fill(0.0F);
  }

  WOOTZ_DEVICE void multiply(const typename MMA::A& a, const typename MMA::B& b, uint32 step,
                             int /*depth*/, int /*columns*/) {
    if (step % 3 != 0) {
      const bool is_high = step % 3 == 1;
#pragma unroll Unrolled ? 2 : 1
      for (int round = 0; round < 2; ++round) {
        const bool mixes = round == 0;
        Accumulators product;
        mma_.multiply(product, mixes ? *a_before_ : a, b, false);
        if (mixes) mma_.multiply(product, a, *b_before_, true);
        const float scale = mixes ? (is_high ? 0x1p-16F : 0x1p-7F) : (is_high ? 1.0F : 0x1p-14F);
        add_product(mma_, product, scale, total_);
      }
    }
    a_before_ = &a;
    b_before_ = &b;
  }

  WOOTZ_DEVICE Accumulators& finish() { return total_; }

 private:
  MMA mma_;
  const typename MMA::A* a_before_ = nullptr;
  const typename MMA::B* b_before_ = nullptr;
  Accumulators total_;
};

}  // namespace wootz::kernels
