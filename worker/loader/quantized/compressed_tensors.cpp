// quant_method "compressed-tensors". A layer has its codes in one of
//   weight         I8 or F8_E4M3 [outputs, inputs]
//   weight_packed  I32 [outputs, words], signed codes plus half their range; weight_shape has the true size
// and weight_scale [blocks of outputs, groups]. It may have weight_zero_point, in bytes of that shape or
// packed along the outputs, and weight_g_idx [inputs].
#include <algorithm>

#include "common/errors.h"
#include "worker/loader/quantized/method.h"

namespace baton {
namespace {

/// One of config_groups.
struct Scheme {
  WeightFormat format;
  Block block;
  bool symmetric, by_activation, byte_inputs;
};

void check_format(const Json& format) {
  read_choice(format, "format",
              {"int-quantized", "float-quantized", "naive-quantized", "pack-quantized", "mixed-precision"},
              "mixed-precision");
}

bool is_symmetric(const Json& arguments) { return arguments["symmetric"] != Json(false); }

// Whether inputs are rounded to symmetric bytes, by a scale that is no finer than a token's.
bool has_byte_inputs(const Json& inputs) {
  return inputs["num_bits"] == Json(8) && inputs["type"] == Json("int") && is_symmetric(inputs) &&
         (inputs["strategy"] == Json("token") || inputs["strategy"] == Json("tensor"));
}

Scheme read_scheme(const Json& group) {
  const Json& weights = group["weights"];
  check_format(group["format"]);
  Scheme scheme{.symmetric = is_symmetric(weights),
                .by_activation = weights["actorder"] == Json(true) || weights["actorder"] == Json("group") ||
                                 weights["actorder"] == Json("dynamic"),
                .byte_inputs = has_byte_inputs(group["input_activations"])};
  if (read_choice(weights["type"], "weights.type", {"int", "float"}, "int") == "int") {
    scheme.format = read_integer_format(weights["num_bits"], "weights.num_bits");
  } else if (weights["num_bits"] == Json(8) && scheme.symmetric) {
    scheme.format = WeightFormat::kGroupFp8;
  } else {
    reject("it has float weights of {} bits, or with zeros; baton supports symmetric ones of 8",
           weights["num_bits"].dump());
  }
  const std::string strategy =
      read_choice(weights["strategy"], "weights.strategy", {"tensor", "channel", "group", "block"});
  if (strategy == "channel") scheme.block = {1, 0};
  if (strategy == "group")
    scheme.block = {1, read_group_size(weights["group_size"], "weights.group_size", true)};
  if (strategy == "block") scheme.block = read_block(weights["block_structure"], "weights.block_structure");
  return scheme;
}

void read_zeros(const StoredTensors& stored, const StoredTensor& zeros, int block_outputs,
                const RowCoding& coding, Range rows, std::byte* out) {
  const bool packed = zeros.type_name == "I32";
  const int share = packed ? codes_in_word(coding.format) : block_outputs == 0 ? kMostExtent : block_outputs;
  const int64_t first = rows.begin / share, count = ((rows.end - 1) / share + 1 - first) * coding.groups;
  const auto words = stored.read<uint32_t>(zeros, packed ? first * coding.groups : 0, packed ? count : 0);
  const auto bytes = stored.read<int8_t>(zeros, packed ? 0 : first * coding.groups, packed ? 0 : count);
  for (int row = rows.begin; row < rows.end; ++row) {
    uint8_t* to = coding.row(out, row - rows.begin).zeros;
    for (int64_t group = 0, at = (row / share - first) * coding.groups; group < coding.groups;
         ++group, ++at) {
      to[group] = packed ? code_in(words[at], coding.format, row % share) : bytes[at] + coding.middle();
      if (coding.format == WeightFormat::kGroupInt4 && to[group] > 15)
        reject("{}: {} holds {}; expected -8 to 7", zeros.origin, zeros.name, bytes[at]);
    }
  }
}

int read_inputs(LayerTensors& layer, const StoredTensor& packed) {
  const StoredTensor& shape = layer.take("weight_shape", {"I64", "I32"}, {2});
  const int64_t inputs = shape.type_name == "I64" ? layer.stored().read<int64_t>(shape, 1, 1)[0]
                                                  : layer.stored().read<int32_t>(shape, 1, 1)[0];
  const auto fits = [&](int64_t count) { return packed.shape[1] == ceil_div(inputs, count); };
  if (inputs < 1 || inputs > kMostExtent || !(fits(8) || fits(4))) {
    reject("{}: {} gives {} inputs, which {} words of 4 or 8 bits a weight do not hold", shape.origin,
           shape.name, inputs, packed.shape[1]);
  }
  return static_cast<int>(inputs);
}

class CompressedTensors final : public QuantizationMethod {
 public:
  explicit CompressedTensors(const Json& config) {
    read_choice(config["sparsity_config"]["format"], "sparsity_config.format", {"dense"}, "dense");
    if (const Json& transforms = config["transform_config"];
        transforms.is_object() && !transforms.as_object().empty())
      reject("it has a transform_config; baton supports no rotated inputs");
    if (config["config_groups"].is_null())
      return;  // only the KV cache is quantised, or the weights are sparse
    for (const auto& [name, group] : config["config_groups"].as_object("config_groups")) {
      if (!group.is_object()) reject("config_groups.{} is {}; expected an object", name, group.kind());
      if (group["weights"].is_null()) continue;
      check_format(config["format"]);
      schemes_.push_back(read_scheme(group));
    }
  }

