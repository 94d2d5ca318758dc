#include "cuda/quantized/coded.h"

namespace wootz::detail::cuda {
namespace {

uint32 dense_row_bytes(const Stack& terms) {
  const bool is_dense = terms.array.data != nullptr && terms.contiguous_rows() &&
                        terms.array.row_stride == terms.columns && terms.columns < 1 << 16;
  return is_dense ? static_cast<uint32>(terms.columns * size_of(terms.dtype)) : 0;
}

}  // namespace

Stack bytes_of(const CodedMatrices& coded) {
  return {coded.words, coded.rows, coded.columns, coded.batch};
}

Stack words_of(const CodedMatrices& coded) {
  const std::int64_t row_words = coded.columns * coded.bits / 32;
  if (coded.words.dtype == DType::uint32) return {coded.words, coded.rows, row_words, coded.batch};
  Stack bytes = bytes_of(coded);
  if (!bytes.whole_words()) return bytes;
  bytes.array = {bytes.array.data, bytes.array.row_stride / 4, 1, bytes.array.batch_stride / 4};
  bytes.dtype = DType::uint32;
  bytes.columns = row_words;
  return bytes;
}

kernels::CodedArrays coded_arrays(const CodedMatrices& coded, const Stack& words) {
  const std::int64_t groups = ceil_div<std::int64_t>(coded.columns, coded.group);
  const Stack scales(coded.scales, coded.rows, groups, coded.batch);
  const Stack biases(coded.biases, coded.rows, groups, coded.batch);
  const Stack factors(coded.factors, 1, 1, coded.batch);
  return {words.array,
          scales.array,
          biases.array,
          factors.array,
          batch_axes(coded.batch, words, scales, biases, factors),
          coded.rows,
          groups,
          coded.factor,
          dense_row_bytes(scales),
          dense_row_bytes(biases)};
}

std::string spell(const CodedMatrices& coded) {
  constexpr std::array codes{"natural", "e2m1", "e4m3"};
  return join("Coding<Code::", codes.at(static_cast<int>(coded.code)), ", ", coded.bits, ", ",
              coded.group, ", ", spell(coded.scales.dtype), ", ",
              coded.code == Code::natural ? spell(coded.biases.dtype) : "bool", ", ",
              coded.group_rows, ">");
}

bool has_paired_terms(const CodedMatrices& coded) {
  const std::int64_t groups = ceil_div<std::int64_t>(coded.columns, coded.group);
  const auto is_paired = [&](const Matrices& terms) {
    return terms.data == nullptr ||
           Stack(terms, coded.rows, groups, coded.batch).aligned_rows(2 * size_of(terms.dtype));
  };
  return groups % 2 == 0 && is_paired(coded.scales) && is_paired(coded.biases);
}

void outline_coded(CodedMatrices& coded, Outline& outliner) {
  outliner.arrays(16, coded.words, coded.scales, coded.biases, coded.factors);
  outliner.sizes(coded.rows, coded.columns, coded.bits, coded.group);
  coded.factor = 1.0F;
}

}  // namespace wootz::detail::cuda
