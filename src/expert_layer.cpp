// Both passes of an expert layer, as gathered products and a few steps between them, on any device.

#include "ops/expert_layer.h"

#include "cpu/experts.h"
#include "cpu/gemm.h"
#include "cpu/scratch.h"
#include "cuda/operators.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/scratch.h"
#include "ops/broadcast.h"
#include "ops/gather_mm.h"
#include "ops/invariance.h"
#include "ops/matmul.h"
#include "ops/scaled_operand.h"
#include "wootz/ptx/types.h"
#include "wootz/scaled_mm.h"

namespace wootz {
namespace detail {
namespace {

/// With a new axis of one element before `axis`.
template <class AnyView>
AnyView with_axis(const AnyView& view, int axis) {
  const auto inserted = [axis](const Dims& dims, std::int64_t value) {
    Dims result = dims;
    result.push_back(value);
    for (int i = dims.size(); i > axis; --i) std::swap(result[i], result[i - 1]);
    return result;
  };
  return {view.data, view.dtype, inserted(view.shape, 1), inserted(strides_of(view), 0),
          view.device};
}

/// (T, N) as (T, 1, 1, N), which serves each route of a token.
ConstView token_rows(const ConstView& view) { return with_axis(with_axis(view, 1), 1); }

/// Of a (T, top_k, 1, N) whose rows are evenly spaced.
Matrices route_rows(const ConstView& view) {
  const Dims strides = strides_of(view);
  return {const_cast<void*>(view.data), view.dtype, strides[view.shape[1] > 1 ? 1 : 0], 1};
}

/// The arrays between the steps. They share one block, so that no step but the first can lack it.
class Workspace {
 public:
  explicit Workspace(const ExpertCall& call) : call_(call) {}

  /// A (T, top_k, 1, columns) with aligned rows, whose data comes with `allocate`.
  void add(View& view, std::int64_t columns, std::int64_t least_pitch = 0) {
    const TokenRoutes& routes = call_.routes;
    const std::int64_t pitch = round_up(std::max(columns, least_pitch), 8);
    view = {nullptr,
            call_.dtype,
            {routes.tokens, routes.top_k, 1, columns},
            {routes.top_k * pitch, pitch, 0, 1},
            device_};
    reserve(view, routes.count() * pitch);
  }

  void add(View& view, DType dtype, const Dims& shape) {
    view = {nullptr, dtype, shape, {}, device_};
    reserve(view, element_count(shape));
  }

  void allocate(const Context& context) {
    if (device_.kind == Device::Kind::cuda) scope_.emplace(device_.index);
    if (!scope_) on_cpu_ = cpu::Allocation(bytes_);
    auto* const block = scope_ ? on_gpu_.emplace(bytes_, device_, context).data()
                               : static_cast<std::byte*>(on_cpu_.memory.get());
    for (const auto& [view, offset] : views_) view->data = block + offset;
  }

 private:
  void reserve(View& view, std::int64_t elements) {
    views_.emplace_back(&view, bytes_);
    bytes_ += round_up(std::max<std::int64_t>(elements, 1) * size_of(view.dtype), 256);
  }

  const ExpertCall& call_;
  Device device_ = call_.inputs.x.device;
  std::vector<std::pair<View*, std::int64_t>> views_;
  std::int64_t bytes_ = 0;
  cpu::Allocation on_cpu_;
  std::optional<cuda::DeviceScope> scope_;
  std::optional<cuda::Scratch> on_gpu_;
};

/// What both passes have.
class ExpertPass {
 protected:
  ExpertPass(const ExpertCall& call, const Context& context)
      : call_(call), context_(context), workspace_(call) {
    if (on_cpu()) cpu::check_ids(call.routes, call.checks);
  }

  bool on_cpu() const { return device_.kind == Device::Kind::cpu; }

  void run(const auto& step) const {
    on_cpu() ? cpu::expert_step(step) : cuda::expert_step(step, context_);
  }

  /// Each route's row times its expert's weights, from their inputs to their outputs or `back`.
  struct Product {
    const Projection& projection;
    ConstView rows;
    bool back = false;
    std::optional<ConstView> row_scales = {};
    std::optional<ConstView> bias = {};
    Activation activation = Activation::none;
  };

