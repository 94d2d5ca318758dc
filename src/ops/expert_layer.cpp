#include "ops/expert_layer.h"

#include <cmath>
#include <vector>

#include "ops/broadcast.h"
#include "ops/gather_mm.h"
#include "wootz/scaled_mm.h"

namespace wootz {
namespace detail {
namespace {

/// What messages call the arrays of an ExpertWeights.
struct ProjectionNames {
  const char *w, *bias, *scales, *offsets, *global_scale;
};

constexpr ProjectionNames up_names{"up", "up_bias", "up_scales", "up_offsets", "up_global_scale"};
constexpr ProjectionNames down_names{"down", "down_bias", "down_scales", "down_offsets",
                                     "down_global_scale"};

void check_gate(const Checks& checks, const Gate& gate) {
  checks.option(gate.activation);
  if (gate.layout < GateLayout::halves || gate.layout > GateLayout::none) {
    checks.fail("the gate's layout is " + std::to_string(static_cast<int>(gate.layout)) +
                "; use halves, interleaved, same or none");
  }
  const auto require = [&](bool holds, const char* name, float value, const char* wanted) {
    if (!holds) checks.fail(name + (" is " + std::to_string(value)) + "; it must be " + wanted);
  };
  require(gate.limit > 0, "limit", gate.limit, "positive");
  require(gate.sharpness > 0 && std::isnormal(1 / gate.sharpness), "sharpness", gate.sharpness,
          "positive and finite");
  require(std::isfinite(gate.value_offset), "value_offset", gate.value_offset, "finite");
  require(gate.layout != GateLayout::none || gate.value_offset == 0, "value_offset",
          gate.value_offset, "0 where there are no values");
}

TokenRoutes check_routes(const Checks& checks, const ExpertInputs& inputs,
                         const ExpertLayerOptions& options) {
  const Argument x{"x", inputs.x}, ids{"ids", inputs.ids}, shares{"shares", inputs.shares};
  checks.float_arrays({x, shares});
  checks.integer_array(ids, x);
  if (x.view.shape.size() != 2 || ids.view.shape.size() != 2 ||
      x.view.shape[0] != ids.view.shape[0]) {
    checks.fail(describe_shapes(x, ids) + "; they must be (tokens, hidden) and (tokens, top_k)");
  }
  if (shares.view.shape != ids.view.shape)
    checks.fail(describe_shapes(ids, shares) + "; they must be equal");
  if (element_count(ids.view.shape) >= std::int64_t{1} << 30)
    checks.fail(describe_shape(ids) + ", and the limit is 2^30 elements; split the tokens");
  check_gate(checks, options.gate);
  checks.option(options.precision);
  const Dims& stack = inputs.up.w.shape;
  return {ids.view.shape[0], ids.view.shape[1], stack.empty() ? 0 : stack[0],
          Integers{ids.view.data, ids.view.dtype, strides_of(ids.view)}, as_rows(shares.view)};
}

/// Checks one projection, whose inputs are the columns of what `source` names.
class ProjectionCheck {
 public:
  ProjectionCheck(const ExpertCall& call, const ExpertWeights& weights,
                  const ProjectionNames& names, std::int64_t inputs, const char* source)
      : call_(call), weights_(weights), names_(names), inputs_(inputs), source_(source) {}

  Projection checked() const {
    using enum Projection::Kind;
    const DType dtype = w_.view.dtype;
    checks_.type(w_, is_operand(dtype) || weights_.scales.has_value(),
                 "float32, float16 or bfloat16, or pass its scales");
    checks_.any_array(w_, x_);
    if (w_.view.shape.size() != 3)
      checks_.refuse_shape(w_, "it must be (experts, outputs, inputs)");
    if (w_.view.shape[0] != call_.routes.experts)
      checks_.fail(describe_shapes({"up", call_.inputs.up.w}, w_) + "; the experts must agree");
    Projection result{weights_,
                      is_operand(dtype)               ? ordinary
                      : dtype == DType::float8_e4m3fn ? fp8
                                                      : packed,
                      inputs_, w_.view.shape[1]};
    refuse_unless(result.kind != ordinary, weights_.scales, names_.scales);
    refuse_unless(result.kind == packed, weights_.offsets, names_.offsets);
    refuse_unless(result.kind == packed, weights_.global_scale, names_.global_scale);
    if (result.kind != packed && w_.view.shape[2] != inputs_) refuse_inputs();
    if (weights_.scales && result.kind == packed) result.quantization = format(*weights_.scales);
    if (weights_.scales) check_codes(result, *weights_.scales);
    if (weights_.bias) check_bias({names_.bias, *weights_.bias});
    return result;
  }

