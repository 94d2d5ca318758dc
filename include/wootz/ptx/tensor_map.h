#pragma once

namespace wootz::ptx {

/// The driver's CUtensorMap: how TMA addresses one array. The host encodes it, and a kernel takes
/// it as part of a __grid_constant__ parameter.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

}  // namespace wootz::ptx