  void multiply(const Product& product, const View& out) const {
    const ExpertWeights& weights = product.projection.weights;
    const auto oriented = [&](const ConstView& view) {
      return product.back ? view : transposed(view);
    };
    const auto shared = [&](auto options) {
      options.rhs_indices = inputs_.ids;
      if (product.bias) options.c = with_axis(*product.bias, 1), options.c_indices = inputs_.ids;
      options.activation = product.activation;
      options.precision = call_.options.precision;
      return options;
    };
    if (!weights.scales) {
      gather_mm(product.rows, oriented(weights.w), out, shared(GatherMmOptions{}), context_);
    } else if (product.projection.kind == Projection::Kind::fp8) {
      scaled_mm(product.rows, oriented(weights.w), product.row_scales, oriented(*weights.scales),
                out, shared(ScaledMmOptions{}), context_);
    } else {
      const GatherQmmOptions format{.transpose = !product.back,
                                    .quantization = product.projection.quantization};
      gather_qmm(product.rows, {weights.w, *weights.scales, weights.offsets}, out, shared(format),
                 context_);
    }
  }

  GatingProblem gating(const ConstView& sums, const View& out) const {
    return {device_,           call_.options.gate, call_.routes.count(),
            call_.down.inputs, route_rows(sums),   route_rows(out)};
  }

  void fill_zeros(const View& out) const {
    if (const auto zeros = zeros_problem(out))
      on_cpu() ? cpu::gemm(*zeros) : cuda::gemm(*zeros, context_);
  }

  const ExpertCall& call_;
  const Context& context_;
  const ExpertInputs& inputs_ = call_.inputs;
  Device device_ = inputs_.x.device;
  Workspace workspace_;
};

class ForwardPass : ExpertPass {
 public:
  ForwardPass(const ExpertCall& call, const Context& context) : ExpertPass(call, context) {}

  void run_into(const View& out) {
    if (call_.routes.count() == 0) return fill_zeros(out);
    const std::optional<View>& kept = call_.options.projections;
    if (kept) sums_ = with_axis(*kept, 2);
    workspace_.add(gated_, call_.down.inputs, kept ? call_.up.outputs : 0);
    workspace_.add(parts_, call_.down.outputs);
    can_fuse() ? multiply_fused() : multiply_in_steps();
    if (call_.down.outputs == 0) return;
    run(RouteSumProblem{device_, call_.routes, call_.down.outputs, route_rows(parts_),
                        as_rows(inputs_.down.bias), as_rows(out), /*poisons=*/true});
  }

 private:
  /// The rows of a product, rounded to 8 bits.
  struct Codes {
    View codes = {}, scales = {};
    bool is_used = false;
  };

  bool can_fuse() const {
    return !on_cpu() && !inputs_.up.scales && !inputs_.down.scales &&
           gate_.layout <= GateLayout::interleaved && call_.down.inputs > 0 &&
           call_.down.outputs > 0 && cuda::can_gate(gated_products());
  }

  GatedProductsProblem gated_products() const {
    const auto product = [&](const ConstView& rows, const ConstView& w, const View& out) {
      GatherProblem problem =
          routed_rows(rows, transposed(w), inputs_.ids, out, call_.options.precision);
      problem.gemm.batch_invariant = is_batch_invariant(context_);
      return problem;
    };
    return {product(token_rows(inputs_.x), inputs_.up.w, gated_),
            product(gated_, inputs_.down.w, parts_), gate_, as_rows(inputs_.up.bias),
            Matrices{sums_.data}};
  }

  void multiply_fused() {
    workspace_.allocate(context_);
    cuda::expert_step(gated_products(), context_);
  }

  void multiply_in_steps() {
    const bool keeps_sums = call_.options.projections.has_value();
    const bool only_activates = !keeps_sums && gate_ == Gate{GateLayout::none, gate_.activation};
    if (!keeps_sums && !only_activates) workspace_.add(sums_, call_.up.outputs);
    Product up{call_.up, token_rows(inputs_.x), false, {}, inputs_.up.bias};
    add_codes(codes_[0], call_.up, up.rows);
    add_codes(codes_[1], call_.down, gated_);
    workspace_.allocate(context_);

    if (only_activates) up.activation = gate_.activation;
    multiply(coded(up, codes_[0]), only_activates ? gated_ : sums_);
    if (!only_activates && call_.down.inputs > 0) run(gating(sums_, gated_));
    multiply(coded({call_.down, gated_}, codes_[1]), parts_);
  }