  bool holds_codes(const StoredTensor& tensor, std::string_view suffix) const override {
    return !schemes_.empty() &&
           (suffix == "weight_packed" ||
            (suffix == "weight" && (tensor.type_name == "I8" || tensor.type_name.starts_with("F8_"))));
  }

  RowCoding typical(int inputs) const override {
    if (schemes_.empty()) return {.format = WeightFormat::kExact};
    const RowCoding coding = coding_of(schemes_[0], inputs);
    return schemes_[0].by_activation ? scattered(coding) : coding;
  }

  QuantizedLayer decode(LayerTensors& layer) const override {
    const bool packed = layer.find("weight_packed") != nullptr;
    const StoredTensor& codes =
        packed ? layer.take_matrix("weight_packed", {"I32"}) : layer.take_matrix("weight", {"I8", "F8_E4M3"});
    const int outputs = codes.shape[0], inputs = packed ? read_inputs(layer, codes) : codes.shape[1];
    const Scheme scheme = scheme_of(layer, codes, inputs);
    RowCoding coding = coding_of(scheme, inputs);
    if (codes.type_name == "I8")
      coding.format = WeightFormat::kGroupInt8;  // a byte a code, whatever its bits
    Shape grid = grid_shape(scheme.block, outputs, inputs);
    const StoredTensor& scales = layer.take("weight_scale", kScaleTypes, grid);
    if (scheme.by_activation || layer.find("weight_g_idx") != nullptr)
      layer.take_scatter("weight_g_idx", coding);

    const StoredTensor* zeros = nullptr;
    layer.drop("weight_zero_point");
    if (!scheme.symmetric) {
      const bool may_be_packed = packed && scheme.block.outputs == 1;
      if (may_be_packed && layer.take("weight_zero_point", {"I32", "I8"}).type_name == "I32") {
        grid[0] = ceil_div(outputs, codes_in_word(coding.format));
        zeros = &layer.take("weight_zero_point", {"I32"}, grid);
      } else {
        zeros = &layer.take("weight_zero_point", {"I8"}, grid);
      }
    }
    return {std::move(coding), outputs,
            [&, &stored = layer.stored(), zeros, block = scheme.block](const RowCoding& coding, Range rows,
                                                                       std::byte* out) {
              stored.spread_scales(scales, block.outputs, coding, rows, out);
              if (zeros != nullptr) read_zeros(stored, *zeros, block.outputs, coding, rows, out);
              stored.copy_codes(codes, coding, rows, out);
            }};
  }

 private:
  static RowCoding coding_of(const Scheme& scheme, int inputs) {
    RowCoding coding = RowCoding::even(scheme.format, inputs, scheme.block.inputs);
    coding.coarse_inputs = scheme.byte_inputs && scheme.symmetric &&
                           scheme.format == WeightFormat::kGroupInt8 && coding.groups == 1;
    return coding;
  }

  // A group names its layers by class or by pattern. Their tensors tell the groups apart too.
  Scheme scheme_of(const LayerTensors& layer, const StoredTensor& codes, int inputs) const {
    const StoredTensor *scales = layer.find("weight_scale"), *zeros = layer.find("weight_zero_point");
    const bool scattered = layer.find("weight_g_idx") != nullptr;
    const auto fit = [&](const Scheme& scheme) {
      const bool typed = codes.type_name == "I32"
                             ? scheme.format != WeightFormat::kGroupFp8 &&
                                   codes.shape[1] == ceil_div(inputs, codes_in_word(scheme.format))
                             : (codes.type_name == "I8") == (scheme.format != WeightFormat::kGroupFp8);
      const bool shaped =
          scales != nullptr && fits_grid(*scales, grid_shape(scheme.block, codes.shape[0], inputs));
      return std::tuple(typed, shaped, scheme.symmetric == (zeros == nullptr),
                        scheme.by_activation == scattered, !scheme.byte_inputs);
    };
    const Scheme& best = *std::ranges::max_element(schemes_, {}, fit);
    if (!std::get<0>(fit(best)))
      reject("{}: {} has a type or a number of bits that none of config_groups has", codes.origin,
             codes.name);
    return best;
  }

  std::vector<Scheme> schemes_;
};

}  // namespace

std::unique_ptr<QuantizationMethod> make_compressed_tensors(const Json& config) {
  return std::make_unique<CompressedTensors>(config);
}

}  // namespace baton
