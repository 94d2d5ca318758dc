// The geometry of convolutions on a GPU, and what holds for all their plans.

#include <set>
#include <utility>

#include "check.h"
#include "cuda/conv/gradient_planner.h"
#include "cuda/conv/patches.h"
#include "cuda/conv/planner.h"
#include "cuda/conv/reduce.h"
#include "cuda/conv/unfolded.h"
#include "cuda/conv/windows.h"
#include "cuda/problems.h"
#include "ops/conv_backward.h"
#include "wootz/error.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail;
using namespace wootz::detail::cuda;

TEST(a_window_knows_which_of_its_taps_fall_on_samples) {
  Random random(1);
  for (int trial = 0; trial < 500; ++trial) {
    ConvProblem problem{.batch = 1};
    const ConvAxis axis = problem.axes[1] = {.input = random.between(1, 20),
                                             .output = random.between(1, 9),
                                             .taps = random.between(1, 6),
                                             .stride = random.between(1, 3),
                                             .dilation = random.between(1, 4),
                                             .origin = random.between(-9, 3)};
    for (uint32 output = 0; output < axis.output; ++output) {
      const kernels::TapRange range = windows_of(problem, 1).axes[1].inside(output);
      for (int tap = 0; tap < axis.taps; ++tap) {
        const Index sample = axis.origin + output * axis.stride + tap * axis.dilation;
        CHECK((sample >= 0 && sample < axis.input) == (tap >= range.begin && tap < range.end));
      }
    }
  }
}

TEST(the_tiles_of_all_groups_are_walked_once_each) {
  const kernels::DenseWork work{700, 100, 3, 128, 64, 8, 2, 4};
  const kernels::GroupScheduler scheduler{{work, {}}, divisor(3), divisor(work.tiles() / 3)};
  std::set<std::array<Index, 3>> seen;
  for (uint32 index = 0; index < scheduler.tile_count(); ++index) {
    const kernels::Tile tile = scheduler.tile(index);
    CHECK(tile.matrix == index % 3);
    CHECK(seen.insert({tile.row, tile.column, tile.part}).second);
  }
}

TEST(phases_give_each_output_its_own_terms_once) {
  Random random(1);
  for (int trial = 0; trial < 400; ++trial) {
    ConvProblem problem{.batch = 1, .channels = 1, .filters = 1};
    const ConvAxis given = problem.axes[2] = {.input = random.between(1, 9),
                                              .output = random.between(2, 30),
                                              .taps = random.between(1, 9),
                                              .spacing = random.between(2, 5),
                                              .origin = random.between(-9, 3),
                                              .out_stride = 1};
    const Phases phases(problem, random.pick({0, 3}));
    const ConvAxis& axis = phases.windows.axes[2];
    const kernels::Placement placement = phases.placement(1, 1);
    const kernels::PixelLayout windows = pixel_layout(phases.windows);
    std::set<Index> outputs;
    for (uint32 index = 0; index < axis.output * given.spacing; ++index) {
      const uint32 window = index / given.spacing;
      const kernels::Column column = placement.columns.split(index % given.spacing);
      const kernels::Place row =
          kernels::Placement::of_row({windows.radices.split(window), true}, windows);
      const kernels::Place place = placement.of_column(column, true);
      if ((row.cuts & place.cuts) != 0) continue;
      const Index output = row.offset + place.offset;
      CHECK(output >= 0 && output < given.output && outputs.insert(output).second);
      const kernels::PhaseAxis& taps = placement.columns.axes[2];
      int sample = taps.first_sample(column.phase[2]);
      for (int tap = 0; tap < given.taps; ++tap) {
        const Index position = given.origin + output + tap;
        if (position % given.spacing != 0) continue;
        CHECK(sample < axis.taps && taps.tap(column.phase[2], sample) == tap);
        CHECK(axis.origin + window + sample++ == position / given.spacing);
      }
      CHECK(sample - taps.first_sample(column.phase[2]) == taps.tap_count(column.phase[2]));
    }
    CHECK(std::ssize(outputs) == given.output);
  }
}

