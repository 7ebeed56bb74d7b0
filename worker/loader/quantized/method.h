// What one value of quantization_config.quant_method must supply.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "common/json.h"
#include "worker/loader/quantized/layer_tensors.h"
#include "worker/loader/quantized/row_coding.h"

namespace baton {

/// A linear layer whose tensors have been checked.
struct QuantizedLayer {
  RowCoding coding;
  int outputs = 0;
  /// Writes some rows into zeroed memory. Any number of threads may call it at once.
  std::function<void(const RowCoding& coding, Range rows, std::byte* out)> read;
};

class QuantizationMethod {
 public:
  virtual ~QuantizationMethod() = default;

  /// Whether a tensor holds a layer's codes. `suffix` follows the last dot of its name.
  virtual bool holds_codes(const StoredTensor& tensor, std::string_view suffix) const = 0;
  /// Throws InputError naming a tensor that is missing or misshapen.
  virtual QuantizedLayer decode(LayerTensors& layer) const = 0;
  /// How the config says that a layer is coded, where there are no tensors to go by.
  virtual RowCoding typical(int inputs) const = 0;
};

/// Each takes a quantization_config, and throws InputError naming a key and the values that are supported.
std::unique_ptr<QuantizationMethod> make_awq(const Json& config);
std::unique_ptr<QuantizationMethod> make_compressed_tensors(const Json& config);
std::unique_ptr<QuantizationMethod> make_fp8(const Json& config);
std::unique_ptr<QuantizationMethod> make_gptq(const Json& config);

/// A size of groups or blocks in a config. With `may_be_whole`, -1 and null give 0, for all inputs.
int read_group_size(const Json& value, std::string_view key, bool may_be_whole);
/// Two such sizes: outputs, then inputs.
Block read_block(const Json& value, std::string_view key);
/// In lower case. `otherwise` stands in for null. Throws InputError unless it is one of `choices`.
std::string read_choice(const Json& value, std::string_view key,
                        std::initializer_list<std::string_view> choices, std::string_view otherwise = {});
/// For `bits` of 4 or 8.
WeightFormat read_integer_format(const Json& bits, std::string_view key);
/// Gives each group inputs from two places, as a stand-in for an order by activation.
RowCoding scattered(RowCoding coding);

}  // namespace baton
