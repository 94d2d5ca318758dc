#include "operators/conv_case.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "check.h"

namespace wootz::test {
namespace {

Dims per_axis(const Dims& given, int axes) {
  Dims values;
  for (int axis = 0; axis < axes; ++axis) values.push_back(given[given.size() == 1 ? 0 : axis]);
  return values;
}

ConvCase spelled_out(ConvCase call) {
  if (call.padding_high.empty()) call.padding_high = call.padding;
  for (Dims* option : {&call.taps, &call.stride, &call.padding, &call.padding_high, &call.dilation,
                       &call.input_dilation}) {
    *option = per_axis(*option, call.size.size());
  }
  return call;
}

Index dilated(Index count, Index dilation) { return count > 0 ? (count - 1) * dilation + 1 : 0; }

/// How far the filter can move within the padded input. Negative if it does not fit.
Index slack(const ConvCase& call, int axis) {
  return dilated(call.size[axis], call.input_dilation[axis]) + call.padding[axis] +
         call.padding_high[axis] - dilated(call.taps[axis], call.dilation[axis]);
}

Dims output_size(const ConvCase& call) {
  Dims size;
  for (int axis = 0; axis < call.size.size(); ++axis) {
    CHECK(slack(call, axis) >= 0);
    size.push_back(slack(call, axis) / call.stride[axis] + 1);
  }
  return size;
}

Dims shape_of(Index outer, const Dims& size, Index channels) {
  return joined(joined({outer}, size), {channels});
}

ConvCase random_geometry(Random& random) {
  ConvCase call{.batch = random.pick({1, 1, 2, 3, 5}),
                .taps = {},
                .stride = {},
                .padding = {},
                .dilation = {},
                .input_dilation = {}};
  const int axes = random.pick({1, 2, 2, 3});
  const bool dilates_input = random.one_in(3);
  for (int axis = 0; axis < axes; ++axis) {
    call.size.push_back(random.between(1, axes == 1 ? 90 : axes == 2 ? 20 : 7));
    call.taps.push_back(random.pick({1, 1, 2, 3, 3, 3, 4, 5, 7}));
    call.stride.push_back(random.pick({1, 1, 1, 2, 2, 3, 4}));
    call.dilation.push_back(random.pick({1, 1, 1, 1, 2, 3, 6}));
    call.input_dilation.push_back(dilates_input ? random.pick({1, 2, 2, 3, 4, 13}) : 1);
    call.padding.push_back(random.pick({0, 0, 1, 1, 2, 3, 8, -1, -2}));
    call.padding_high.push_back(random.one_in(2) ? call.padding[axis] : random.between(-2, 4));
    call.padding_high[axis] -= std::min<Index>(slack(call, axis), 0);
  }
  call.groups = random.pick({1, 1, 1, 1, 2, 3, 8, 21});
  const bool is_narrow = call.groups > 3 || random.one_in(3);
  const auto width = [&] {
    return is_narrow ? random.pick({1, 1, 1, 2, 3, 4, 8}) : random.pick({5, 8, 16, 24, 33, 64, 72});
  };
  call.channels = call.groups * width();
  call.filters = call.groups * width();
  return call;
}

}  // namespace

Layout layout_of(Random& random, Storage storage, DType dtype, const Dims& shape, bool is_input) {
  if (storage == Storage::random) return random_layout(random, dtype, shape, is_input);
  Layout layout{dtype, shape, shape, storage == Storage::odd ? 67 : is_input ? 0 : 64};
  const int last = shape.size() - 1;
  std::vector<int> fastest_first;
  for (int axis = last; axis >= 0; --axis) fastest_first.push_back(axis);
  if (storage == Storage::channels_first && last > 0) {
    std::rotate(fastest_first.begin(), fastest_first.begin() + 1, fastest_first.end() - 1);
  }
  Index stride = 1;
  for (const int axis : fastest_first) {
    layout.strides[axis] = storage == Storage::reversed ? -stride : stride;
    stride *= std::max<Index>(shape[axis], 1);
    if (storage == Storage::odd) stride += 1 + stride % 2;
    if (storage == Storage::sliced) stride = (stride + 15) / 8 * 8;
  }
  return layout;
}

ConvCase transposed(ConvCase call, const Dims& output_padding) {
  call = spelled_out(call);
  const Dims extra = per_axis(output_padding, call.size.size());
  std::swap(call.stride, call.input_dilation);
  call.flip = true;
  for (int axis = 0; axis < call.size.size(); ++axis) {
    call.padding[axis] = dilated(call.taps[axis], call.dilation[axis]) - 1 - call.padding[axis];
    call.padding_high[axis] = call.padding[axis] + extra[axis];
  }
  return call;
}

ConvCase random_conv_case(Random& random, Index work) {
  ConvCase call;
  // Preparing and checking an element costs as much as dozens of multiplications.
  const auto work_of = [&] {
    const Index weights = call.filters * element_count(call.taps) * call.channels / call.groups;
    const Index pixels = call.batch * element_count(output_size(call));
    const Index inputs = call.batch * element_count(call.size) * call.channels;
    return pixels * weights + 60 * (weights + inputs + pixels * (call.filters + 8));
  };
  do {
    call = random_geometry(random);
  } while (work_of() > work);

  const auto dtype = [&] { return random.pick({DType::float32, DType::float16, DType::bfloat16}); };
  const auto storage = [&] {
    return random.one_in(2) ? Storage::dense : static_cast<Storage>(random.between(1, 5));
  };
  call.flip = random.one_in(3);
  call.has_bias = random.one_in(2);
  if (random.one_in(2)) call.activation = static_cast<Activation>(random.between(1, 4));
  call.dtype = dtype();
  for (auto* other : {&call.weight_dtype, &call.out_dtype, &call.bias_dtype}) {
    if (random.one_in(4)) *other = dtype();
  }
  call.input_storage = storage();
  call.weight_storage = storage();
  call.out_storage = storage();
  call.has_nans = random.one_in(6);
  return call;
}

PreparedConv::PreparedConv(Random& random, const ConvCase& call)
    : call_(spelled_out(call)),
      input_layout_(layout_of(random, call.input_storage, call.dtype,
                              shape_of(call.batch, call.size, call.channels), true)),
      weight_layout_(layout_of(random, call.weight_storage, call.weight_dtype.value_or(call.dtype),
                               shape_of(call.filters, call_.taps, call.channels / call.groups),
                               true)),
      out_layout_(layout_of(random, call.out_storage, call.out_dtype.value_or(call.dtype),
                            shape_of(call.batch, output_size(call_), call.filters), false)),
      input_(input_layout_),
      weight_(weight_layout_),
      out_(out_layout_) {
  std::vector<double> inputs(element_count(input_layout_.shape));
  for (double& value : inputs) value = random.real();
  for (int i = 0; call.has_nans && !inputs.empty() && i < 3; ++i) {
    inputs[random.between(0, std::ssize(inputs) - 1)] = NAN;
  }
  input_.set(inputs);
  weight_.randomize(random);
  if (call.has_bias) {
    const DType dtype = call.bias_dtype.value_or(call.dtype);
    bias_.emplace(layout_of(random, call.weight_storage, dtype, {call.filters}, true));
    bias_->randomize(random);
  }
  compute_sums();
}

std::vector<PreparedConv::Term> PreparedConv::terms_of(Index position) const {
  const Dims outputs = output_size(call_);
  std::vector<Term> terms{{0, 0}};
  const Dims strides = row_major_strides(outputs);
  for (int axis = 0; axis < outputs.size(); ++axis) {
    const Index output = position / strides[axis] % outputs[axis];
    const Index taps = call_.taps[axis];
    const Index spacing = call_.input_dilation[axis];
    std::vector<Term> longer;
    for (Index tap = 0; tap < taps; ++tap) {
      const Index at =
          output * call_.stride[axis] + tap * call_.dilation[axis] - call_.padding[axis];
      if (at < 0 || at % spacing != 0 || at / spacing >= call_.size[axis]) continue;
      for (const Term& term : terms) {
        longer.push_back({term.tap * taps + (call_.flip ? taps - 1 - tap : tap),
                          term.pixel * call_.size[axis] + at / spacing});
      }
    }
    terms = std::move(longer);
  }
  return terms;
}

void PreparedConv::compute_sums() {
  const std::vector<double> input = input_.values();
  const std::vector<double> weight = weight_.values();
  const std::vector<double> bias = bias_ ? bias_->values() : std::vector<double>(call_.filters);
  const Index pixels = element_count(output_size(call_));
  const Index input_pixels = element_count(call_.size);
  const Index taps = element_count(call_.taps);
  const Index depth = call_.channels / call_.groups;
  double unit = call_.precision == Precision::tf32 ? 0x1p-10 : 0x1p-20;
  // The rounding errors of equal terms add up, where others cancel.
  if (std::ranges::count(weight_layout_.strides, 0) > 0) unit += 0x1p-24 * taps * depth;

  sums_.resize(element_count(out_layout_.shape));
  errors_.resize(sums_.size());
  for (Index pixel = 0; pixel < pixels; ++pixel) {
    const std::vector<Term> terms = terms_of(pixel);
    for (Index i = 0; i < call_.batch * call_.filters; ++i) {
      const Index image = i / call_.filters;
      const Index filter = i % call_.filters;
      const Index first_channel = filter / (call_.filters / call_.groups) * depth;
      double sum = bias[filter];
      double magnitude = std::abs(sum);
      for (const Term& term : terms) {
        const double* x =
            input.data() + (image * input_pixels + term.pixel) * call_.channels + first_channel;
        const double* w = weight.data() + (filter * taps + term.tap) * depth;
        for (Index channel = 0; channel < depth; ++channel) {
          const double product = x[channel] * w[channel];
          sum += product;
          magnitude += std::abs(product);
        }
      }
      const Index result = (image * pixels + pixel) * call_.filters + filter;
      sums_[result] = sum;
      errors_[result] = unit * magnitude;
    }
  }
}

ConvGeneralOptions PreparedConv::options() const {
  return {.stride = call_.stride,
          .padding = call_.padding,
          .padding_high = call_.padding_high,
          .kernel_dilation = call_.dilation,
          .input_dilation = call_.input_dilation,
          .groups = call_.groups,
          .flip = call_.flip,
          .bias = view_of(bias_),
          .activation = call_.activation,
          .precision = call_.precision};
}

void PreparedConv::fail_at(const std::string& name, const Dims& shape, Index position,
                           double result, double expected, const std::string& label) const {
  Dims place = row_major_strides(shape);
  for (int axis = 0; axis < place.size(); ++axis)
    place[axis] = position / place[axis] % shape[axis];
  std::ostringstream text;
  text.precision(9);
  text << name << " at " << to_string(place) << " is " << result << ", not " << expected
       << describe("input", input_layout_) << describe("weight", weight_layout_)
       << describe("out", out_layout_) << "\n  stride " << to_string(call_.stride) << ", padding "
       << to_string(call_.padding) << " and " << to_string(call_.padding_high) << ", dilation "
       << to_string(call_.dilation) << ", input dilation " << to_string(call_.input_dilation)
       << "\n  groups " << call_.groups << ", flip " << call_.flip << ", bias "
       << (bias_ ? to_string(ConstView(*bias_).dtype) : "none") << ", activation "
       << static_cast<int>(call_.activation) << "\n  " << label;
  fail(text.str());
}

void PreparedConv::visit(const ConvRunner& run) const { run(input_, weight_, out_, options()); }

void PreparedConv::check(const ConvRunner& run, const std::string& label) {
  if (call_.has_nans) {
    out_.fill(4096);
  } else {
    out_.set({});
  }
  visit(run);
  const std::vector<double> results = out_.values();
  for (Index i = 0; i < std::ssize(results); ++i) {
    const double expected = activate(call_.activation, sums_[i]);
    const double tolerance =
        errors_[i] + spacing(out_layout_.dtype, std::abs(expected) + errors_[i]) / 2;
    if (std::abs(results[i] - expected) <= tolerance) continue;
    if (std::isnan(results[i]) && may_be_nan(i)) continue;
    fail_at("the result", out_layout_.shape, i, results[i], expected, label);
  }
}

bool PreparedConv::may_be_nan(Index position) const {
  if (std::isnan(sums_[position])) return true;
  if (!on_gpu() || call_.dtype == DType::float32) return false;
  // A GPU runs narrow 16-bit groups as one, so a NaN may reach the others at the same pixel. It
  // also pads the filter of a transposed layer to a multiple of the stride.
  const Dims& shape = out_layout_.shape;
  const Index depth = call_.channels / call_.groups;
  Dims reach{0};
  for (int axis = 0; axis < call_.size.size(); ++axis) {
    const Index stride = call_.input_dilation[axis];
    reach.push_back(call_.taps[axis] % stride != 0 ? stride : 0);
  }
  // The depthwise loop keeps channels apart, but takes no spaced row with a single tap.
  const int inner = call_.size.size() - 1;
  const bool is_depthwise =
      depth == 1 && (call_.input_dilation[inner] == 1 || call_.taps[inner] > 1);
  reach.push_back(!is_depthwise && depth <= 32 ? call_.filters : 0);
  const Dims strides = row_major_strides(shape);
  std::vector<Index> near{0};
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Index middle = position / strides[axis] % shape[axis];
    const Index last = std::min(middle + reach[axis], shape[axis] - 1);
    std::vector<Index> wider;
    for (Index at = std::max<Index>(middle - reach[axis], 0); at <= last; ++at) {
      for (const Index other : near) wider.push_back(other + at * strides[axis]);
    }
    near = std::move(wider);
  }
  return std::ranges::any_of(near, [&](Index other) { return std::isnan(sums_[other]); });
}

void run_conv_general(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvGeneralOptions& options) {
  conv_general(input, weight, out, options);
}

}  // namespace wootz::test