 private:
  void refuse_unless(bool is_used, const std::optional<ConstView>& array, const char* name) const {
    if (is_used || !array) return;
    checks_.fail(name + (" is given, but " + std::string(w_.name)) + " has type " +
                 to_string(w_.view.dtype) + ", which has none; leave it out");
  }

  [[noreturn]] void refuse_inputs() const {
    checks_.fail(describe_shape(w_) + ", which does not fit the " + std::to_string(inputs_) +
                 " columns of " + source_ +
                 "; it must be (experts, outputs, inputs), and may be a transposed view");
  }

  Quantization format(const ConstView& scales) const {
    Quantization quantization{.mode = weights_.mode};
    if (weights_.global_scale) quantization.global_scale = *weights_.global_scale;
    const std::int64_t words = w_.view.shape[2];
    const std::int64_t groups = scales.shape.empty() ? 0 : scales.shape[scales.shape.size() - 1];
    if (inputs_ == 0 && words == 0) return quantization;
    if (words == 0 || words > inputs_ || inputs_ >= 1 << 30 || 32 * words % inputs_ != 0)
      refuse_inputs();
    if (groups <= 0 || inputs_ % groups != 0) {
      checks_.fail(describe_shape({names_.scales, scales}) + ", which does not divide " +
                   std::to_string(inputs_) + " inputs into equal groups");
    }
    quantization.bits = static_cast<int>(32 * words / inputs_);
    quantization.group_size = static_cast<int>(inputs_ / groups);
    return quantization;
  }

  /// By the rules of the operator that reads them.
  void check_codes(const Projection& projection, const ConstView& scales) const {
    checks_.any_array({names_.scales, scales}, x_);
    const ConstView no_rows{nullptr, x_.view.dtype, {0, inputs_}, {}, x_.view.device};
    const std::string prefix = "in " + std::string(w_.name) + ", as an operand of ";
    try {
      if (projection.kind == Projection::Kind::fp8) {
        scaled_mm_shape(no_rows, transposed(w_.view), {}, transposed(scales));
      } else {
        quantized_matmul_shape(no_rows, {w_.view, scales, weights_.offsets},
                               {.quantization = projection.quantization});
      }
    } catch (const ValueError& error) {
      checks_.fail(prefix + error.what());
    } catch (const TypeError& error) {
      checks_.fail<TypeError>(prefix + error.what());
    }
  }

  void check_bias(const Argument& bias) const {
    checks_.float_arrays({x_, bias});
    if (bias.view.shape != batch_axes(w_.view.shape, 1))
      checks_.fail(describe_shapes(w_, bias) + "; the bias must be (experts, outputs)");
  }

