#include "operators/training_case.h"

#include <algorithm>
#include <cmath>

#include "check.h"
#include "operators/training_reference.h"

namespace wootz::test {
namespace {

Layout guarded(const Layout& like) { return {like.dtype, like.shape, {}, 64}; }

Layout lse_layout(const AttentionSize& size) {
  return guarded({DType::float32, {size.batch, size.query_heads, size.queries}});
}

/// Random values in the rows of the sound sequences, and NaN elsewhere.
void fill_sequences(Random& random, const TrainingCase& training, bool of_keys, double scale,
                    Array& array) {
  const Dims shape = static_cast<ConstView>(array).shape;
  const Index columns = shape.size() == 4 ? shape[3] : 1;
  std::vector<double> values(element_count(shape), NAN);
  const std::vector<SequenceRows> sequences = sequences_of(training);
  for (Index batch = 0; batch < std::ssize(sequences); ++batch) {
    const SequenceRows& rows = sequences[batch];
    for (Index head = 0; head < shape[1] && training.spoiled != batch; ++head) {
      const Index first =
          (rows.entry * shape[1] + head) * shape[2] + (of_keys ? rows.first_key : rows.first_query);
      std::generate_n(values.begin() + first * columns,
                      (of_keys ? rows.keys : rows.queries) * columns,
                      [&] { return scale * random.real(); });
    }
  }
  array.set(values);
}

std::string describe_training(const TrainingCase& training) {
  std::string text = describe(training.call) + describe("d_out", training.d_out) +
                     describe("d_q", training.d_q) + describe("d_k", training.d_k) +
                     "\n  dropout " + std::to_string(training.call.options.dropout) + " wanted " +
                     training.wanted + (training.deterministic ? " deterministic" : "");
  for (const SequenceRows& rows :
       training.q_offsets ? sequences_of(training) : std::vector<SequenceRows>{}) {
    text += " " + to_string(Dims{rows.first_query, rows.queries, rows.first_key, rows.keys});
  }
  return text;
}

std::vector<Index> random_offsets(Random& random, Index sequences, Index rows) {
  std::vector<Index> offsets(sequences + 1);
  for (Index& offset : offsets) offset = random.between(0, rows);
  std::ranges::sort(offsets);
  if (!random.one_in(4)) offsets.front() = 0;
  if (!random.one_in(4)) offsets.back() = rows;
  return offsets;
}

}  // namespace

TrainingCase::TrainingCase(const AttentionCase& call)
    : call(call),
      d_out(call.out),
      d_q(guarded(call.q)),
      d_k(guarded(call.k)),
      d_v(guarded(call.v)) {}

TrainingCase& TrainingCase::packed(const std::vector<Index>& queries,
                                   const std::vector<Index>& keys) {
  q_offsets = {{DType::int32, {std::ssize(queries)}}, queries};
  kv_offsets = {{DType::int64, {std::ssize(keys)}}, keys};
  return *this;
}

TrainingCase& TrainingCase::dropout(double chance) {
  call.options.dropout = chance;
  call.options.seed = -12345678901;
  return *this;
}

TrainingCase& TrainingCase::through_lse() {
  has_d_lse = true;
  return *this;
}

TrainingCase& TrainingCase::wanting(const std::string& letters) {
  wanted = letters;
  return *this;
}

TrainingCase random_training_case(Random& random, Index work, bool is_regular) {
  AttentionCase call = random_attention_case(random, work, false);
  const bool is_packed = random.one_in(3);
  const auto is_unfit = [&] {
    return call.page_table || (is_packed && (call.size.batch > 1 || call.mask || call.kv_lengths));
  };
  while (is_unfit()) call = random_attention_case(random, work, false);
  if (is_regular) {
    AttentionSize size = call.size;
    size.depth = (size.depth + 7) / 8 * 8;
    size.value_depth = (size.value_depth + 7) / 8 * 8;
    AttentionCase plain(size, random.pick({DType::bfloat16, DType::float16}));
    if (is_packed || random.one_in(2)) plain.heads_inside();
    std::tie(call.size, call.q, call.k, call.v, call.out) =
        std::tie(plain.size, plain.q, plain.k, plain.v, plain.out);
  }
  TrainingCase training(call);
  if (is_packed) {
    // Zero strides would carry the NaN outside the sequences into them.
    for (Layout* array : {&training.call.q, &training.call.k, &training.call.v}) {
      if (!is_regular) *array = random_layout(random, array->dtype, array->shape, false);
    }
    const Index sequences = random.pick({0, 1, 2, 3, 5, 40});
    const std::vector<Index> queries = random_offsets(random, sequences, call.size.queries);
    training.packed(queries, random_offsets(random, sequences, call.size.keys));
  }
  for (Layout* array : {&training.d_out, &training.d_q, &training.d_k, &training.d_v}) {
    if (is_regular || !random.one_in(4)) continue;
    *array =
        random_layout(random, array->dtype, array->shape, array == &training.d_out && !is_packed);
  }
  if (random.one_in(4)) training.dropout(random.pick({0.1, 0.5}));
  if (random.one_in(3)) training.wanting(random.pick({"q", "k", "v", "kv", "qk", "qv", "ms"}));
  training.has_d_lse = random.one_in(3);
  training.deterministic = random.one_in(3);
  return training;
}

void run_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                  const AttentionOffsets* offsets, const AttentionResults& results,
                  const AttentionGradients& gradients, const AttentionOptions& options) {
  if (offsets != nullptr)
    return varlen_attention_backward(q, k, v, *offsets, results, gradients, options);
  scaled_dot_product_attention_backward(q, k, v, results, gradients, options);
}

