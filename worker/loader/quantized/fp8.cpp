// quant_method "fp8": weight F8_E4M3 [outputs, inputs], and a scale for each block, for each output or for
// all. It is named weight_scale or weight_scale_inv, and multiplies under either name.
#include "worker/loader/quantized/method.h"

namespace baton {
namespace {

class Fp8 final : public QuantizationMethod {
 public:
  explicit Fp8(const Json& config) {
    read_choice(config["fmt"], "fmt", {"e4m3"}, "e4m3");
    if (const Json& sizes = config["weight_block_size"]; !sizes.is_null())
      block_ = read_block(sizes, "weight_block_size");
  }

  bool holds_codes(const StoredTensor& tensor, std::string_view suffix) const override {
    return suffix == "weight" && tensor.type_name.starts_with("F8_");
  }

  RowCoding typical(int inputs) const override {
    return RowCoding::even(WeightFormat::kGroupFp8, inputs, block_.inputs);
  }

  QuantizedLayer decode(LayerTensors& layer) const override {
    const StoredTensor& codes = layer.take_matrix("weight", {"F8_E4M3"});
    const int outputs = codes.shape[0], inputs = codes.shape[1];
    const char *name = "weight_scale", *other_name = "weight_scale_inv";
    if (block_.inputs != 0) std::swap(name, other_name);
    if (layer.find(name) == nullptr && layer.find(other_name) != nullptr) name = other_name;
    Block block = block_;
    if (block.inputs == 0 && !fits_grid(layer.take(name, kScaleTypes), {1, 1})) block.outputs = 1;
    const StoredTensor& scales = layer.take(name, kScaleTypes, grid_shape(block, outputs, inputs));
    return {typical(inputs), outputs,
            [&, &stored = layer.stored(), block](const RowCoding& coding, Range rows, std::byte* out) {
              stored.spread_scales(scales, block.outputs, coding, rows, out);
              stored.copy_codes(codes, coding, rows, out);
            }};
  }

 private:
  Block block_;
};

}  // namespace

std::unique_ptr<QuantizationMethod> make_fp8(const Json& config) { return std::make_unique<Fp8>(config); }

}  // namespace baton
