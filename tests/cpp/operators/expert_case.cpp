#include "operators/expert_case.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "check.h"

namespace wootz::test {
namespace {

double squared(double x) { return x * x; }

void add_term(Estimate& sum, const Estimate& x, const Estimate& y) {
  sum.value += x.value * y.value;
  sum.variance += x.variance * squared(y.value) + y.variance * squared(x.value) +
                  squared(0x1p-19 * x.value * y.value);
}

Estimate times(const Estimate& x, const Estimate& y) {
  Estimate product;
  add_term(product, x, y);
  return product;
}

Estimate rounded(Estimate x, DType dtype) {
  if (std::isfinite(x.value)) x.variance += squared(spacing(dtype, x.value)) / 12;
  return x;
}

/// One result of a Gate, with its slopes by central differences.
struct Gated {
  Gated(const Gate& gate, Index width, Index column) : gate(gate) {
    const bool is_interleaved = gate.layout == GateLayout::interleaved;
    gate_column = is_interleaved ? 2 * column : column;
    value_column = gate_column + (is_interleaved                      ? 1
                                  : gate.layout == GateLayout::halves ? width
                                                                      : 0);
  }

  double opening(double g) const {
    return activate(gate.activation, gate.sharpness * std::min<double>(g, gate.limit)) /
           gate.sharpness;
  }
  double factor(double v) const {
    if (gate.layout == GateLayout::none) return 1;
    return std::clamp<double>(v, -gate.limit, gate.limit) + gate.value_offset;
  }
  /// From the left, so that a ReLU has none at 0, and the limit itself still has one.
  double gate_slope(double g) const {
    return g > gate.limit ? 0 : (opening(g - 1e-12) - opening(g - 1e-8)) / (1e-8 - 1e-12);
  }
  double value_slope(double v) const {
    return gate.layout != GateLayout::none && std::abs(v) <= gate.limit;
  }

  /// No activation has a slope over 1.2, and each is computed to about 2^-21.
  Estimate of(const Estimate& g, const Estimate& v) const {
    return times({opening(g.value), 2 * g.variance + squared(0x1p-20 * g.value)},
                 {factor(v.value), 2 * v.variance});
  }

