#pragma once

#include "cuda/runtime/compiler.h"

namespace wootz::detail::cuda {

/// One-dimensional, as every kernel turns its block index into coordinates itself.
struct LaunchShape {
  unsigned blocks = 1;
  unsigned threads = 128;
  unsigned cluster_blocks = 1;  ///< More than 1 only on the Hopper path.
  unsigned shared_bytes = 0;    ///< Dynamic, up to GpuProperties::shared_bytes.
  /// Lets the kernel start while its predecessor drains (Hopper path only). The kernel must call
  /// ptx::wait_for_prior_grids() before it touches global memory.
  bool overlaps_prior = false;
};

/// A loaded kernel, valid for the life of the process.
class Kernel {
 public:
  /// From memory, else from the disk cache, else compiled. Safe from several threads, which may
  /// compile different kernels at once, and while a stream is being captured. In a dry run
  /// it only notes the source, and gives a kernel whose launch does nothing.
  static Kernel load(int device, const KernelSource& source);

  /// How many have been loaded in this process.
  static int loaded_count();

  /// The driver copies the parameter struct before this returns.
  void launch(const LaunchShape& shape, void* stream, const void* parameters) const;

  /// How many clusters of this shape the device runs at once.
  int resident_clusters(const LaunchShape& shape) const;

 private:
  struct Loaded;

  explicit Kernel(const Loaded* loaded) : loaded_(loaded) {}

  const Loaded* loaded_;
};

}  // namespace wootz::detail::cuda
