#include "cuda/conv/patches.h"

#include "cuda/conv/windows.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

constexpr int most_patch_bytes = 60 << 10;

/// Whether a patch's coordinates fit in 32 bits, and its extents are worth multiplying.
bool suits_patches(const ConvAxis& axis) {
  return std::max({axis.input, std::abs(axis.origin), axis.output * axis.stride}) < 1 << 29 &&
         std::max(axis.stride, axis.taps * axis.dilation) < 1 << 12;
}

}  // namespace

Patches::Patches(const ConvProblem& problem, const ConvPlan& plan)
    : problem_(problem),
      piece_bytes_(plan.piece_bytes),
      patching_(plan.patching),
      group_pieces_(static_cast<int>(ceil_div<int64_t>(2 * problem.channels, piece_bytes_))),
      pixel_pieces_(group_pieces_ * patching_.groups) {
  grid_[0] = ceil_div<int64_t>(problem.batch, patching_.box[0]);
  extents_[0] = patching_.box[0];
  for (int i = 0; i < 3; ++i) {
    const ConvAxis& axis = problem.axes[i];
    const int box = patching_.box[i + 1];
    grid_[i + 1] = ceil_div<int64_t>(axis.output, box);
    extents_[i + 1] = (box - 1) * axis.stride + axis.reach() + 1;
  }
}

std::optional<ConvPlan> Patches::boxed(const ConvProblem& problem, ConvPlan plan) {
  if (!std::ranges::all_of(problem.axes, suits_patches)) return std::nullopt;
  const Dims shape = pixel_shape(problem);
  const int rows = plan.tile.rows;
  const int threads = 32 * plan.tile.warps();
  Patching& patching = plan.patching;
  std::optional<ConvPlan> best;
  double least_work = 0;
  // With channels first, a row of a box is a run in memory, and is stored in quads if it can be.
  const int unit = is_planar(problem) && shape[3] % 4 == 0 ? 4 : 1;
  const double short_run = is_planar(problem) ? 16 : 2;
  for (int width = unit; width <= std::min<int64_t>(shape[3], rows); width += unit) {
    if (even_part<int64_t>(shape[3] / unit, width / unit) * unit != width) continue;
    patching.box[3] = width;
    for (int i = 2, room = rows / width; i >= 0; room /= patching.box[i--]) {
      patching.box[i] = static_cast<int>(even_part<int64_t>(shape[i], room));
    }
    const Patches patches(problem, plan);
    const int64_t bytes = (patches.rows() * patches.extents_[3] + 1) * patches.pixel_bytes();
    // Short runs use memory badly.
    const double copies =
        static_cast<double>(patches.passes(threads) * threads) * (1 + short_run / width);
    const double work = static_cast<double>(patches.boxes()) * (rows + copies / 15);
    if (bytes > most_patch_bytes || patches.reach() >= 1 << 30 ||
        patches.boxes() * rows > grid_limit)
      continue;
    patching.bytes = static_cast<int>(bytes);
    if (best && work >= least_work) continue;
    best = plan;
    least_work = work;
  }
  return best;
}

int64_t Patches::boxes() const { return grid_[0] * grid_[1] * grid_[2] * grid_[3]; }

int64_t Patches::pass_rows(int threads) const {
  return std::max<int64_t>(threads / row_pieces(), 1);
}

int64_t Patches::passes(int threads) const {
  return ceil_div(rows(), pass_rows(threads)) * ceil_div<int64_t>(row_pieces(), threads);
}

/// At least the distance between any two elements of a patch, and at least every stride.
int64_t Patches::reach() const {
  const Dims strides = along_axes(problem_.input.outer_stride, problem_, &ConvAxis::input_stride);
  const auto length = [](int64_t stride) { return std::min<int64_t>(std::abs(stride), 1 << 30); };
  int64_t total = 8 * pixel_pieces_ * length(problem_.input.channel_stride);
  for (int i = 0; i < 4; ++i) total += extents_[i] * length(strides[i]);
  return total;
}

/// An odd number of pieces spreads neighbouring pixels over the banks.
int Patches::pixel_bytes() const { return (pixel_pieces_ | 1) * piece_bytes_; }

int Patches::sample_bytes(int axis) const {
  return axis == 3 ? pixel_bytes() : static_cast<int>(extents_[axis + 1]) * sample_bytes(axis + 1);
}

