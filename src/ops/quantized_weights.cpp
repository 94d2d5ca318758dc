#include "ops/quantized_weights.h"

#include <cmath>
#include <vector>

#include "ops/broadcast.h"
#include "ops/product.h"

namespace wootz::detail {
namespace {

constexpr int word_bits = 32;
/// A global scale is the largest magnitude that E2M1 (6) times E4M3 (448) can then reach.
constexpr float global_scale_unit = 1.0F / (6 * 448);

/// A mode's choices are in ascending order, and end at the first 0.
struct ModeRules {
  const char* name;
  Code code;
  int default_bits, default_group;
  std::array<int, 6> widths, groups;
};

/// In the order of QuantizationMode.
constexpr ModeRules mode_rules[] = {
    {"affine", Code::natural, 4, 64, {2, 3, 4, 5, 6, 8}, {32, 64, 128}},
    {"mxfp4", Code::e2m1, 4, 32, {4}, {32}},
    {"mxfp8", Code::e4m3, 8, 32, {8}, {32}},
    {"nvfp4", Code::e2m1, 4, 16, {4}, {16}},
};

void check_choice(const Checks& checks, const char* mode, const char* name, int value,
                  const std::array<int, 6>& choices) {
  const std::span allowed(choices.begin(), std::ranges::find(choices, 0));
  if (std::ranges::count(allowed, value) > 0) return;
  std::string list;
  for (const int choice : allowed) {
    if (!list.empty()) list += choice == allowed.back() ? " or " : ", ";
    list += std::to_string(choice);
  }
  checks.fail(name + (" is " + std::to_string(value)) + "; mode " + mode + " takes " + list);
}

std::int64_t last_extent(const Dims& shape) { return shape[shape.size() - 1]; }

Dims with_last_extent(Dims shape, std::int64_t extent) {
  shape[shape.size() - 1] = extent;
  return shape;
}

}  // namespace

CodingRules::CodingRules(const Checks& checks, const Quantization& quantization)
    : checks_(checks), quantization_(quantization) {
  const auto mode = static_cast<int>(quantization.mode);
  if (mode < 0 || mode >= std::ssize(mode_rules)) {
    checks.fail("mode is " + std::to_string(mode) + "; use affine, mxfp4, mxfp8 or nvfp4");
  }
  const ModeRules& rules = mode_rules[mode];
  mode_name_ = rules.name;
  code_ = rules.code;
  bits_ = quantization.bits.value_or(rules.default_bits);
  group_ = quantization.group_size.value_or(rules.default_group);
  check_choice(checks, mode_name_, "bits", bits_, rules.widths);
  check_choice(checks, mode_name_, "group_size", group_, rules.groups);
  if (quantization.global_scale.index() != 0 && quantization.mode != QuantizationMode::nvfp4) {
    checks.fail(std::string("global_scale is given in mode ") + mode_name_ +
                "; only mode nvfp4 takes one");
  }
  const float* const number = std::get_if<float>(&quantization.global_scale);
  if (number != nullptr && !(std::isfinite(*number) && *number >= 0)) {
    checks.fail("global_scale is " + std::to_string(*number) +
                "; pass the weights' largest magnitude, which is finite and not negative");
  }
}

QuantizedArrays<Dims> CodingRules::check_plain(const ConstView& w) const {
  checks_.float_arrays({{"w", w}});
  check_rank(w);
  const std::int64_t columns = last_extent(w.shape);
  if (columns % group_ != 0) {
    checks_.fail("w has shape " + to_string(w.shape) + ", whose last axis is not whole groups of " +
                 std::to_string(group_) + "; pad it, or choose a group_size that divides it");
  }
  check_global_scale({"w", w});
  const Dims groups = with_last_extent(w.shape, columns / group_);
  return {with_last_extent(w.shape, columns / group_ * (group_ * bits_ / word_bits)), groups,
          is_affine() ? std::optional(groups) : std::nullopt};
}

Dims CodingRules::check_weights(const ConstQuantizedView& weights, const Argument& input) const {
  check_types(weights, input);
  const auto& [w, scales, biases] = weights;
  check_rank(w);
  const std::int64_t group_words = group_ * bits_ / word_bits;
  const std::int64_t groups = last_extent(w.shape) / group_words;
  if (last_extent(w.shape) % group_words != 0) {
    checks_.fail("w has shape " + to_string(w.shape) + ", but " + describe() +
                 " needs rows that are a multiple of " + std::to_string(group_words) +
                 " words; pass the mode, bits and group_size that w was quantized with");
  }
  // The last axis of an empty array has no limit of its own.
  checks_.size("a row of w", {groups, group_});
  const Dims shape = with_last_extent(w.shape, groups * group_);
  checks_.size("w", shape);
  if (const Dims wanted = with_last_extent(w.shape, groups); scales.shape != wanted) {
    checks_.fail(describe_shapes({"w", w}, {"scales", scales}) + ", but " + describe() +
                 " needs scales of shape " + to_string(wanted) +
                 "; pass the mode, bits and group_size that w was quantized with");
  }
  if (biases && biases->shape != scales.shape) {
    checks_.fail(describe_shapes({"scales", scales}, {"biases", *biases}) + "; they must be equal");
  }
  check_global_scale({"w", w});
  return shape;
}

void CodingRules::check_results(const ConstView& w, const ConstQuantizedView& out) const {
  const QuantizedArrays<Dims> shapes = check_plain(w);
  check_types(out, {"w", w});
  std::vector<Argument> inputs{{"w", w}};
  if (factors() != nullptr) inputs.push_back({"global_scale", *factors()});
  TakenMemory memory(checks_, inputs);
  const auto check = [&](const char* name, const ConstView& result, const Dims& shape) {
    checks_.any_output(result, shape, name);
    memory.take({name, result});
  };
  check("out.w", out.w, shapes.w);
  check("out.scales", out.scales, shapes.scales);
  if (out.biases) check("out.biases", *out.biases, shapes.scales);
}

void CodingRules::check_apart(const ConstView& out, const ConstQuantizedView& weights) const {
  checks_.apart(out, {"w", weights.w});
  checks_.apart(out, {"scales", weights.scales});
  if (weights.biases) checks_.apart(out, {"biases", *weights.biases});
  if (factors() != nullptr) checks_.apart(out, {"global_scale", *factors()});
}

CodedMatrices CodingRules::matrices(const ConstQuantizedView& weights, Matrices* plain) const {
  const Dims& shape = weights.w.shape;
  const int rank = shape.size() - 2;
  CodedMatrices coded{
      .batch = batch_axes(shape),
      .rows = shape[rank],
      .columns = last_extent(weights.scales.shape) * group_,
      .code = code_,
      .bits = bits_,
      .group = group_,
      .words = as_matrices(weights.w, rank, true, true),
      .scales = as_matrices(weights.scales, rank, true, true),
      .biases = as_matrices(weights.biases.value_or(ConstView{}), rank, true, true),
      .factors = as_matrices(factors() != nullptr ? *factors() : ConstView{}, rank, false, false)};
  coded.words.dtype = DType::uint32;
  if (quantization_.mode == QuantizationMode::nvfp4) coded.scales.dtype = DType::float8_e4m3fn;
  if (factors() != nullptr) coded.factor = global_scale_unit;
  if (const float* const number = std::get_if<float>(&quantization_.global_scale)) {
    coded.factor = global_scale_unit * *number;
  }
  join_axes(coded.batch,
            {&coded.words.batch_strides, &coded.scales.batch_strides, &coded.biases.batch_strides,
             &coded.factors.batch_strides, plain != nullptr ? &plain->batch_strides : nullptr});
  return coded;
}

std::string CodingRules::describe() const {
  return std::string("mode ") + mode_name_ + " with " + std::to_string(bits_) +
         " bits and groups of " + std::to_string(group_);
}

void CodingRules::check_rank(const ConstView& w) const {
  if (w.shape.size() < 2) checks_.refuse_shape({"w", w}, "it needs at least two axes");
}

void CodingRules::check_types(const ConstQuantizedView& weights, const Argument& input) const {
  const auto& [w, scales, biases] = weights;
  if (w.dtype != DType::uint32 && w.dtype != DType::int32) {
    checks_.fail<TypeError>(std::string("w has type ") + to_string(w.dtype) +
                            "; packed weights are uint32 or int32, as quantize returns them");
  }
  checks_.any_array({"w", w}, input);
  if (is_affine()) {
    checks_.type({"scales", scales}, is_operand(scales.dtype), operand_names);
    if (!biases) checks_.fail("biases is missing; mode affine needs one for each scale");
    checks_.type({"biases", *biases}, is_operand(biases->dtype), operand_names);
    checks_.any_array({"biases", *biases}, input);
  } else if (biases) {
    checks_.fail(std::string("biases is given in mode ") + mode_name_ +
                 "; only mode affine takes them");
  } else if (scales.dtype != DType::uint8 && !(quantization_.mode == QuantizationMode::nvfp4 &&
                                               scales.dtype == DType::float8_e4m3fn)) {
    checks_.fail<TypeError>(std::string("scales has type ") + to_string(scales.dtype) + "; mode " +
                            mode_name_ + " takes their bytes, as uint8");
  }
  checks_.any_array({"scales", scales}, input);
}

void CodingRules::check_global_scale(const Argument& weights) const {
  if (factors() == nullptr) return;
  const Argument array{"global_scale", *factors()};
  checks_.type(array, array.view.dtype == DType::float32, "float32");
  checks_.any_array(array, weights);
  const Dims batch = batch_axes(weights.view.shape);
  // Checkpoints hold one matrix's scale as a vector of one.
  if (element_count(array.view.shape) == 1 || broadcast_shapes(array.view.shape, batch) == batch) {
    return;
  }
  checks_.fail("global_scale has shape " + to_string(array.view.shape) +
               ", which does not broadcast to the batch shape of w, " + to_string(batch) +
               "; pass one value, or one for each matrix");
}

}  // namespace wootz::detail
