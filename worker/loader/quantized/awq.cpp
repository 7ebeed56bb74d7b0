// quant_method "awq", in AutoAWQ's GEMM layout:
//   qweight  I32 [inputs, outputs / 8]     qzeros  I32 [groups, outputs / 8]     scales  [groups, outputs]
#include <array>

#include "common/errors.h"
#include "worker/loader/quantized/method.h"

namespace baton {
namespace {

constexpr WeightFormat kFormat = WeightFormat::kGroupInt4;
constexpr std::array kNibbleOfOutput{0, 4, 1, 5, 2, 6, 3, 7};

// Each of `rows` gets its nibble of every word in one column of `matrix`.
void read_nibbles(const TransposedReader& reader, const StoredTensor& matrix, const RowCoding& coding,
                  Range rows, std::byte* out, uint8_t* CodedRow::* field) {
  const int64_t height = matrix.shape[0];
  const Range columns{rows.begin / 8, ceil_div(rows.end, 8)};
  std::vector<uint32_t> words(columns.size() * height);
  reader.read(matrix, columns, reinterpret_cast<std::byte*>(words.data()));
  for (int row = rows.begin; row < rows.end; ++row) {
    const uint32_t* column = &words[(row / 8 - columns.begin) * height];
    uint8_t* __restrict to = coding.row(out, row - rows.begin).*field;
    const int place = kNibbleOfOutput[row % 8];
    for (int64_t i = 0; i < height; ++i) to[i] = code_in(column[i], kFormat, place);
  }
}

class Awq final : public QuantizationMethod {
 public:
  explicit Awq(const Json& config) : group_size_(read_group_size(config["group_size"], "group_size", true)) {
    if (const int64_t bits = config["bits"].as_int("bits"); bits != 4)
      reject("bits is {}; baton supports 4 for awq", bits);
    for (const char* key : {"version", "format", "checkpoint_format"})
      read_choice(config[key], key, {"gemm"}, "gemm");
    if (config["backend"] == Json("llm-awq"))
      reject("backend is \"llm-awq\"; baton supports the gemm layout");
  }

  bool holds_codes(const StoredTensor& /*tensor*/, std::string_view suffix) const override {
    return suffix == "qweight";
  }

  RowCoding typical(int inputs) const override { return RowCoding::even(kFormat, inputs, group_size_); }

  QuantizedLayer decode(LayerTensors& layer) const override {
    const StoredTensor& codes = layer.take_matrix("qweight", {"I32"});
    const RowCoding coding = typical(codes.shape[0]);
    const int outputs = 8 * codes.shape[1];
    layer.take_matrix("scales", {"F16", "BF16", "F32"});
    const StoredTensor& scales = layer.take("scales", kScaleTypes, {coding.groups, outputs});
    layer.take_matrix("qzeros", {"I32"});
    const StoredTensor& zeros = layer.take("qzeros", {"I32"}, {coding.groups, codes.shape[1]});
    return {coding, outputs,
            [&, &stored = layer.stored()](const RowCoding& coding, Range rows, std::byte* out) {
              stored.transpose_scales(scales, coding, rows, out);
              read_nibbles(stored.zeros, zeros, coding, rows, out, &CodedRow::zeros);
              read_nibbles(stored.codes, codes, coding, rows, out, &CodedRow::codes);
            }};
  }

 private:
  int group_size_;
};

}  // namespace

std::unique_ptr<QuantizationMethod> make_awq(const Json& config) { return std::make_unique<Awq>(config); }

}  // namespace baton
