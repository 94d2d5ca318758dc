#pragma once

// Schedulers for work that depends on index arrays, which only the device may read. A routing
// kernel turns the indices into the tables that these walk.

#include "wootz/kernels/loops/flat_layout.h"
#include "wootz/kernels/loops/params.h"

namespace wootz::kernels {

/// A whose rows are listed by their offsets, in elements.
struct ListedOperand {
  const void* data;
  const int64* row_offsets;
  int64 column_stride;
  int64 depth;
};

/// The tiles of a DenseScheduler, with a Pick for each of its matrices.
struct PickedScheduler : DenseScheduler {
  static constexpr bool reads_tables = true;
  static constexpr bool skips_tiles = true;

  const Pick* picks;
  bool splits;  ///< Then each Pick has all of K.

  WOOTZ_HOST_DEVICE Tile tile(uint32 index) const {
    Tile tile = DenseScheduler::tile(index);
    const Pick& pick = picks[tile.matrix];
    tile.batch = pick.batch;
    tile.k_begin = pick.k_begin;
    tile.k_end = pick.k_end;
    if (!splits || pick.steps == 0) tile.steps = static_cast<int>(pick.steps);
    return tile;
  }
};

/// Neighbouring row tiles of one matrix of B.
struct alignas(16) Band {
  int64 b;
  uint32 first_tile;
  uint16 tiles;
  uint16 last_rows;  ///< That its last tile uses.
};

/// One tall product of rows that are sorted by their matrix of B, and padded to whole tiles.
/// It walks down each band before it moves right, so that the band reads B once.
struct GroupedScheduler {
  static constexpr bool reads_tables = true;
  static constexpr bool skips_tiles = false;
  static constexpr bool has_clusters = false;
  static constexpr bool needs_whole_warp = false;

  const Band* bands;  ///< For each row tile, the band that it is in.
  const uint32* row_tiles;
  FastDivisor column_tiles;
  uint32 tile_rows;
  uint32 tile_columns;
  int steps;

  WOOTZ_HOST_DEVICE uint32 tile_count() const { return *row_tiles * column_tiles.value; }
  WOOTZ_HOST_DEVICE ClusterShape cluster() const { return {}; }

  WOOTZ_HOST_DEVICE Tile tile(uint32 index) const {
    uint32 rest = index;
    const Band band = bands[column_tiles.divide(rest)];
    const uint32 within = index - band.first_tile * column_tiles.value;
    const uint32 down = within % band.tiles;
    return {.row = int64{band.first_tile + down} * tile_rows,
            .column = int64{within / band.tiles} * tile_columns,
            .batch = {0, band.b, 0, 0},
            .matrix = 0,
            .part = 0,
            .k_first = 0,
            .steps = steps,
            .used_rows = static_cast<int>(down + 1 == band.tiles ? band.last_rows : tile_rows)};
  }
};

/// An integer of any type for each result.
struct IndexArray {
  const void* data;
  int bytes;
  bool is_signed;
  FlatLayout layout;
};

/// How a result finds its matrix of one array: by its index or, without any, by its own position.
struct Choice {
  IndexArray indices;
  int64 count;
  FlatLayout batch;  ///< In units of the array's batch stride.
};

struct RouteParams {
  Choice a, b, c;
  FlatLayout out_batch;
  StridedArray out;
  int64 rows;
  int64 columns;
  uint32 results;
  int out_bytes;
};

struct PickParams {
  RouteParams route;
  IndexArray begins;  ///< Null unless K is segmented.
  int64 end_offset;
  int64 depth;
  int64 step_depth;
  Pick* picks;
};

struct GroupParams {
  RouteParams route;
  StridedArray a;
  StridedArray c;
  RowLists lists;
  Band* bands;
  uint32* row_tiles;
  uint32* claimed_tiles;  ///< Two counters, for two loops.
  /// Unless null, each group's range of the lists goes here, with its matrix of B as the result.
  /// There are then no bands and no counters, and a tile is one row.
  Pick* ranges;
  uint32 step_depth;
  uint32 tile_rows;
  uint32 band_tiles;
  uint32 sorters;  ///< The first blocks of the grid, which each place a share of the results.
};

inline constexpr int route_threads = 1024;
inline constexpr int most_groups = 4 * route_threads;
inline constexpr int group_shared_bytes = 4 * (3 * most_groups + 32);

}  // namespace wootz::kernels
