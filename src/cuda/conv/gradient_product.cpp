#include "cuda/conv/gradient_product.h"

#include "cuda/conv/sums.h"
#include "cuda/conv/unfolding_costs.h"
#include "cuda/conv/windows.h"
#include "cuda/gemm/cost.h"
#include "ops/broadcast.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

/// The pixels of a filter of one tap, with as few axes as both operands allow, but at least two.
struct PixelAxes {
  explicit PixelAxes(const ConvProblem& problem)
      : shape(pixel_shape(problem)),
        in_input(corner_strides(problem)),
        in_out(out_pixel_strides(problem)) {
    join_axes(shape, {&in_input, &in_out});
    while (shape.size() < 2) {
      shape = joined_dims({1}, shape);
      for (Dims* strides : {&in_input, &in_out}) *strides = joined_dims({0}, *strides);
    }
  }

  Dims shape, in_input, in_out;
};

bool is_wide(const ConvAxis& axis) {
  return std::max({axis.input, std::abs(axis.origin), std::abs(last_sample(axis))}) >= 1 << 29;
}

}  // namespace

bool GradientProduct::is_plain(const ConvProblem& problem) {
  if (problem.taps() > 1 || problem.groups > 1 || std::ranges::any_of(problem.axes, is_padded))
    return false;
  const PixelAxes pixels(problem);
  return pixels.shape.size() == 2 &&
         (pixels.shape[0] == 1 || std::min(pixels.in_input[0], pixels.in_out[0]) > 0);
}

GradientProduct::GradientProduct(const ConvProblem& given, const WeightPlan& plan)
    : given_(given),
      problem_(given),
      tap_depth_(given.channels),
      group_filters_(given.filters * plan.joined) {
  if (plan.unfolds) {
    pack(plan);
    return;
  }
  const GemmProblem gemm = plain_product();
  const GemmStacks stacks(gemm);
  images_ = gemm.batch[0];
  is_possible_ =
      images_ == 1 || (as_stored(stacks.a).whole_words() && as_stored(stacks.b).whole_words());
}

void GradientProduct::pack(const WeightPlan& plan) {
  ConvProblem& p = problem_;
  const bool is_hopper = plan.loop == Loop::hopper;
  const DType element = plan.element(p.input.dtype);
  const int64_t unit = plan.piece_bytes / size_of(element);
  p.groups /= plan.joined;
  p.channels *= plan.joined;
  p.filters *= plan.joined;
  tap_depth_ = round_up(p.channels, is_hopper ? 128 / size_of(element) : unit);
  is_possible_ = !is_hopper || p.channels >= 16;

  // What TMA reads past a group's channels reaches only columns that are dropped.
  const int64_t run = is_hopper && p.groups == 1 ? 0 : p.channels;
  if (p.input.dtype != element ||
      !has_whole_units(p, p.input, &ConvAxis::input_stride, run, unit)) {
    const int64_t padded = round_up(p.channels, unit);
    input_ = ImagePacking::of_input(p, p.groups, {element, padded});
    p.channels = padded;
  }
  if (!pixel_stride(p) || (is_hopper && !plan.b_in_registers &&
                           !as_stored(GemmStacks(unfolded_product()).a).fits_tensor_map())) {
    group_filters_ = round_up(p.filters, 8);
    gradient_ = ImagePacking::of_out(p, p.groups, {element, group_filters_});
  }
  is_possible_ = is_possible_ && (!is_hopper || im2col_layout(p));
}

GemmProblem GradientProduct::plain_product() const {
  const PixelAxes pixels(problem_);
  const ConvArray input = first_corner(problem_);
  const ConvArray& out = problem_.out;
  return {.batch = {pixels.shape[0]},
          .m = problem_.filters,
          .n = problem_.channels,
          .k = pixels.shape[1],
          .a = {out.data, out.dtype, out.channel_stride, pixels.in_out[1], {pixels.in_out[0]}},
          .b = {input.data,
                input.dtype,
                pixels.in_input[1],
                input.channel_stride,
                {pixels.in_input[0]}},
          .c = {.batch_strides = {0}},
          .out = {.batch_strides = {0}}};
}

/// B has a loader of its own. Here it is a dense matrix with the rows of the image.
GemmProblem GradientProduct::unfolded_product() const {
  const ConvProblem& p = problem_;
  const auto by_group = [&](int64_t stride) { return Dims{p.groups > 1 ? stride : 0}; };
  const int64_t run = round_up(p.channels, 8);
  return {.batch = {p.groups},
          .m = p.filters,
          .n = p.taps() * tap_depth_,
          .k = p.pixels(),
          .a = {p.out.data, p.out.dtype, p.filters > 1 ? p.out.channel_stride : 0,
                pixel_stride(p).value(), by_group(group_filters_ * p.out.channel_stride)},
          .b = {nullptr, p.input.dtype, p.groups * run, 1, by_group(run)},
          .c = {.batch_strides = {0}},
          .out = {.batch_strides = {0}}};
}

/// Whether the loop's columns are a filter as it lies, and its sums are whole.
bool GradientProduct::writes_weight(const WeightPlan& plan) const {
  if (plan.splits > 1 || plan.joined > 1 || tap_depth_ != given_.channels) return false;
  if (!plan.unfolds) return true;
  const Dims shape = joined_dims(along_axes(1, given_, &ConvAxis::taps), {given_.channels});
  const Dims strides =
      joined_dims(along_axes(0, given_, &ConvAxis::weight_stride), {given_.weight.channel_stride});
  return even_stride(shape, strides) == 1 && given_.weight.channel_stride == 1;
}

