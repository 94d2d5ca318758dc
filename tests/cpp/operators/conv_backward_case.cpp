#include "operators/conv_backward_case.h"

#include <algorithm>
#include <cmath>

#include "check.h"

namespace wootz::test {
namespace {

ConvCase without_nans(ConvCase call) {
  call.has_nans = false;
  return call;
}

double slope_at(Activation activation, double x) {
  if (activation == Activation::relu) return x > 0 ? 1 : 0;
  constexpr double step = 0x1p-17;
  return (activate(activation, x + step) - activate(activation, x - step)) / (2 * step);
}

}  // namespace

ConvBackwardCase random_conv_backward_case(Random& random, Index work) {
  return {random_conv_case(random, work / 2), !random.one_in(5), !random.one_in(5),
          random.one_in(2)};
}

PreparedConvBackward::PreparedConvBackward(Random& random, const ConvBackwardCase& call)
    : PreparedConv(random, without_nans(call.forward)),
      d_input_{
          "d_input",
          layout_of(random, call_.input_storage, input_layout_.dtype, input_layout_.shape, false),
          call.wants_input},
      d_weight_{"d_weight",
                layout_of(random, call_.weight_storage, weight_layout_.dtype, weight_layout_.shape,
                          false),
                call.wants_weight},
      d_bias_{"d_bias",
              layout_of(random, call_.weight_storage, call_.bias_dtype.value_or(call_.dtype),
                        {call_.filters}, false),
              call.wants_bias} {
  out_.randomize(random);
  compute_gradients();
}

std::vector<PreparedConvBackward::Bounded> PreparedConvBackward::gradient_of_sums() const {
  const std::vector<double> d_out = out_.values();
  const Activation activation = call_.activation;
  // Tensor cores truncate as they add, so their error grows with the number of terms.
  const double terms = 1.0 * d_out.size() / std::max<Index>(call_.filters, 1);
  const double unit =
      (call_.precision == Precision::tf32 ? 0x1p-9 : 0x1p-20) + 0x1p-26 * std::sqrt(terms);
  std::vector<Bounded> gradients;
  for (std::size_t i = 0; i < d_out.size(); ++i) {
    Bounded gradient{d_out[i]};
    if (activation != Activation::none) {
      gradient.value *= slope_at(activation, sums_[i]);
      // The slope of a relu jumps at 0, and no other changes faster than the sum.
      const double jump = std::abs(sums_[i]) < errors_[i] ? 1 : 0;
      gradient.error =
          std::abs(d_out[i]) * (activation == Activation::relu ? jump : errors_[i] + 0x1p-18);
      if (activation != Activation::relu) {
        gradient.error += spacing(out_layout_.dtype, std::abs(gradient.value) + gradient.error) / 2;
      }
    }
    gradient.error += unit * std::abs(gradient.value);
    gradients.push_back(gradient);
  }
  return gradients;
}

void PreparedConvBackward::compute_gradients() {
  const std::vector<Bounded> gradients = gradient_of_sums();
  if (gradients.empty()) return;
  const std::vector<double> input = input_.values();
  const std::vector<double> weight = weight_.values();
  const Index pixels = std::ssize(gradients) / call_.batch / call_.filters;
  const Index input_pixels = element_count(call_.size);
  const Index taps = element_count(call_.taps);
  const Index depth = call_.channels / call_.groups;
  for (Index pixel = 0; pixel < pixels; ++pixel) {
    const std::vector<Term> terms = terms_of(pixel);
    for (Index i = 0; i < call_.batch * call_.filters; ++i) {
      const Index image = i / call_.filters;
      const Index filter = i % call_.filters;
      const Index first_channel = filter / (call_.filters / call_.groups) * depth;
      const Bounded gradient = gradients[(image * pixels + pixel) * call_.filters + filter];
      const auto add = [&](Bounded* sums, const double* factors, Index count) {
        for (Index j = 0; j < count; ++j) {
          sums[j].value += gradient.value * factors[j];
          sums[j].error += gradient.error * std::abs(factors[j]);
        }
      };
      const double one = 1;
      add(&d_bias_.expected[filter], &one, 1);
      for (const Term& term : terms) {
        const Index x = (image * input_pixels + term.pixel) * call_.channels + first_channel;
        const Index w = (filter * taps + term.tap) * depth;
        add(d_input_.expected.data() + x, weight.data() + w, depth);
        add(d_weight_.expected.data() + w, input.data() + x, depth);
      }
    }
  }
}

std::optional<View> PreparedConvBackward::Gradient::view() const {
  if (!is_wanted) return std::nullopt;
  return static_cast<View>(array);
}

void PreparedConvBackward::visit(const ConvBackwardRunner& run) const {
  run(input_, weight_, out_, {d_input_.view(), d_weight_.view(), d_bias_.view()}, options());
}

void PreparedConvBackward::check(const ConvBackwardRunner& run, const std::string& label) {
  for (Gradient* gradient : {&d_input_, &d_weight_, &d_bias_}) gradient->array.set({});
  visit(run);
  for (const Gradient* gradient : {&d_input_, &d_weight_, &d_bias_}) {
    if (!gradient->is_wanted) continue;
    const Layout& layout = gradient->layout;
    const std::vector<double> results = gradient->array.values();
    for (Index i = 0; i < std::ssize(results); ++i) {
      const auto [expected, error] = gradient->expected[i];
      const double rounding = spacing(layout.dtype, std::abs(expected) + error) / 2;
      if (std::abs(results[i] - expected) <= error + rounding) continue;
      fail_at(gradient->name, layout.shape, i, results[i], expected,
              label + describe(gradient->name, layout));
    }
  }
}

void run_conv_general_backward(const ConstView& input, const ConstView& weight,
                               const ConstView& d_out, const ConvGradients& gradients,
                               const ConvGeneralOptions& options) {
  conv_general_backward(input, weight, d_out, gradients, options);
}

}  // namespace wootz::test
