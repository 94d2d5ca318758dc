#pragma once

// Keyword arguments, from Python values. Each function throws for a value that cannot work.

#include "library.h"
#include "wootz/attention.h"

namespace wootz::python {

bool parse_flag(Name name, nb::handle value);
int parse_integer(Name name, nb::handle value);
float parse_number(Name name, nb::handle value);
Activation parse_activation(const char* op, nb::handle value);
Precision parse_precision(const char* op, nb::handle value);
AttentionWindow parse_window(const char* op, nb::handle value);
/// An integer, or a list or a tuple of one to three.
Dims parse_per_axis(Name name, nb::handle value);
/// The lows and the highs, from what `parse_per_axis` takes or a pair of lists or tuples.
std::pair<Dims, Dims> parse_padding(const char* op, nb::handle value);
/// False for a mask that is no string.
bool parse_causal(const char* op, nb::handle mask);
/// The items of a list or a tuple.
nb::tuple parse_arrays(Name name, nb::handle value);

// These are empty for None.
std::optional<float> parse_optional_number(Name name, nb::handle value);
std::optional<DType> parse_out_dtype(const char* op, nb::handle value);
std::optional<Stream> parse_stream(const char* op, nb::handle value);

}  // namespace wootz::python