TEST(boxes_hold_each_pixel_once_and_their_windows_lie_in_the_patch) {
  Random random(1);
  int checked = 0;
  for (int trial = 0; trial < 40; ++trial) {
    const Dims shape{random.between(1, 9), random.between(1, 40), random.between(1, 40), 8};
    const ConvProblem problem = plain_conv(shape, 1, random.pick({3, 7}));
    const kernels::PixelLayout layout = pixel_layout(problem);
    for (const ConvPlan& plan : candidate_plans(problem, h100)) {
      if (!plan.has_patches()) continue;
      const Packed packed(problem, plan);
      const Patches patches(packed.problem, plan);
      const kernels::Patch patch = patches.patch(setup_of(packed, plan, h100));
      const uint32 reach = (problem.axes[1].taps - 1) * (patch.row_bytes + patch.pixel_bytes);
      std::set<Index> seen;
      for (Index row = 0; row < patches.boxes() * plan.tile.rows; ++row) {
        const kernels::RowPixel pixel =
            patch.boxes.pixel(row / plan.tile.rows, row % plan.tile.rows, layout.radices);
        if (!pixel.exists) continue;
        const Index offset = layout.offset(pixel);
        CHECK(seen.insert(offset).second &&
              patch.window(row % plan.tile.rows) + reach < patch.zeros);
      }
      CHECK(std::ssize(seen) == problem.pixels() && *seen.rbegin() == problem.pixels() - 1);
      ++checked;
    }
  }
  CHECK(checked > 40);
}

