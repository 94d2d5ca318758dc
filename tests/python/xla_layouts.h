// Compiles only if python/src/xla/api.h agrees with the header of the installed jaxlib.

#include <cstddef>

#include "xla/api.h"
#include "xla/ffi/api/c_api.h"

using namespace wootz::python::xla::api;

#define SAME(ours, field, theirs, their_field)                                      \
  static_assert(offsetof(ours, field) == offsetof(XLA_FFI_##theirs, their_field) && \
                sizeof(ours::field) == sizeof(XLA_FFI_##theirs::their_field))
// XLA refuses a request that is shorter than its own struct.
#define WHOLE(ours, theirs) static_assert(sizeof(ours) >= XLA_FFI_##theirs##_STRUCT_SIZE)
#define EQUAL(ours, theirs) static_assert(static_cast<int>(ours) == XLA_FFI_##theirs)

static_assert(major_version == XLA_FFI_API_MAJOR && minor_version <= XLA_FFI_API_MINOR);

EQUAL(ErrorCode::invalid_argument, Error_Code_INVALID_ARGUMENT);
EQUAL(ErrorCode::resource_exhausted, Error_Code_RESOURCE_EXHAUSTED);
EQUAL(ErrorCode::internal, Error_Code_INTERNAL);
EQUAL(AttributeType::dictionary, AttrType_DICTIONARY);
EQUAL(AttributeType::scalar, AttrType_SCALAR);
EQUAL(AttributeType::string, AttrType_STRING);
EQUAL(ExtensionType::metadata, Extension_Metadata);

constexpr int number_of(wootz::DType dtype) {
  for (const auto& [number, each] : element_types) {
    if (each == dtype) return number;
  }
  return 0;
}

#define TYPE(ours, theirs) EQUAL(number_of(wootz::DType::ours), DataType_##theirs)
static_assert(std::size(element_types) == std::size(wootz::detail::formats));
TYPE(boolean, PRED);
TYPE(int8, S8);
TYPE(int16, S16);
TYPE(int32, S32);
TYPE(int64, S64);
TYPE(uint8, U8);
TYPE(uint16, U16);
TYPE(uint32, U32);
TYPE(uint64, U64);
TYPE(float16, F16);
TYPE(float32, F32);
TYPE(float64, F64);
TYPE(bfloat16, BF16);
TYPE(float8_e4m3fn, F8E4M3FN);

SAME(Header, size, CallFrame, struct_size);
SAME(Header, extension, CallFrame, extension_start);
SAME(MetadataQuery, extension.type, Metadata_Extension, extension_base.type);
SAME(MetadataQuery, answer, Metadata_Extension, metadata);
SAME(Version, major, Api_Version, major_version);
SAME(Version, minor, Api_Version, minor_version);
SAME(Metadata, version, Metadata, api_version);
SAME(Metadata, traits, Metadata, traits);

SAME(Frame, functions, CallFrame, api);
SAME(Frame, context, CallFrame, ctx);
SAME(Frame, operands, CallFrame, args);
SAME(Frame, results, CallFrame, rets);
SAME(Frame, attributes, CallFrame, attrs);
SAME(Buffers, count, Args, size);
SAME(Buffers, buffers, Args, args);
SAME(Buffers, count, Rets, size);
SAME(Buffers, buffers, Rets, rets);
SAME(Buffer, element_type, Buffer, dtype);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, rank, Buffer, rank);
SAME(Buffer, extents, Buffer, dims);
SAME(Dictionary, count, Attrs, size);
SAME(Dictionary, types, Attrs, types);
SAME(Dictionary, names, Attrs, names);
SAME(Dictionary, values, Attrs, attrs);
SAME(String, data, ByteSpan, ptr);
SAME(String, length, ByteSpan, len);
SAME(Scalar, element_type, Scalar, dtype);
SAME(Scalar, value, Scalar, value);

SAME(Functions, create_error, Api, XLA_FFI_Error_Create);
WHOLE(CreateError, Error_Create_Args);
SAME(CreateError, message, Error_Create_Args, message);
SAME(CreateError, code, Error_Create_Args, errc);

#if XLA_FFI_API_MINOR == 3
SAME(Functions, describe_error, Api, XLA_FFI_Error_GetMessage);
SAME(DescribeError, error, Error_GetMessage_Args, error);
SAME(DescribeError, message, Error_GetMessage_Args, message);
#else
SAME(Functions, describe_error, Api, XLA_FFI_Error_GetDetails);
WHOLE(DescribeError, Error_GetDetails_Args);
SAME(DescribeError, error, Error_GetDetails_Args, error);
SAME(DescribeError, message, Error_GetDetails_Args, message);
#endif

SAME(Functions, destroy_error, Api, XLA_FFI_Error_Destroy);
WHOLE(DestroyError, Error_Destroy_Args);
SAME(DestroyError, error, Error_Destroy_Args, error);

SAME(Functions, get_stream, Api, XLA_FFI_Stream_Get);
WHOLE(GetStream, Stream_Get_Args);
SAME(GetStream, context, Stream_Get_Args, ctx);
SAME(GetStream, stream, Stream_Get_Args, stream);

SAME(Functions, get_device, Api, XLA_FFI_DeviceOrdinal_Get);
WHOLE(GetDevice, DeviceOrdinal_Get_Args);
SAME(GetDevice, context, DeviceOrdinal_Get_Args, ctx);
SAME(GetDevice, ordinal, DeviceOrdinal_Get_Args, device_ordinal);

SAME(Functions, allocate, Api, XLA_FFI_DeviceMemory_Allocate);
WHOLE(Allocate, DeviceMemory_Allocate_Args);
SAME(Allocate, context, DeviceMemory_Allocate_Args, ctx);
SAME(Allocate, bytes, DeviceMemory_Allocate_Args, size);
SAME(Allocate, alignment, DeviceMemory_Allocate_Args, alignment);
SAME(Allocate, data, DeviceMemory_Allocate_Args, data);

SAME(Functions, free, Api, XLA_FFI_DeviceMemory_Free);
WHOLE(Free, DeviceMemory_Free_Args);
SAME(Free, context, DeviceMemory_Free_Args, ctx);
SAME(Free, bytes, DeviceMemory_Free_Args, size);
SAME(Free, data, DeviceMemory_Free_Args, data);
