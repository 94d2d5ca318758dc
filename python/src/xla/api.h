#pragma once

// The parts of XLA's C interface for foreign functions that the handler uses. Nothing links to
// XLA: each call brings a table of its functions. tests/python/test_jax.py checks these layouts
// against jaxlib's header.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "wootz/formats.h"

namespace wootz::python::xla::api {

// XLA refuses a handler whose version is newer than its own, and keeps older ones working.
inline constexpr int major_version = 0;
inline constexpr int minor_version = 3;

struct Error;
struct Context;

enum class ErrorCode { invalid_argument = 3, resource_exhausted = 8, internal = 13 };
enum class AttributeType { dictionary = 2, scalar = 3, string = 4 };
enum class ExtensionType { metadata = 1 };

/// XLA's number for each element type.
inline constexpr std::pair<int, DType> element_types[] = {
    {1, DType::boolean},   {2, DType::int8},          {3, DType::int16},    {4, DType::int32},
    {5, DType::int64},     {6, DType::uint8},         {7, DType::uint16},   {8, DType::uint32},
    {9, DType::uint64},    {10, DType::float16},      {11, DType::float32}, {12, DType::float64},
    {16, DType::bfloat16}, {20, DType::float8_e4m3fn}};

struct Extension {
  std::size_t size;
  ExtensionType type;
  const Extension* next;
};

/// How most structs start.
struct Header {
  std::size_t size;
  const Extension* extension = nullptr;
};

struct Version {
  Header header{sizeof(Version)};
  int major = major_version;
  int minor = minor_version;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

struct MetadataQuery {
  Extension extension;
  Metadata* answer;
};

struct Buffer {
  Header header;
  int element_type;
  void* data;
  std::int64_t rank;
  const std::int64_t* extents;
};

struct Buffers {
  Header header;
  std::int64_t count;
  const int* kinds;
  const Buffer* const* buffers;
};

struct String {
  const char* data;
  std::size_t length;

  std::string_view view() const { return {data, length}; }
};

struct Scalar {
  int element_type;
  const void* value;
};

struct Dictionary {
  Header header;
  std::int64_t count;
  const AttributeType* types;
  const String* const* names;
  const void* const* values;
};

struct CreateError {
  Header header{sizeof(CreateError)};
  const char* message = nullptr;
  ErrorCode code = ErrorCode::internal;
};

/// Version 0.3 leaves the code as it is.
struct DescribeError {
  Header header{sizeof(DescribeError)};
  Error* error = nullptr;
  const char* message = nullptr;
  ErrorCode code = ErrorCode::internal;
};

struct DestroyError {
  Header header{sizeof(DestroyError)};
  Error* error = nullptr;
};

struct GetStream {
  Header header{sizeof(GetStream)};
  Context* context = nullptr;
  void* stream = nullptr;
};

struct GetDevice {
  Header header{sizeof(GetDevice)};
  Context* context = nullptr;
  std::int32_t ordinal = 0;
};

struct Allocate {
  Header header{sizeof(Allocate)};
  Context* context = nullptr;
  std::size_t bytes = 0;
  std::size_t alignment = 1;
  void* data = nullptr;
};

struct Free {
  Header header{sizeof(Free)};
  Context* context = nullptr;
  std::size_t bytes = 0;
  void* data = nullptr;
};

struct Functions {
  Header header;
  Version version;
  const void* internal;
  Error* (*create_error)(CreateError*);
  void (*describe_error)(DescribeError*);
  void (*destroy_error)(DestroyError*);
  const void* register_handler;
  Error* (*get_stream)(GetStream*);
  const void* for_types_and_state[4];
  Error* (*allocate)(Allocate*);
  Error* (*free)(Free*);
  const void* for_threads_futures_and_runs[6];
  Error* (*get_device)(GetDevice*);
};

struct Frame {
  Header header;
  const Functions* functions;
  Context* context;
  int stage;
  Buffers operands;
  Buffers results;
  Dictionary attributes;
};

}  // namespace wootz::python::xla::api