  const Gate& gate;
  Index gate_column, value_column;
};

void fill_indices(std::optional<Array>& array, const IntegerInput& input) {
  array.emplace(input.layout).set_integers(input.values);
}

}  // namespace

void compare(const Array& array, const std::vector<Estimate>& estimates, const std::string& label) {
  const std::vector<double> found = array.values();
  CHECK(found.size() == estimates.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Estimate estimate = rounded(estimates[i], ConstView(array).dtype);
    // Seven deviations, since a long run of the fuzzer compares a billion values.
    if (std::isnan(estimate.value) ? std::isnan(found[i])
                                   : squared(found[i] - estimate.value) <= 49 * estimate.variance)
      continue;
    std::ostringstream text;
    text << label << ": element " << i << " of " << to_string(ConstView(array).shape) << " is "
         << found[i] << ", and not " << estimate.value << " +- " << std::sqrt(estimate.variance);
    fail(text.str());
  }
}

ExpertCase random_expert_case(Random& random) {
  using enum Activation;
  const auto size = [&] {
    return random.one_in(2) ? 8 * random.between(1, 12) : random.between(1, 70);
  };
  ExpertCase call{random.pick({1, 2, 5, 40}), random.between(1, 5), size(), size(), size(), {}};
  call.ids = random_routes(random, call.top_k * random.pick({1, 3, 20, 70}), call.experts);
  for (Index& id : call.ids) id = random.one_in(7) ? -1 : id;
  call.gate = {static_cast<GateLayout>(random.between(0, 3)),
               random.pick({silu, silu, gelu, gelu_tanh, relu, none})};
  if (random.one_in(2)) {
    call.gate.limit = 0.75F;
    call.gate.sharpness = 1.702F;
    call.gate.value_offset = call.gate.layout == GateLayout::none ? 0 : 1;
  }
  call.dtype = random.pick({DType::bfloat16, DType::float16, DType::float32});
  call.weight_order = random.pick({'T', 'N', '?'});
  call.has_bias = random.one_in(2);
  return call;
}

PreparedExperts::PreparedExperts(Random& random, const ExpertCase& call)
    : call(call),
      random_(random),
      x_(layout({call.tokens(), call.hidden}, true)),
      shares_(layout({call.tokens(), call.top_k}, true)),
      up_(weights_layout(call.projections(), call.hidden, true)),
      down_(weights_layout(call.outputs, call.width, true)),
      up_bias_(layout({call.experts, call.projections()}, true)),
      down_bias_(layout({call.experts, call.outputs}, true)) {
  for (Array* array : {&x_, &shares_, &up_, &down_, &up_bias_, &down_bias_})
    array->randomize(random);
  std::vector<double> weights = up_.values();
  for (double& weight : weights) weight *= 3 / std::sqrt(static_cast<double>(call.hidden));
  up_.set(weights);
  const Dims shape{call.tokens(), call.top_k};
  fill_indices(ids_, call.weight_order == '?' ? random_integer_input(random, shape, call.ids)
                                              : IntegerInput{{DType::int64, shape}, call.ids});
  dtype_ = expert_layer_dtype(inputs());
  find_forward();
}

Layout PreparedExperts::layout(const Dims& shape, bool is_input) const {
  if (call.weight_order != '?') return {call.dtype, shape, {}, 64};
  return random_layout(random_, random_.one_in(8) ? DType::float32 : call.dtype, shape, is_input);
}

Layout PreparedExperts::weights_layout(Index outputs, Index inputs, bool is_input) const {
  Layout stack = layout({call.experts, outputs, inputs}, is_input);
  if (call.weight_order == 'N') stack.strides = {outputs * inputs, 1, outputs};
  return stack;
}

ExpertInputs PreparedExperts::inputs() const {
  ExpertInputs result{x_, view_of(ids_).value(), shares_, {up_}, {down_}};
  if (call.has_bias) result.up.bias = up_bias_, result.down.bias = down_bias_;
  return result;
}

void PreparedExperts::find_forward() {
  const auto x = x_.values(), shares = shares_.values(), up = up_.values(), down = down_.values();
  const auto up_bias = up_bias_.values(), down_bias = down_bias_.values();
  const Index n = call.projections();
  out.resize(call.tokens() * call.outputs);
  for (Index route = 0; route < std::ssize(call.ids); ++route) {
    const Index id = call.ids[route], token = route / call.top_k;
    const Estimate empty{id < -1 || id >= call.experts ? std::nan("") : 0};
    for (Index j = 0; j < n; ++j) {
      Estimate sum = empty;
      for (Index k = 0; is_expert(id) && k < call.hidden; ++k)
        add_term(sum, {x[token * call.hidden + k]}, {up[(id * n + j) * call.hidden + k]});
      if (is_expert(id) && call.has_bias) add_term(sum, {up_bias[id * n + j]}, {1});
      sums.push_back(rounded(sum, dtype_));
    }
    for (Index j = 0; j < call.width; ++j) {
      const Gated rule(call.gate, call.width, j);
      gated.push_back(
          rounded(rule.of(sums[route * n + rule.gate_column], sums[route * n + rule.value_column]),
                  dtype_));
    }
    for (Index j = 0; j < call.outputs; ++j) {
      Estimate part = empty;
      for (Index k = 0; is_expert(id) && k < call.width; ++k)
        add_term(part, gated[route * call.width + k],
                 {down[(id * call.outputs + j) * call.width + k]});
      parts.push_back(rounded(part, dtype_));
      Estimate& sum = out[token * call.outputs + j];
      if (id != -1) add_term(sum, parts.back(), {shares[route]});
      if (is_expert(id) && call.has_bias)
        add_term(sum, {down_bias[id * call.outputs + j]}, {shares[route]});
    }
  }
}

void PreparedExperts::check(const std::string& label) {
  Array projections({dtype_, {call.tokens(), call.top_k, call.projections()}, {}, 64});
  for (const bool keeps : {false, true}) {
    const Array result(layout({call.tokens(), call.outputs}, false));
    ExpertLayerOptions options{.gate = call.gate};
    if (keeps) options.projections = projections;
    expert_layer(inputs(), result, options);
    compare(result, out, label + ", out");
  }
  compare(projections, sums, label + ", projections");
  check_backward(projections, label);
}

/// It starts from the projections as they were kept, since a slope may jump between neighbours.
void PreparedExperts::check_backward(const Array& projections, const std::string& label) {
  const Index n = call.projections(), hidden = call.hidden, width = call.width;
  const Index outputs = call.outputs;
  Array d_out(layout({call.tokens(), outputs}, true));
  d_out.randomize(random_);
  const auto x = x_.values(), shares = shares_.values(), up = up_.values(), down = down_.values();
  const auto z = projections.values(), g = d_out.values(), down_bias = down_bias_.values();
  std::vector<Estimate> d_x(x.size()), d_shares(shares.size()), d_up(up.size());
  std::vector<Estimate> d_down(down.size()), d_up_bias(call.experts * n);
  std::vector<Estimate> d_down_bias(down_bias.size());
  for (Index route = 0; route < std::ssize(call.ids); ++route) {
    const Index id = call.ids[route], token = route / call.top_k;
    if (!is_expert(id)) continue;
    const Estimate share{shares[route]};
    std::vector<Estimate> d_sums(n);
    for (Index k = 0; k < width; ++k) {
      const Gated rule(call.gate, width, k);
      const double gate = z[route * n + rule.gate_column], value = z[route * n + rule.value_column];
      const Estimate result = rule.of({gate}, {value});
      const Estimate shared = rounded(times(result, share), dtype_);
      Estimate d_result;
      for (Index j = 0; j < outputs; ++j) {
        add_term(d_result, {g[token * outputs + j]}, {down[(id * outputs + j) * width + k]});
        add_term(d_down[(id * outputs + j) * width + k], {g[token * outputs + j]}, shared);
      }
      d_result = rounded(d_result, dtype_);
      add_term(d_shares[route], d_result, result);
      d_result = times(d_result, share);
      add_term(d_sums[rule.gate_column], d_result,
               times({rule.gate_slope(gate), 0x1p-40}, {rule.factor(value)}));
      add_term(d_sums[rule.value_column], d_result,
               {rule.value_slope(value) * rule.opening(gate), squared(0x1p-20 * gate)});
    }
    for (Index j = 0; call.has_bias && j < outputs; ++j) {
      add_term(d_shares[route], {g[token * outputs + j]}, {down_bias[id * outputs + j]});
      add_term(d_down_bias[id * outputs + j], {g[token * outputs + j]}, share);
    }
    std::vector<Estimate> part(hidden);
    for (Index j = 0; j < n; ++j) {
      const Estimate d_sum = rounded(d_sums[j], dtype_);
      add_term(d_up_bias[id * n + j], d_sum, {1});
      for (Index k = 0; k < hidden; ++k) {
        add_term(part[k], d_sum, {up[(id * n + j) * hidden + k]});
        add_term(d_up[(id * n + j) * hidden + k], d_sum, {x[token * hidden + k]});
      }
    }
    for (Index k = 0; k < hidden; ++k)
      add_term(d_x[token * hidden + k], rounded(part[k], dtype_), {1});
  }

  const Array found_x(layout({call.tokens(), hidden}, false));
  const Array found_shares(layout({call.tokens(), call.top_k}, false));
  const Array found_up(weights_layout(n, hidden, false));
  const Array found_down(weights_layout(outputs, width, false));
  const Array found_up_bias(layout({call.experts, n}, false));
  const Array found_down_bias(layout({call.experts, outputs}, false));
  ExpertGradients wanted{found_x, found_shares, found_up, found_down};
  if (call.has_bias) wanted.d_up_bias = found_up_bias, wanted.d_down_bias = found_down_bias;
  expert_layer_backward(inputs(), projections, d_out, wanted, {.gate = call.gate});
  compare(found_x, d_x, label + ", d_x");
  compare(found_shares, d_shares, label + ", d_shares");
  compare(found_up, d_up, label + ", d_up");
  compare(found_down, d_down, label + ", d_down");
  if (!call.has_bias) return;
  compare(found_up_bias, d_up_bias, label + ", d_up_bias");
  compare(found_down_bias, d_down_bias, label + ", d_down_bias");
}

PreparedWeightGradient::PreparedWeightGradient(Random& random, const GatherCase& call)
    : a_(call.gemm.a),
      d_b_(call.gemm.b.strides.empty() || std::ranges::count(call.gemm.b.strides, 0) == 0
               ? call.gemm.b
               : random_layout(random, call.gemm.b.dtype, call.gemm.b.shape, false)) {
  const IntegerInput& rhs = call.rhs_indices.value();
  fill_indices(rhs_indices_, rhs);
  if (call.lhs_indices) fill_indices(lhs_indices_, *call.lhs_indices);
  Layout gradient = call.gemm.out;
  const Dims shape = gather_mm_shape(a_, d_b_, {view_of(lhs_indices_), view_of(rhs_indices_)});
  if (gradient.shape != shape) gradient = random_layout(random, gradient.dtype, shape, true);
  a_.randomize(random);
  d_out_.emplace(gradient).randomize(random);

  const Dims batch = batch_of(shape), a_shape = call.gemm.a.shape;
  const Index m = shape[shape.size() - 2], n = shape[shape.size() - 1];
  const Index k = a_shape[a_shape.size() - 1];
  const auto lefts = broadcast_positions(
      call.lhs_indices ? call.lhs_indices->layout.shape : batch_of(a_shape), batch);
  const auto rights = broadcast_positions(rhs.layout.shape, batch);
  const std::vector<double> a = a_.values(), g = d_out_->values();
  expected_.resize(element_count(call.gemm.b.shape));
  for (Index use = 0; use < std::ssize(rights); ++use) {
    const Index left = call.lhs_indices ? call.lhs_indices->values[lefts[use]] : lefts[use];
    const Index right = rhs.values[rights[use]];
    if (left < 0 || left >= element_count(batch_of(a_shape)) || right < 0 ||
        right >= element_count(batch_of(call.gemm.b.shape)))
      continue;
    for (Index at = 0; at < m * k * n; ++at) {
      const Index row = at / (k * n), i = at / n % k, j = at % n;
      add_term(expected_[(right * k + i) * n + j], {a[(left * m + row) * k + i]},
               {g[(use * m + row) * n + j]});
    }
  }
}

void PreparedWeightGradient::visit(const WeightGradientRunner& run) const {
  run(a_, view_of(d_out_).value(), view_of(rhs_indices_).value(), d_b_, {view_of(lhs_indices_)});
}

void PreparedWeightGradient::check(const WeightGradientRunner& run, const std::string& label) {
  d_b_.fill(std::nan(""));
  visit(run);
  compare(d_b_, expected_, "d_b, " + label);
}

}  // namespace wootz::test