GemmSetup GradientProduct::setup(const WeightPlan& plan, const GpuProperties& gpu) const {
  GemmProblem gemm = plan.unfolds ? unfolded_product() : plain_product();
  const int64_t pitch = round_up(gemm.n, 8);
  const ConvArray& weight = given_.weight;
  gemm.out =
      writes_weight(plan)
          ? Matrices{weight.data,
                     weight.dtype,
                     weight.outer_stride,
                     weight.channel_stride,
                     {given_.weight_group_stride}}
          : Matrices{nullptr, DType::float32, pitch, 1, {problem_.groups > 1 ? gemm.m * pitch : 0}};
  GemmStacks stacks(gemm);
  if (images_ > 1) {
    gemm.batch = {1};
    gemm.k = images_ * round_up(gemm.k, plan.depth(gemm.a.dtype));
  }
  if (!plan.unfolds)
    return {gemm,
            stacks,
            plan,
            gpu,
            {.crowds_registers = images_ > 1, .loads_whole_blocks = images_ == 1}};
  stacks.b.rows = problem_.channels;
  stacks.b.columns = std::min(samples_read(problem_), int64_t{1} << 30);
  return {gemm, stacks, plan, gpu, {.crowds_registers = true, .b_row_microseconds = 0.0014}};
}

double GradientProduct::microseconds(const WeightPlan& plan, const GpuProperties& gpu) const {
  const GemmSetup whole = setup(plan, gpu);
  CostModel model = unfolding_costs;
  model.million_summed_outputs /= 2;  // PlaceSums is the quicker.
  if (plan.unfolds) {  // A WindowLoader finds its windows anew in each step, and taps share lines.
    model.portable_step *= 2;
    model.aligned_load *= 1.4;
    model.l2_row *= 0.7;
  }
  double time = loop_microseconds(whole, model);
  if (plan.splits == 1 && !writes_weight(plan)) {
    time += 2 + 2 * whole.out.bytes() / gpu.memory_bytes_per_microsecond;
  }
  if (input_) time += input_->microseconds(gpu);
  if (gradient_) time += gradient_->microseconds(gpu);
  return time;
}

void GradientProduct::launch_unfolded(const WeightPlan& plan, const GemmSetup& setup,
                                      GemmCall& call) const {
  const auto exchange = [&](LoopParts& parts) {
    parts.scheduler = {"GroupScheduler", "kernels/conv/schedulers.h"};
    parts.loader_b = {
        plan.loop == Loop::hopper
            ? "TmaWindowLoader<TileB>"
            : join("WindowLoader<TileB, ", setup.block.threads, ", ", plan.piece_bytes, ", ",
                   std::ranges::any_of(problem_.axes, is_wide), ">"),
        "kernels/conv/window_loaders.cuh"};
  };
  const kernels::GroupScheduler groups{call.scheduler(), divisor(problem_.groups),
                                       divisor(call.most_tiles / problem_.groups)};
  if (plan.loop == Loop::hopper) {
    return call.launch_loop(exchange, groups, call.mapped(setup.a),
                            mapped_image(problem_, setup.b.depth, tap_depth_ / setup.b.depth));
  }
  call.launch_loop(exchange, groups, call.strided(setup.a),
                   image_operand(problem_, plan.piece_bytes / size_of(setup.b.element)));
}

void GradientProduct::launch_plain(const GemmSetup& setup, GemmCall& call) const {
  if (images_ == 1) return call.launch_loop([](LoopParts& /*parts*/) {}, call.scheduler());
  const bool is_hopper = setup.plan.loop == Loop::hopper;
  const auto exchange = [&](LoopParts& parts) {
    for (Part* loader : {&parts.loader_a, &parts.loader_b}) {
      *loader = {join(is_hopper ? "Tma" : "", "PlaneLoader<", loader->type, ">"),
                 "kernels/conv/plane_loaders.cuh"};
    }
  };
  const auto launch = [&]<class Read>(const Read& a, const Read& b) {
    const kernels::FastDivisor blocks = divisor(setup.work.k_steps / images_);
    call.launch_loop(exchange, call.scheduler(), kernels::Planes<Read>{a, blocks},
                     kernels::Planes<Read>{b, blocks});
  };
  if (is_hopper) return launch(call.mapped(setup.a), call.mapped(setup.b));
  launch(call.strided(setup.a), call.strided(setup.b));
}

void GradientProduct::launch(const WeightPlan& plan, Queue& queue) {
  if (input_) problem_.input.data = input_->launch(queue);
  if (gradient_) problem_.out.data = gradient_->launch(queue);
  GemmSetup whole = setup(plan, queue.gpu);
  const int64_t pitch = round_up(whole.problem.n, 8);
  const int64_t part = whole.problem.m * pitch;
  const int64_t matrices = whole.problem.batch_count();
  if (plan.splits == 1 && !writes_weight(plan))
    whole.out.array.data = queue.scratch(4 * part * matrices);

  GemmCall call(whole, queue);
  call.repack_operands();
  plan.unfolds ? launch_unfolded(plan, whole, call) : launch_plain(whole, call);
  if (writes_weight(plan)) return;

  PlacedSums sums = weight_sums(given_, {.joined = plan.joined,
                                         .matrix = plan.splits * part,
                                         .member = given_.filters * pitch + given_.channels,
                                         .filter = pitch,
                                         .tap = tap_depth_});
  sums.parts = plan.splits > 1 ? call.output.parts.data : whole.out.array.data;
  sums.part_stride = part;
  sums.part_count = plan.splits;
  sums.launch(given_.weight, {}, Activation::none, queue);
}

}  // namespace wootz::detail::cuda
