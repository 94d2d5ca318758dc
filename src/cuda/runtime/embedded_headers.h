#pragma once

#include <span>

namespace wootz::detail::cuda {

/// The device headers, as they were when the library was built.
struct EmbeddedHeaders {
  std::span<const char* const> names;  ///< As in "wootz/tile/mma.cuh".
  std::span<const char* const> texts;
  const char* digest;  ///< SHA-256 over all names and texts.
};

/// Defined in the file that cmake/embed_headers.cmake writes.
EmbeddedHeaders embedded_headers();

}  // namespace wootz::detail::cuda
