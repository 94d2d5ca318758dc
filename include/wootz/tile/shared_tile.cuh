#pragma once

#include "wootz/ptx/memory.cuh"
#include "wootz/tile/vector.cuh"

namespace wootz::tile {

/// A matrix in shared memory, laid out as TMA and wgmma expect it and free of bank conflicts for
/// ldmatrix: panels at most 128 bytes wide, in which each row permutes its 16-byte vectors.
template <class T, int Rows, int Columns>
struct alignas(Columns * sizeof(T) >= 128 ? 1024 : 128) SharedTile {
  using Element = T;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int vector = 16 / sizeof(T);
  /// The greatest power of two that divides the columns, up to 128 bytes.
  static constexpr int panel_columns =
      Columns % (8 * vector) == 0 ? 8 * vector : Columns & -Columns;
  static constexpr int panels = Columns / panel_columns;
  static_assert(Rows % 8 == 0 && Columns % vector == 0);

  T panel[panels][Rows][panel_columns];

  /// The element at (row + down, column + right). Those from a multiple of `vector` up to the next
  /// one are adjacent. In an unrolled loop, pass what is constant as `down` and `right`: they then
  /// cost next to nothing, but must have no set bit in common with `row` and `column`.
  WOOTZ_DEVICE T& operator()(uint32 row, uint32 column, uint32 down = 0, uint32 right = 0) {
    constexpr uint32 pitch = panel_columns * sizeof(T);
    const uint32 constant = offset(down, right);
    const uint32 bytes = offset(row, column) ^ constant % pitch;
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(panel) + bytes + constant / pitch * pitch);
  }

  WOOTZ_DEVICE const T& operator()(uint32 row, uint32 column, uint32 down = 0,
                                   uint32 right = 0) const {
    return const_cast<SharedTile&>(*this)(row, column, down, right);
  }

 private:
  WOOTZ_DEVICE static uint32 offset(uint32 row, uint32 column) {
    constexpr uint32 vectors = panel_columns / vector;
    const uint32 swizzle = row / (8 / vectors) % vectors * vector;
    const uint32 line = column / panel_columns * Rows + row;
    return (line * panel_columns + (column % panel_columns ^ swizzle)) * uint32{sizeof(T)};
  }
};

/// Which axis of an operand is contiguous: the summed one, or the one that reaches the output.
enum class Major { k, mn };

/// One K block of an operand: `Extent` rows of A or columns of B, 128 bytes deep.
template <class T, int Extent, Major Order, int Depth = 128 / sizeof(T)>
struct OperandTile
    : SharedTile<T, Order == Major::k ? Extent : Depth, Order == Major::k ? Depth : Extent> {
  static constexpr int extent = Extent;
  static constexpr int depth = Depth;
  static constexpr bool k_major = Order == Major::k;

  WOOTZ_DEVICE const T& at(int mn, int k, int mn_step = 0, int k_step = 0) const {
    return k_major ? (*this)(mn, k, mn_step, k_step) : (*this)(k, mn, k_step, mn_step);
  }
};

/// The block's dynamic shared memory, as one object. Whole warps must call this.
template <class Layout>
WOOTZ_DEVICE Layout& dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char wootz_shared_bytes[];
#if __CUDA_ARCH__ >= 900
  // The address depends on a slow special register, which would else be read again at each use.
  const uint32 address = __shfl_sync(~0U, ptx::shared_address(wootz_shared_bytes), 0);
  return *static_cast<Layout*>(__builtin_assume_aligned(__cvta_shared_to_generic(address), 1024));
#else
  return *reinterpret_cast<Layout*>(wootz_shared_bytes);
#endif
}

}  // namespace wootz::tile
