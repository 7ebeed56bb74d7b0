// quant_method "gptq", as AutoGPTQ and GPTQModel write it. A word holds n codes, the lowest bits first:
//   qweight  I32 [inputs / n, outputs]     qzeros  I32 [groups, outputs / n]
//   scales   [groups, outputs]             g_idx   I32 [inputs]
#include "common/errors.h"
#include "worker/loader/quantized/method.h"

namespace baton {
namespace {

void read_codes(const StoredTensors& stored, const StoredTensor& matrix, const RowCoding& coding, Range rows,
                std::byte* out) {
  const int64_t height = matrix.shape[0];
  std::vector<uint32_t> words(rows.size() * height);
  stored.codes.read(matrix, rows, reinterpret_cast<std::byte*>(words.data()));
  for (int64_t i = 0; i < rows.size(); ++i)
    unpack_codes(&words[i * height], coding.format, coding.inputs, coding.row(out, i).codes);
}

// The first format stores each zero less one. GPTQModel subtracts those ones from whole words, so that a zero
// of 0 borrows from its neighbour; adding them to whole words undoes that too.
void read_zeros(const StoredTensors& stored, const StoredTensor& matrix, bool less_one,
                const RowCoding& coding, Range rows, std::byte* out) {
  const int count = codes_in_word(coding.format);
  const uint32_t ones = !less_one ? 0 : count == 8 ? 0x11111111 : 0x01010101;
  const Range columns{rows.begin / count, ceil_div(rows.end, count)};
  std::vector<uint32_t> words(int64_t{columns.size()} * coding.groups);
  stored.zeros.read(matrix, columns, reinterpret_cast<std::byte*>(words.data()));
  for (int row = rows.begin; row < rows.end; ++row) {
    const uint32_t* column = &words[int64_t{row / count - columns.begin} * coding.groups];
    uint8_t* zeros = coding.row(out, row - rows.begin).zeros;
    for (int group = 0; group < coding.groups; ++group)
      zeros[group] = code_in(column[group] + ones, coding.format, row % count);
  }
}

class Gptq final : public QuantizationMethod {
 public:
  explicit Gptq(const Json& config)
      : format_(read_integer_format(config["bits"], "bits")),
        group_size_(read_group_size(config["group_size"], "group_size", true)),
        by_activation_(config["desc_act"] == Json(true)),
        varies_(config["dynamic"].is_object() && !config["dynamic"].as_object().empty()) {
    const char* key = config["checkpoint_format"].is_null() ? "format" : "checkpoint_format";
    less_one_ = read_choice(config[key], key, {"gptq", "gptq_v2"}, "gptq") == "gptq";
    if (config["is_marlin_format"] == Json(true))
      reject("is_marlin_format is true; baton supports gptq, gptq_v2");
    read_choice(config["pack_dtype"], "pack_dtype", {"int32"}, "int32");
    if (!config["rotation"].is_null()) reject("rotation is set; baton supports no rotated inputs");
  }

  bool holds_codes(const StoredTensor& /*tensor*/, std::string_view suffix) const override {
    return suffix == "qweight";
  }

  RowCoding typical(int inputs) const override {
    const RowCoding coding = RowCoding::even(format_, inputs, group_size_);
    return by_activation_ ? scattered(coding) : coding;
  }

  QuantizedLayer decode(LayerTensors& layer) const override {
    const StoredTensor& codes = layer.take_matrix("qweight", {"I32"});
    const StoredTensor& zeros = layer.take_matrix("qzeros", {"I32"});
    const int outputs = codes.shape[1];
    RowCoding coding = RowCoding::even(format_, codes.shape[0] * codes_in_word(format_), group_size_);
    if (varies_) coding = own_coding(codes, zeros);
    layer.take_matrix("scales", {"F16", "BF16", "F32"});
    const StoredTensor& scales = layer.take("scales", kScaleTypes, {coding.groups, outputs});
    layer.take("qzeros", {"I32"}, {coding.groups, ceil_div(outputs, codes_in_word(coding.format))});
    if (by_activation_ || varies_ || layer.find("g_idx") != nullptr) layer.take_scatter("g_idx", coding);
    return {std::move(coding), outputs,
            [&, &stored = layer.stored(), less_one = less_one_](const RowCoding& coding, Range rows,
                                                                std::byte* out) {
              stored.transpose_scales(scales, coding, rows, out);
              read_zeros(stored, zeros, less_one, coding, rows, out);
              read_codes(stored, codes, coding, rows, out);
            }};
  }

 private:
  // `dynamic` gives layers bits and groups of their own, by patterns. The tensors show them too.
  static RowCoding own_coding(const StoredTensor& codes, const StoredTensor& zeros) {
    const WeightFormat format = zeros.shape[1] == ceil_div<int64_t>(codes.shape[1], 8)
                                    ? WeightFormat::kGroupInt4
                                    : WeightFormat::kGroupInt8;
    if (zeros.shape[1] != ceil_div<int64_t>(codes.shape[1], codes_in_word(format)))
      reject("{}: {} has neither 4 nor 8 bits a zero; baton supports those", zeros.origin, zeros.name);
    const int inputs = codes.shape[0] * codes_in_word(format), groups = zeros.shape[0];
    return {.format = format, .inputs = inputs, .groups = groups, .group_size = ceil_div(inputs, groups)};
  }

  WeightFormat format_;
  int group_size_;
  bool by_activation_, varies_, less_one_ = true;
};

}  // namespace

std::unique_ptr<QuantizationMethod> make_gptq(const Json& config) { return std::make_unique<Gptq>(config); }

}  // namespace baton
