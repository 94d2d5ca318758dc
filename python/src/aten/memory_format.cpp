#include "aten/memory_format.h"

#include <map>

namespace wootz::python::aten {
namespace {

constexpr std::size_t argument_count = 9;
constexpr std::size_t bias_position = 2;
constexpr std::size_t most_remembered = 4096;

// The rule depends on the library that PyTorch would call, so PyTorch is asked.
bool ask_pytorch(const Request& request, std::size_t first, bool has_one_axis) {
  const Torch& torch = Torch::get();
  nb::list arguments;
  for (std::size_t position = 0; position < argument_count; ++position) {
    const nb::handle argument = request.argument(first + position);
    // In the place of the bias, a backward pass has only its shape.
    const bool is_absent = !argument || (position == bias_position && !torch.is_tensor(argument));
    arguments.append(is_absent ? nb::handle(Py_None) : argument);
  }
  nb::object input = arguments[0];
  nb::object weight = arguments[1];
  // A 1-D input is made contiguous, and then gets a height of 1. Only the strides matter here.
  if (has_one_axis && !input.attr("is_contiguous")().is(Py_True)) {
    input = input.attr("new_empty")(input.attr("shape"));
    arguments[0] = input;
  }
  const nb::object backend = torch.internals.attr("_select_conv_backend")(*arguments);
  if (has_one_axis) {
    input = input.attr("unsqueeze")(2);
    weight = weight.attr("unsqueeze")(2);
  }
  return !torch.internals.attr("_conv_determine_backend_memory_format")(input, weight, backend)
              .equal(torch.module.attr("contiguous_format"));
}

// All that the answer depends on.
std::vector<std::int64_t> question(const Request& request, std::size_t first, const View& input,
                                   const View& weight) {
  const Torch& torch = Torch::get();
  std::vector<std::int64_t> numbers;
  numbers.reserve(48);
  numbers = {request.on_gpu(), static_cast<int>(input.dtype), static_cast<int>(first),
             request.argument(first + bias_position).is_valid(), torch.convolution_settings()};
  for (const Dims* dims : {&input.shape, &input.strides, &weight.shape, &weight.strides}) {
    numbers.insert(numbers.end(), dims->begin(), dims->end());
  }
  for (std::size_t position = bias_position + 1; position < argument_count; ++position) {
    const nb::handle argument = request.argument(first + position);
    numbers.push_back(-1);
    if (!nb::isinstance<nb::list>(argument)) {
      numbers.push_back(nb::cast<std::int64_t>(argument));
      continue;
    }
    for (const nb::handle item : nb::borrow<nb::list>(argument)) {
      numbers.push_back(nb::cast<std::int64_t>(item));
    }
  }
  return numbers;
}

}  // namespace

bool gives_channels_last(const Request& request, std::size_t first, const View& input,
                         const View& weight) {
  if (input.strides == row_major_strides(input.shape) &&
      weight.strides == row_major_strides(weight.shape)) {
    return false;
  }
  // Asking takes half as long as the rest of the call.
  thread_local std::map<std::vector<std::int64_t>, bool> answers;
  std::vector<std::int64_t> key = question(request, first, input, weight);
  if (const auto found = answers.find(key); found != answers.end()) return found->second;
  const bool answer = ask_pytorch(request, first, input.shape.size() == 3);
  if (answers.size() == most_remembered) answers.clear();
  answers.emplace(std::move(key), answer);
  return answer;
}

}  // namespace wootz::python::aten