  const ExpertCall& call_;
  const ExpertWeights& weights_;
  const ProjectionNames& names_;
  std::int64_t inputs_;
  const char* source_;
  const Checks& checks_ = call_.checks;
  Argument x_{"x", call_.inputs.x};
  Argument w_{names_.w, weights_.w};
};

std::int64_t gated_width(const ExpertCall& call) {
  if (call.options.gate.layout >= GateLayout::same) return call.up.outputs;
  if (call.up.outputs % 2 != 0) {
    call.checks.refuse_shape({"up", call.inputs.up.w},
                             "with a value for each gate, its outputs must be even");
  }
  return call.up.outputs / 2;
}

/// Whether the scales differ from row to row, so that they cannot serve the transposed product.
bool has_scales_for_rows(const Projection& projection) {
  const std::optional<ConstView>& scales = projection.weights.scales;
  if (projection.kind != Projection::Kind::fp8 || !scales || scales->shape.size() < 2) return false;
  return projection.outputs > 1 && scales->shape[scales->shape.size() - 2] == projection.outputs;
}

}  // namespace

ExpertCall::ExpertCall(const char* op, const ExpertInputs& inputs,
                       const ExpertLayerOptions& options)
    : checks(op),
      inputs(inputs),
      options(options),
      routes(check_routes(checks, inputs, options)),
      up(ProjectionCheck(*this, inputs.up, up_names, inputs.x.shape[1], "x").checked()),
      down(ProjectionCheck(*this, inputs.down, down_names, gated_width(*this),
                           "what the gate makes of up")
               .checked()) {
  const std::int64_t widest = std::max({up.inputs, up.outputs, down.outputs});
  if (widest >= 1 << 30) {
    checks.fail(describe_shapes({"up", inputs.up.w}, {"down", inputs.down.w}) +
                ", and the limit is 2^30 inputs or outputs");
  }
  if (routes.count() * widest >= std::int64_t{1} << 38) {
    checks.fail(describe_shapes({"ids", inputs.ids}, {"up", inputs.up.w}) +
                ", and the limit is 2^38 values between the steps; split the tokens");
  }
}

void ExpertCall::check_results(const ConstView& out) const {
  checks.output(out, shape(), {"x", inputs.x});
  check_apart({"out", out});
  if (!options.projections) return;
  const ConstView projections = *options.projections;
  check_projections(projections);
  check_apart({"projections", projections});
  checks.apart(out, {"projections", projections});
}

void ExpertCall::check_backward(const ConstView& projections, const ConstView& d_out,
                                const ExpertGradients& gradients) const {
  const Argument x{"x", inputs.x};
  check_projections(projections);
  checks.float_arrays({x, {"d_out", d_out}});
  if (d_out.shape != shape())
    checks.fail(describe_shape({"d_out", d_out}) + ", but the result has shape " +
                to_string(shape()));
  if (has_scales_for_rows(up) || has_scales_for_rows(down)) {
    checks.fail(
        "8-bit weights with scales for each row have no backward pass; use scales for the tensor "
        "or for blocks of 128 x 128, or scaled_mm");
  }

  TakenMemory memory(checks,
                     std::array{Argument{"projections", projections}, Argument{"d_out", d_out}});
  const auto check = [&](const char* name, const std::optional<View>& wanted,
                         const std::optional<ConstView>& of) {
    if (!wanted) return;
    if (!of) checks.fail(std::string(name) + " is given, but the call has no such bias");
    if (!is_operand(of->dtype))
      checks.fail(std::string(name) + " is given, but quantized weights cannot be trained");
    const ConstView gradient = *wanted;
    checks.output(gradient, of->shape, x, name);
    check_apart({name, gradient});
    memory.take({name, gradient});
  };
  check("d_up", gradients.d_up, inputs.up.w);
  check("d_down", gradients.d_down, inputs.down.w);
  check("d_up_bias", gradients.d_up_bias, inputs.up.bias);
  check("d_down_bias", gradients.d_down_bias, inputs.down.bias);
  if (gradients.d_up || gradients.d_down || gradients.d_up_bias || gradients.d_down_bias)
    check_gradient_groups(checks, inputs.x.device, routes.experts);
  check("d_x", gradients.d_x, inputs.x);
  check("d_shares", gradients.d_shares, inputs.shares);
}

void ExpertCall::check_projections(const ConstView& projections) const {
  const Dims shape{routes.tokens, routes.top_k, up.outputs};
  checks.type({"projections", projections}, projections.dtype == dtype, to_string(dtype));
  checks.output(projections, shape, {"x", inputs.x}, "projections");
  if (element_count(shape) > 0 && strides_of(projections) != strides_of({.shape = shape})) {
    checks.fail("projections has strides " + to_string(projections.strides) +
                "; it must be contiguous");
  }
}

void ExpertCall::check_apart(const Argument& output) const {
  const auto apart = [&](const char* name, const std::optional<ConstView>& input) {
    if (input) checks.apart(output.view, {name, *input}, output.name);
  };
  apart("x", inputs.x);
  apart("ids", inputs.ids);
  apart("shares", inputs.shares);
  for (const auto& [names, weights] :
       {std::pair(&up_names, &inputs.up), std::pair(&down_names, &inputs.down)}) {
    apart(names->w, weights->w);
    apart(names->bias, weights->bias);
    apart(names->scales, weights->scales);
    apart(names->offsets, weights->offsets);
    apart(names->global_scale, weights->global_scale);
  }
}

}  // namespace detail

Dims expert_layer_shape(const ExpertInputs& inputs, const ExpertLayerOptions& options) {
  return detail::ExpertCall("expert_layer", inputs, options).shape();
}

DType expert_layer_dtype(const ExpertInputs& inputs) {
  const auto agrees = [&](const ExpertWeights& weights) {
    return weights.scales || weights.w.dtype == inputs.x.dtype;
  };
  return agrees(inputs.up) && agrees(inputs.down) ? inputs.x.dtype : DType::float32;
}

}  // namespace wootz