TEST(halves_of_a_large_image_read_what_the_whole_would) {
  const ConvProblem whole = plain_conv({1, 40'000, 40'000, 8}, 8, 5);
  const auto [top, bottom] = halves_if_large(whole).value();
  const auto elements = [](const ConvArray& from, const ConvArray& to) {
    return (static_cast<char*>(to.data) - static_cast<char*>(from.data)) / 2;
  };
  CHECK(top.axes[1].output == 20'000 && top.axes[1].input == 20'002 && top.axes[1].origin == -2);
  CHECK(bottom.axes[1].input == 20'002 && bottom.axes[1].origin == 0);
  CHECK(elements(whole.input, bottom.input) == 19'998 * whole.axes[1].input_stride);
  CHECK(elements(whole.out, bottom.out) == 20'000 * whole.axes[1].out_stride);
  CHECK(!halves_if_large(plain_conv({1, 4000, 4000, 8}, 8, 5)));
}

TEST(a_pointwise_layer_is_one_product) {
  const GemmProblem gemm = as_product(plain_conv({4, 7, 7, 96}, 40, 1)).value();
  CHECK(gemm.batch.empty() && gemm.m == 196 && gemm.n == 40 && gemm.k == 96);
  CHECK(!as_product(plain_conv({4, 7, 7, 96}, 40, 3)));
}

TEST(filters_past_the_limit_are_refused) {
  const auto check = [] { check_limits(plain_conv({1, 9, 9, 1 << 21}, 1, 3)); };
  CHECK(contains(thrown_message<ValueError>(check), "at most 2^24"));
}

TEST(random_layers_have_plans_that_copy_no_unfolded_image) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const Index groups = random.pick({1, 1, 3, 32});
    const Dims shape{random.between(1, 9), random.between(1, 60), random.between(1, 60),
                     groups * random.pick({1, 2, 3, 8, 20, 64, 100})};
    const ConvProblem problem =
        plain_conv(shape, groups * random.between(1, 70), random.pick({1, 3, 7, 33}), groups,
                   random.pick({DType::bfloat16, DType::float32}));
    const GpuProperties gpu = random_card(random);
    const std::vector<ConvPlan> plans = candidate_plans(problem, gpu);
    CHECK(!plans.empty());
    for (const ConvPlan& plan : plans) {
      if (plan.is_stem) continue;
      const Packed packed(problem, plan);
      // Pieces take six bytes, and padding multiplies that by at most four.
      CHECK(!packed.input || std::cmp_less_equal(packed.input->bytes(), 24 * element_count(shape)));
      if (plan.loop != Loop::portable) continue;
      const Block block = setup_of(packed, plan, gpu).block;
      CHECK(std::max(block.shared_bytes, block.declared_bytes) <= consumer_shared_bytes);
    }
  }
}

TEST(a_strided_layers_input_gradient_is_one_launch_on_the_weight_as_it_lies) {
  const ConvProblem problem = input_gradient(trained_conv({32, 28, 28, 256}, 256, 3, 2, 1, false));
  CHECK(interleaves(problem) &&
        kernel_sources(problem, fastest_plan(problem, h100), h100).size() == 1);
}

TEST(a_layer_with_few_pixels_splits_its_sum_within_one_launch) {
  const ConvProblem problem = plain_conv({1, 14, 14, 192}, 192, 3);
  const ConvPlan plan = fastest_plan(problem, h100);
  std::size_t bytes = 0;
  CHECK(plan.cluster_splits > 1 && kernel_sources(problem, plan, h100, &bytes).size() == 1);
  CHECK(bytes == 0);
}

TEST(memory_bound_layers_with_channels_first_are_not_transposed) {
  for (const auto& [channels, taps, groups] : {std::tuple{3, 7, 1}, {16, 3, 1}, {96, 3, 96}}) {
    const ConvProblem problem =
        trained_conv({32, 112, 112, channels}, std::max(channels, 16), taps, 1, groups, true)
            .forward;
    const ConvPlan plan = fastest_plan(problem, h100);
    CHECK(plan.is_stem || !Packed(problem, plan).input);
  }
  const ConvBackwardProblem pointwise = trained_conv({32, 56, 56, 256}, 64, 1, 1, 1, true);
  CHECK(as_product(pointwise.forward) && as_product(input_gradient(pointwise)));
  for_each_weight_gradient(pointwise, [](const WeightGradientProblem& problem) {
    CHECK(!fastest_plan(problem, h100).unfolds);
  });
}

TEST(the_scratch_memory_of_a_weights_gradient_follows_its_operands) {
  Random random(2);
  for (int trial = 0; trial < 100; ++trial) {
    const Index groups = random.pick({1, 1, 3, 32});
    const Dims shape{random.between(1, 9), random.between(2, 60), random.between(2, 60),
                     groups * random.pick({1, 2, 3, 8, 20, 64})};
    const Index filters = groups * random.between(1, 70);
    const GpuProperties gpu = random_card(random);
    const auto backward = trained_conv(shape, filters, random.pick({1, 3, 7}), random.between(1, 2),
                                       groups, random.one_in(2));
    for_each_weight_gradient(backward, [&](const WeightGradientProblem& problem) {
      std::size_t bytes = 0;
      kernel_sources(problem, fastest_plan(problem, gpu), gpu, &bytes);
      const Index operands =
          element_count(shape) + filters * (problem.pixels() + problem.taps() * problem.channels);
      // The parts of a split K are at most a few tiles for each multiprocessor.
      CHECK(std::cmp_less_equal(bytes, 16 * operands + (Index{gpu.multiprocessors} << 18)));
    });
  }
}

TEST(a_broadcast_input_is_never_expanded) {
  ConvProblem problem = plain_conv({4, 300, 300, 3}, 16, 3, 1, DType::float32);
  problem.input.outer_stride = problem.axes[1].input_stride = 0;
  for (const ConvPlan& plan : candidate_plans(problem, h100)) {
    CHECK(Packed(problem, plan).input.value().bytes() == 300 * 4 * sizeof(float));
  }
}

TEST(regular_layers_are_read_in_place) {
  const ConvProblem problem = plain_conv({32, 28, 28, 128}, 192, 3);
  for (const GpuProperties& gpu : {h100, a100}) {
    const ConvPlan plan = fastest_plan(problem, gpu);
    const Packed packed(problem, plan);
    CHECK(!packed.input && !packed.weight && (plan.loop == Loop::hopper) == gpu.hopper);
    CHECK(fastest_plan(plain_conv({1, 7, 7, 2048}, 256, 3), gpu).splits > 1);
  }
}
