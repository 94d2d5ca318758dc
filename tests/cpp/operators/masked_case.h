#pragma once

#include "operators/gemm_case.h"
#include "wootz/block_masked_mm.h"

namespace wootz::test {

/// A mask of any type and what it holds, in row-major order. No two values share an address.
struct MaskInput {
  Layout layout = {};
  std::vector<double> values = {};
};

/// Makes the array, if there is a mask.
void upload(const std::optional<MaskInput>& mask, std::optional<Array>& array);

/// A call of `block_masked_mm`. Operands have at least two axes, and there is no `c`. An element of
/// an operand is NaN unless its own mask keeps it for some result.
struct MaskedCase {
  GemmCase gemm = {};
  int block_size = 64;
  std::optional<MaskInput> mask_out = {};
  std::optional<MaskInput> mask_lhs = {};
  std::optional<MaskInput> mask_rhs = {};
  /// Puts NaN and infinities in kept blocks too. Beside the mask of an operand, that leaves only
  /// the dropped blocks of the result to check.
  bool has_non_finite = false;
};

/// How to draw a mask. A kept block of any type but boolean gets a random factor of up to 3.
struct MaskKind {
  double density = 0.5;
  DType dtype = DType::boolean;
  /// If given, it says which blocks are kept, in place of `density`.
  std::function<bool(Index row, Index column)> keeps = {};
};

struct MaskKinds {
  std::optional<MaskKind> out = {};
  std::optional<MaskKind> lhs = {};
  std::optional<MaskKind> rhs = {};
};

MaskInput random_mask(Random& random, const Layout& layout, const MaskKind& kind);

/// Adds row-major masks, each with the result's whole batch.
MaskedCase masked_case(Random& random, const GemmCase& gemm, int block_size,
                       const MaskKinds& kinds);

/// Any types, layouts, broadcasting, block size and densities, with one to three masks. K is not 0.
MaskedCase random_masked_case(Random& random, Index work);

using MaskedRunner = std::function<void(const ConstView& a, const ConstView& b, const View& out,
                                        const BlockMaskedMmOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 reference.
class PreparedMasked {
 public:
  PreparedMasked(Random& random, const MaskedCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const MaskedRunner& run) const;

  /// Poisons the output, runs, and compares every result. A failure's message includes `label`.
  void check(const MaskedRunner& run, const std::string& label = "");

 private:
  MaskedCase call_;
  Operands operands_;
  std::optional<Array> mask_out_, mask_lhs_, mask_rhs_;
};

void run_block_masked_mm(const ConstView& a, const ConstView& b, const View& out,
                         const BlockMaskedMmOptions& options);

inline void check_case(Random& random, const MaskedCase& call,
                       const MaskedRunner& run = run_block_masked_mm) {
  PreparedMasked(random, call).check(run);
}

}  // namespace wootz::test