  void add_codes(Codes& codes, const Projection& projection, const ConstView& rows) {
    codes.is_used = call_.options.quantizes_activations && projection.kind == Projection::Kind::fp8;
    if (!codes.is_used) return;
    Dims blocks = rows.shape;
    blocks[3] = blocks_in(blocks[3]);
    workspace_.add(codes.codes, DType::float8_e4m3fn, rows.shape);
    workspace_.add(codes.scales, DType::float32, blocks);
  }

  Product coded(Product product, const Codes& codes) const {
    if (!codes.is_used) return product;
    quantize_fp8(product.rows, codes.codes, codes.scales, {}, context_);
    product.rows = codes.codes;
    product.row_scales = codes.scales;
    return product;
  }

  const Gate& gate_ = call_.options.gate;
  View sums_, gated_, parts_;
  Codes codes_[2];
};

class BackwardPass : ExpertPass {
 public:
  BackwardPass(const ExpertCall& call, const Context& context) : ExpertPass(call, context) {}

  void run_into(const ConstView& projections, const ConstView& d_out,
                const ExpertGradients& wanted) {
    if (call_.routes.count() == 0) {
      for (const std::optional<View>& gradient :
           {wanted.d_x, wanted.d_up, wanted.d_down, wanted.d_up_bias, wanted.d_down_bias}) {
        if (gradient) fill_zeros(*gradient);
      }
      return;
    }
    workspace_.add(gated_, call_.down.inputs);
    workspace_.add(d_sums_, call_.up.outputs);
    workspace_.add(one_, call_.dtype, {1, 1});
    if (wanted.d_x) workspace_.add(parts_, call_.up.inputs);
    workspace_.allocate(context_);

    // A share's gradient is <d_out @ down, gated>, so what `down` yields need not be kept.
    multiply({call_.down, token_rows(d_out), true}, gated_);
    run(GateGradientProblem{
        gating(with_axis(projections, 2), gated_), call_.routes, route_rows(d_sums_),
        as_rows(wanted.d_shares), as_rows(one_), as_rows(d_out),
        as_rows(wanted.d_shares ? inputs_.down.bias : std::nullopt), call_.down.outputs});
    if (wanted.d_x) sum_to_tokens(*wanted.d_x);
    if (wanted.d_up) sum_to_experts(d_sums_, token_rows(inputs_.x), *wanted.d_up);
    if (wanted.d_down) sum_to_experts(token_rows(d_out), gated_, *wanted.d_down);
    if (wanted.d_up_bias) sum_to_experts(one_, d_sums_, with_axis(*wanted.d_up_bias, 1));
    if (wanted.d_down_bias) {
      sum_to_experts(with_axis(with_axis(inputs_.shares, 2), 2), token_rows(d_out),
                     with_axis(*wanted.d_down_bias, 1));
    }
  }

 private:
  void sum_to_tokens(const View& d_x) const {
    if (call_.up.inputs == 0) return;
    multiply({call_.up, d_sums_, true}, parts_);
    TokenRoutes unweighted = call_.routes;
    unweighted.shares = {};
    run(RouteSumProblem{
        device_, unweighted, call_.up.inputs, route_rows(parts_), {}, as_rows(d_x)});
  }

  /// Each expert's sum of left^T @ right over its routes.
  void sum_to_experts(const ConstView& left, ConstView right, const View& out) const {
    right.strides = strides_of(right);
    right.shape[1] = call_.routes.top_k;
    gather_mm_weight_gradient(left, right, inputs_.ids, out, {.precision = call_.options.precision},
                              context_);
  }

  View gated_, d_sums_, one_, parts_;
};

}  // namespace
}  // namespace detail

void expert_layer(const ExpertInputs& inputs, const View& out, const ExpertLayerOptions& options,
                  const Context& context) {
  const detail::ExpertCall call("expert_layer", inputs, options);
  call.check_results(out);
  detail::ForwardPass(call, context).run_into(out);
}

void expert_layer_backward(const ExpertInputs& inputs, const ConstView& projections,
                           const ConstView& d_out, const ExpertGradients& gradients,
                           const ExpertLayerOptions& options, const Context& context) {
  const detail::ExpertCall call("expert_layer_backward", inputs, options);
  call.check_backward(projections, d_out, gradients);
  detail::BackwardPass(call, context).run_into(projections, d_out, gradients);
}

}  // namespace wootz
