#pragma once

// Keyword arguments, from Python or from XLA. Each function throws for a value that cannot work.

#include "library.h"
#include "value.h"
#include "wootz/attention.h"
#include "wootz/gate.h"
#include "wootz/quantized.h"
#include "wootz/scaled_mm.h"

namespace wootz::python {

struct Given {
  Name name;
  Value value;
};

bool parse_flag(Given given);
int parse_integer(Given given);
double parse_real(Given given);
inline float parse_number(Given given) { return static_cast<float>(parse_real(given)); }
Activation parse_activation(Given given);
GateLayout parse_gate_layout(Given given);
Precision parse_precision(Given given);
QuantizationMode parse_quantization_mode(Given given);
AttentionWindow parse_window(Given given);
QuantizeFp8Options parse_block(Given given);
/// An integer, or a list or a tuple of one to three.
Dims parse_per_axis(Given given);
/// The lows and the highs, from what `parse_per_axis` takes or a pair of lists or tuples.
std::pair<Dims, Dims> parse_padding(Given given);
/// False for a mask that is no string.
bool parse_causal(Given given);
/// The length of a list or a tuple.
std::size_t count_arrays(Given given);
/// The `count` arrays of an `out`, which `names` lists. For None, each is None.
std::array<Value, 3> parse_outputs(Given given, std::size_t count, const char* names);

// These are empty for None.
std::optional<float> parse_optional_number(Given given);
std::optional<int> parse_optional_integer(Given given);
std::optional<bool> parse_optional_flag(Given given);
/// Also for what may be an array. Any 64 bits serve, signed or not.
std::optional<std::int64_t> parse_seed(Given given);
std::optional<DType> parse_out_dtype(Given given);
std::optional<Stream> parse_stream(Given given);

}  // namespace wootz::python
