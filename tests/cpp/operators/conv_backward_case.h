#pragma once

#include "operators/conv_case.h"

namespace wootz::test {

/// A call of `conv_general_backward`. A gradient has the type and storage of its array.
struct ConvBackwardCase {
  ConvCase forward = {};  ///< Its `has_nans` is ignored.
  bool wants_input = true;
  bool wants_weight = true;
  bool wants_bias = true;
};

/// As `random_conv_case`, and with any gradients.
ConvBackwardCase random_conv_backward_case(Random& random, Index work);

using ConvBackwardRunner =
    std::function<void(const ConstView& input, const ConstView& weight, const ConstView& d_out,
                       const ConvGradients& gradients, const ConvGeneralOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 gradients.
class PreparedConvBackward : PreparedConv {
 public:
  PreparedConvBackward(Random& random, const ConvBackwardCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const ConvBackwardRunner& run) const;

  /// Poisons the gradients, runs, and compares them. A failure's message includes `label`.
  void check(const ConvBackwardRunner& run, const std::string& label = "");

 private:
  /// A number, and how far a back end's may be from it.
  struct Bounded {
    double value = 0;
    double error = 0;
  };

  struct Gradient {
    const char* name;
    Layout layout;
    bool is_wanted;
    Array array{layout};
    std::vector<Bounded> expected = std::vector<Bounded>(element_count(layout.shape));

    std::optional<View> view() const;
  };

  /// With the error of a term of which it is a factor.
  std::vector<Bounded> gradient_of_sums() const;
  void compute_gradients();

  Gradient d_input_, d_weight_, d_bias_;
};

void run_conv_general_backward(const ConstView& input, const ConstView& weight,
                               const ConstView& d_out, const ConvGradients& gradients,
                               const ConvGeneralOptions& options);

inline void check_case(Random& random, const ConvBackwardCase& call,
                       const ConvBackwardRunner& run = run_conv_general_backward) {
  PreparedConvBackward(random, call).check(run);
}

}  // namespace wootz::test
