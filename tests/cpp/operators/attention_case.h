#pragma once

#include "operators/gather_case.h"
#include "operators/masked_case.h"
#include "wootz/attention.h"

namespace wootz::test {

struct AttentionSize {
  Index batch, query_heads, key_heads, queries, keys, depth;
  Index value_depth = depth;
};

/// In row-major order.
struct AttentionValues {
  std::vector<double> q, k, v;
};

/// A call of `scaled_dot_product_attention`. Slots and pages that no sequence uses hold NaN.
/// Each method adds an option and returns the case.
struct AttentionCase {
  /// Row-major arrays of one type.
  AttentionCase(const AttentionSize& size, DType dtype);

  AttentionCase& causal();
  AttentionCase& window(std::optional<Index> left, std::optional<Index> right);
  AttentionCase& scale(float scale);
  AttentionCase& softcap(float softcap);
  AttentionCase& with_lse();
  AttentionCase& with_sinks(DType dtype = DType::float32);
  AttentionCase& with_lengths(const std::vector<Index>& lengths, DType dtype = DType::int32);
  /// After `with_lengths`. Pages are shuffled, and unused entries are far out of range.
  AttentionCase& paged(Index page_size, DType dtype = DType::int32);
  /// `value` gets the mask's own row and column. For a boolean mask it gives 0 or 1.
  AttentionCase& with_mask(const Layout& layout,
                           const std::function<double(Index query, Index key)>& value);
  /// Stores the operands and the result as (B, L, H, D).
  AttentionCase& heads_inside();
  /// Gives their rows odd strides, and their first elements odd addresses.
  AttentionCase& misaligned();
  /// Stores K and V in 8 bits, with a factor for each, and perhaps one for each head too.
  AttentionCase& coded(float k_factor, float v_factor, bool per_head = false);
  /// Makes `v` a view of the first columns of `k`.
  AttentionCase& latent();
  /// Changes the random values.
  AttentionCase& with_values(const std::function<void(AttentionValues&)>& change);

  AttentionSize size;  ///< `keys` is the capacity.
  Layout q, k, v, out;
  AttentionOptions options = {};  ///< Without its arrays.
  std::optional<Layout> lse = {};
  std::optional<MaskInput> mask = {};
  std::optional<MaskInput> sinks = {};
  std::optional<IntegerInput> kv_lengths = {};
  std::optional<IntegerInput> page_table = {};
  std::optional<MaskInput> head_scales = {};  ///< Of whichever of K and V has 8 bits.
  bool values_in_keys = false;
  std::function<void(AttentionValues&)> edit = {};
  /// Outliers, infinities in unused slots, and NaN in a query or a key if no mask is added.
  bool has_special_values = false;
};

/// A case with special values may get masks of their type's lowest value, and a sink of -inf.
void add_random_options(Random& random, AttentionCase& call);

/// Any sizes, types, layouts and options, with at most about `work` multiplications.
AttentionCase random_attention_case(Random& random, Index work, bool has_special_values);

/// The same, mostly with an 8-bit cache or with values that lie in the keys.
AttentionCase random_serving_case(Random& random, Index work);

std::string describe(const AttentionCase& call);

/// Returns the values as the array holds them.
std::vector<double> upload_factors(std::optional<Array>& array,
                                   const std::optional<MaskInput>& input);

/// Float64 values, and how far results may be from them.
struct Bounded {
  std::vector<double> values = {};
  std::vector<double> errors = {};  ///< Before rounding. Infinite for what must only not be NaN.

  void add(double value, double error);
  void poison(Array& array) const;
  void compare(const Array& array, const std::string& description) const;
};

using AttentionRunner =
    std::function<void(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                       const AttentionOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 reference. For a large case,
/// that covers a random sample of the queries.
class PreparedAttention {
 public:
  PreparedAttention(Random& random, const AttentionCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const AttentionRunner& run) const;

  /// Poisons the outputs, runs, and compares every result. A failure's message includes `label`.
  void check(const AttentionRunner& run, const std::string& label = "");

  const Array& out() const { return out_; }

 private:
  AttentionCase call_;
  Array q_, k_, v_, out_;
  std::optional<Array> lse_, mask_, sinks_, kv_lengths_, page_table_, head_scales_;
  Bounded expected_out_, expected_lse_;
};

void run_attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                   const AttentionOptions& options);

inline void check_case(Random& random, const AttentionCase& call,
                       const AttentionRunner& run = run_attention) {
  PreparedAttention(random, call).check(run);
}

}  // namespace wootz::test