PreparedTraining::PreparedTraining(Random& random, const TrainingCase& training)
    : training_(training),
      q_(training.call.q),
      k_(training.call.k),
      v_(training.call.v),
      out_(training.call.out),
      lse_(training.call.lse.value_or(lse_layout(training.call.size))),
      d_out_(training.d_out),
      d_lse_(lse_layout(training.call.size)) {
  const AttentionCase& call = training.call;
  fill_sequences(random, training, false, 6, q_);
  for (Array* array : {&k_, &v_}) fill_sequences(random, training, true, 1, *array);
  for (Array* array : {&d_out_, &d_lse_}) fill_sequences(random, training, false, 1, *array);
  const auto upload_integers = [](std::optional<Array>& array, const auto& input) {
    if (input) array.emplace(input->layout).set_integers(input->values);
  };
  upload_integers(kv_lengths_, call.kv_lengths);
  upload_integers(q_offsets_, training.q_offsets);
  upload_integers(kv_offsets_, training.kv_offsets);
  const auto want = [&](char letter, std::optional<Array>& array, const Layout& layout) {
    if (training.wanted.find(letter) != std::string::npos) array.emplace(layout);
  };
  want('q', d_q_, training.d_q);
  want('k', d_k_, training.d_k);
  want('v', d_v_, training.d_v);
  if (call.mask && call.mask->layout.dtype != DType::boolean) {
    want('m', d_mask_, guarded(call.mask->layout));
  }
  if (call.sinks) want('s', d_sinks_, guarded(call.sinks->layout));
  expected_ = training_reference(
      training, {q_.values(), k_.values(), v_.values(), upload_factors(mask_, call.mask),
                 upload_factors(sinks_, call.sinks), d_out_.values(), d_lse_.values()});
  check_forward([&](const ConstView& q, const ConstView& k, const ConstView& v,
                    const AttentionOffsets& offsets, const View& out,
                    const AttentionOptions& options) {
    if (q_offsets_) return varlen_attention(q, k, v, offsets, out, options);
    scaled_dot_product_attention(q, k, v, out, options);
  });
}

View PreparedTraining::arranged(const Array& array) const {
  View view = array;
  if (!q_offsets_) return view;
  for (Dims* dims : {&view.shape, &view.strides}) {
    const Dims& all = *dims;
    *dims = all.size() == 4 ? Dims{all[2], all[1], all[3]} : Dims{all[1], all[2]};
  }
  return view;
}

AttentionOptions PreparedTraining::options() const {
  AttentionOptions options = training_.call.options;
  options.mask = view_of(mask_);
  options.sinks = view_of(sinks_);
  options.kv_lengths = view_of(kv_lengths_);
  options.lse = arranged(lse_);
  return options;
}

AttentionOffsets PreparedTraining::offsets() const {
  return {view_of(q_offsets_).value_or(ConstView{}), view_of(kv_offsets_)};
}

void PreparedTraining::visit_forward(const VarlenRunner& run) const {
  run(arranged(q_), arranged(k_), arranged(v_), offsets(), arranged(out_), options());
}

void PreparedTraining::visit(const BackwardRunner& run) const {
  AttentionResults results{arranged(out_), arranged(lse_), arranged(d_out_)};
  if (training_.has_d_lse) results.d_lse = arranged(d_lse_);
  AttentionGradients gradients{.deterministic = training_.deterministic};
  if (d_q_) gradients.q = arranged(*d_q_);
  if (d_k_) gradients.k = arranged(*d_k_);
  if (d_v_) gradients.v = arranged(*d_v_);
  if (d_mask_) gradients.mask = static_cast<View>(*d_mask_);
  if (d_sinks_) gradients.sinks = static_cast<View>(*d_sinks_);
  const AttentionOffsets given = offsets();
  run(arranged(q_), arranged(k_), arranged(v_), q_offsets_ ? &given : nullptr, results, gradients,
      options());
}

void PreparedTraining::check_forward(const VarlenRunner& run, const std::string& label) {
  expected_.out.poison(out_);
  expected_.lse.poison(lse_);
  visit_forward(run);
  const std::string description = "\n  " + label + describe_training(training_);
  expected_.out.compare(out_, " in out" + description);
  expected_.lse.compare(lse_, " in lse" + description);
}

void PreparedTraining::check(const BackwardRunner& run, const std::string& label) {
  const auto each_gradient = [&](const auto& use) {
    if (d_q_) use(expected_.d_q, *d_q_, " in d_q");
    if (d_k_) use(expected_.d_k, *d_k_, " in d_k");
    if (d_v_) use(expected_.d_v, *d_v_, " in d_v");
    if (d_mask_) use(expected_.d_mask, *d_mask_, " in d_mask");
    if (d_sinks_) use(expected_.d_sinks, *d_sinks_, " in d_sinks");
  };
  each_gradient([](const Bounded& expected, Array& array, const char*) { expected.poison(array); });
  visit(run);
  const std::string description = "\n  " + label + describe_training(training_);
  each_gradient([&](const Bounded& expected, const Array& array, const char* name) {
    expected.compare(array, name + description);
  });
}

std::vector<double> PreparedTraining::gradients() const {
  std::vector<double> all;
  for (const auto* array : {&d_q_, &d_k_, &d_v_}) {
    if (*array) std::ranges::copy((*array)->values(), std::back_inserter(all));
  }
  return all;
}

}  // namespace wootz::test