void Patches::fit(GemmSetup& setup) const {
  const TileShape& tile = setup.plan.tile;
  const int stage_bytes = 1024 + tile.columns * tile.depth_bytes;
  const int ring_bytes = 1024 + std::min(2, setup.work.k_steps) * stage_bytes;
  const int resident =
      (tile.accumulators_per_thread() > 32 ? 4 : 5) - int{setup.gpu.compute_capability != 90};
  setup.b.access = Access::aligned;
  setup.stages = 2;
  setup.block = {32 * tile.warps(), setup.ring_or_stores(ring_bytes) + patching_.bytes, resident,
                 1024 + 2 * stage_bytes};
}

kernels::Patch Patches::patch(const GemmSetup& setup) const {
  const auto step = [&](int axis) {
    return static_cast<uint32>(sample_bytes(axis) *
                               (axis > 0 ? problem_.axes[axis - 1].stride : 1));
  };
  const auto& box = patching_.box;
  return {.boxes = {.grid = radices(grid_[1], grid_[2], grid_[3]),
                    .within = radices(box[1], box[2], box[3]),
                    .images = static_cast<uint32>(box[0]),
                    .batch = static_cast<uint32>(problem_.batch)},
          .start = static_cast<uint32>(setup.block.shared_bytes - patching_.bytes),
          .zeros = static_cast<uint32>(patching_.bytes - pixel_bytes()),
          .pixel_bytes = static_cast<uint32>(pixel_bytes()),
          .row_bytes = static_cast<uint32>(sample_bytes(2)),
          .window_bytes = {step(0), step(1), step(2), step(3)}};
}

kernels::PatchOperand Patches::operand(int threads) const {
  const auto tap = [&](int axis) {
    return static_cast<uint32>(sample_bytes(axis + 1) * problem_.axes[axis].dilation);
  };
  const auto along = [&](int index) {
    const ConvAxis& axis = problem_.axes[index];
    return kernels::PatchAxis{static_cast<uint32>(axis.input), static_cast<int>(axis.origin),
                              static_cast<int>(axis.stride), static_cast<int>(axis.input_stride)};
  };
  return {.data = problem_.input.data,
          .axes = {along(0), along(1), along(2)},
          .image_stride = static_cast<int>(problem_.input.outer_stride),
          .channel_stride = static_cast<int>(problem_.input.channel_stride),
          .channels = static_cast<int>(problem_.groups * problem_.channels),
          .group_channels = static_cast<int>(problem_.channels),
          .group_columns = divisor(problem_.filters),
          .extents = radices(extents_[1], extents_[2], row_pieces()),
          .faster = divisor(patching_.gathers ? extents_[3] : pixel_pieces_),
          .rows = static_cast<uint32>(rows()),
          .pass_rows = static_cast<uint32>(pass_rows(threads)),
          .depth = depth_radices(problem_, group_pieces_),
          .planes = static_cast<uint32>(problem_.axes[0].taps),
          .tap_bytes = {tap(0), tap(1), tap(2)}};
}

/// The constants are fitted to an H100's times.
double Patches::microseconds(const GemmSetup& setup) const {
  const TileShape& tile = setup.plan.tile;
  const GpuProperties& gpu = setup.gpu;
  const double accumulators = tile.rows * tile.columns;
  const double fragments = tile.rows * patching_.groups + tile.warps() * tile.columns;
  const double slice = accumulators * 8.2e-6 / gpu.mma_speed() + fragments * 3.7e-5;
  const double work = 0.1 + std::ceil(static_cast<double>(setup.problem.k) / 16) * slice +
                      static_cast<double>(passes(setup.block.threads)) *
                          (patching_.gathers && piece_bytes_ == 16 ? 0.25 : 0.066) +
                      accumulators * (1.9e-5 + 1e-05 * setup.needs.own_store_ratio.value_or(0));
  const double blocks = std::ceil(static_cast<double>(setup.work.tiles()) / gpu.multiprocessors);
  const double waves =
      std::ceil(blocks / gpu.blocks_fitting(setup.block.shared_bytes, setup.block.resident_blocks));
  // The fit counts whole samples for each row of a tile, so rows past the image cost a little.
  const double samples =
      real(round_up(setup.a.given.rows * setup.a.given.columns, setup.problem.m));
  const double bytes =
      2 * real(problem_.groups) * (samples + real(problem_.pixels() * problem_.filters));
  // Nothing fills the gaps of a block that is alone.
  const double busy = std::max(blocks, 2.0) * work;
  return 3 + longest(3, 1.5 * bytes / gpu.memory_bytes_per_microsecond, busy, 4 * waves);
}

}  // namespace wootz::detail::cuda
