// The index arithmetic of the GPU kernels, on the host.

#include "wootz/kernels/loops/scheduler.h"

#include <algorithm>
#include <array>
#include <utility>

#include "check.h"
#include "ops/indexing.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::kernels;

namespace {

DenseWork random_work(Random& random) {
  const auto between = [&](int low, int high) {
    return static_cast<int>(random.between(low, high));
  };
  DenseWork work{};
  work.tile_rows = random.pick({32, 64, 128});
  work.tile_columns = random.pick({16, 192, 256});
  work.rows = between(1, 12 * work.tile_rows);
  work.columns = between(1, 12 * work.tile_columns);
  work.matrices = between(1, 3);
  work.k_steps = between(1, 9);
  work.splits = random.one_in(2) ? 1 : between(1, work.k_steps);
  work.band = between(1, 8);
  work.cluster = random.pick<ClusterShape>({{0, 0}, {1, 0}, {0, 1}, {1, 1}, {2, 0}, {1, 2}});
  work.across = random.one_in(2);
  return work;
}

/// A scheduler whose tiles have their matrix's index as `batch.out`.
DenseScheduler scheduler_of(const DenseWork& work) {
  return {work, {1, {{static_cast<uint64>(work.matrices), {0, 0, 0, 1}}}}};
}

}  // namespace

TEST(a_fast_divisor_is_exact_below_two_to_the_31) {
  constexpr Index largest = (Index{1} << 31) - 1;
  Random random(1);
  for (int round = 0; round < 20000; ++round) {
    const Index power = Index{1} << random.between(1, 30);
    const Index divisor = random.pick<Index>(
        {power - 1, power, power + 1, random.between(1, 2 * power - 1), largest});
    const FastDivisor fast = FastDivisor::of(divisor);
    // The multiplier's error grows with the number, and matters first just below a multiple.
    const Index multiple = largest / divisor * divisor;
    for (const Index number : {Index{0}, divisor - 1, divisor, multiple - 1, multiple, largest,
                               random.between(0, largest)}) {
      uint32 rest = number;
      CHECK(fast.divide(rest) == number / divisor && rest == number % divisor);
    }
  }
  uint32 rest = largest;
  CHECK(FastDivisor().divide(rest) == largest && rest == 0);
}

TEST(batch_axes_locate_each_matrix_of_each_operand) {
  Random random(2);
  for (int round = 0; round < 300; ++round) {
    BatchAxes batch{};
    batch.rank = round < 2 ? std::ssize(batch.axes) : random.between(0, 5);
    Dims shape;
    std::array<Dims, 4> steps;
    for (int axis = batch.rank - 1; axis >= 0; --axis) {
      shape.push_back(random.between(1, batch.rank > 5 ? 2 : 4));
      for (Dims& operand : steps) {
        operand.push_back(random.one_in(4) ? 0 : random.between(-(1LL << 40), 1LL << 40));
      }
      const int last = shape.size() - 1;
      batch.axes[axis] = {static_cast<uint64>(shape[last]),
                          {steps[0][last], steps[1][last], steps[2][last], steps[3][last]}};
    }
    for (int operand = 0; operand < 4; ++operand) {
      const std::vector<Index> expected = all_offsets(shape, steps.at(operand));
      for (std::size_t index = 0; index < expected.size(); ++index) {
        const auto [a, b, c, out] = batch.locate(index);
        CHECK(std::array{a, b, c, out}.at(operand) == expected[index]);
      }
    }
  }
}

TEST(the_dense_scheduler_covers_every_tile_and_k_step_once) {
  Random random(3);
  for (int round = 0; round < 1000; ++round) {
    const DenseWork work = random_work(random);
    const DenseScheduler scheduler = scheduler_of(work);
    const Index rows = ceil_div<Index>(work.rows, work.tile_rows);
    const Index columns = ceil_div<Index>(work.columns, work.tile_columns);
    std::vector<int> steps(work.matrices * rows * columns * work.k_steps);
    std::vector<int> parts(work.matrices * rows * columns * work.splits);
    for (uint32 index = 0; index < scheduler.tile_count(); ++index) {
      const Tile tile = scheduler.tile(index);
      CHECK(tile.row % work.tile_rows == 0 && tile.column % work.tile_columns == 0);
      CHECK(tile.steps == work.k_steps / work.splits ||
            tile.steps == ceil_div(work.k_steps, work.splits));
      CHECK(tile.part / work.splits == tile.batch.out);
      if (tile.row >= work.rows || tile.column >= work.columns) continue;
      const Index place = tile.row / work.tile_rows * columns + tile.column / work.tile_columns;
      ++parts.at(tile.part * rows * columns + place);
      for (int step = 0; step < tile.steps; ++step) {
        CHECK(tile.k_step(step) >= 0 && tile.k_step(step) < work.k_steps);
        ++steps.at((tile.batch.out * rows * columns + place) * work.k_steps + tile.k_step(step));
      }
    }
    CHECK(std::ranges::count(steps, 1) == std::ssize(steps));
    CHECK(std::ranges::count(parts, 1) == std::ssize(parts));
  }
}

// They multicast operands to each other, so a disagreement would hang them.
TEST(the_blocks_of_a_cluster_are_neighbours_with_the_same_steps) {
  Random random(4);
  for (int round = 0; round < 300; ++round) {
    const DenseWork work = random_work(random);
    const DenseScheduler scheduler = scheduler_of(work);
    CHECK(scheduler.tile_count() % work.cluster.blocks() == 0);
    for (uint32 index = 0; index < scheduler.tile_count(); ++index) {
      const uint32 rank = index % work.cluster.blocks();
      const Tile first = scheduler.tile(index - rank);
      const Tile tile = scheduler.tile(index);
      CHECK(first.row < work.rows && first.column < work.columns);
      CHECK(tile.row == first.row + rank % work.cluster.rows() * work.tile_rows);
      CHECK(tile.column == first.column + rank / work.cluster.rows() * work.tile_columns);
      CHECK(tile.part == first.part && tile.steps == first.steps);
      for (int step = 0; step < tile.steps; ++step) CHECK(tile.k_step(step) == first.k_step(step));
    }
  }
}

TEST(the_dense_scheduler_finishes_a_band_before_the_next) {
  Random random(5);
  for (int round = 0; round < 300; ++round) {
    const DenseWork work = random_work(random);
    const DenseScheduler scheduler = scheduler_of(work);
    const auto band_of = [&](const Tile& tile) {
      const Index line = work.across ? tile.column / work.tile_columns / work.cluster.columns()
                                     : tile.row / work.tile_rows / work.cluster.rows();
      return std::pair(tile.part, line / work.band);
    };
    for (uint32 index = 1; index < scheduler.tile_count(); ++index) {
      CHECK(band_of(scheduler.tile(index - 1)) <= band_of(scheduler.tile(index)));
    }
  }
}

TEST(the_dense_scheduler_reaches_rows_past_two_to_the_32) {
  const DenseWork work{(int64{1} << 37) + 1, 1, 1, 128, 128};
  const DenseScheduler scheduler = scheduler_of(work);
  CHECK(scheduler.tile(scheduler.tile_count() - 1).row == work.rows - 1);
}
