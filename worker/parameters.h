// One rank's parameters: declared by the layers as they are built, placed in one buffer, and filled later.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "kernels/device.h"
#include "kernels/matmul.h"

namespace baton {

/// Rows of a checkpoint's tensor. Each element of a vector counts as a row.
struct Slice {
  std::string name;
  int total_rows = 0;  // in the checkpoint
  Range rows;
  /// The first rows may also be a lower rank's. From this one on they count towards this rank's digest.
  int first_own_row = 0;
  std::string other_name;  // stands in where `name` is absent; where both are present they must be equal
  /// Set where a matrix holds only some columns, as many as it has inputs.
  int first_column = 0;
  std::optional<int> total_columns;
};

/// What may be done to a matrix to save memory.
enum class MatrixUse : uint8_t {
  kProduct,   // anything
  kTolerant,  // and its errors cost little, as a gated matrix's do, so wint4 gives it only 4 bits
  kTable,     // Embed reads it, so it takes no grouped format
  kExact,     // nothing: it is held in the model's type
  kFloat32,   // nothing: it is held in float32, whatever the model's type
};

/// A slice and the place that it fills: rows of a matrix, or else elements of a vector.
struct Parameter {
  Slice source;
  const PackedMatrix* matrix = nullptr;
  bool gate = false;
  const Tensor* vector = nullptr;
  int offset = 0;
  MatrixUse use = MatrixUse::kProduct;
  /// Set for matrices that must share one format, as a layer's experts do: the first of them.
  const PackedMatrix* first_alike = nullptr;

  /// Of the whole tensor in the checkpoint.
  int stored_width() const { return matrix != nullptr ? source.total_columns.value_or(matrix->inputs) : 1; }
  std::vector<int64_t> stored_shape() const {
    if (matrix == nullptr) return {source.total_rows};
    return {source.total_rows, stored_width()};
  }
};

enum class Quantization : uint8_t { kNone, kWint8, kWint4 };

/// What is returned stays where it is, and gets its memory from allocate.
class Parameters {
 public:
  Parameters(Device& device, DType dtype, Quantization quantization = Quantization::kNone)
      : device_(device), dtype_(dtype), quantization_(quantization) {}

  /// The rows of `parts`, one after another. With a `gate` it is a gated matrix.
  const PackedMatrix& matrix(int inputs, const std::vector<Slice>& parts, const std::vector<Slice>& gate = {},
                             MatrixUse use = MatrixUse::kProduct);
  /// The same, as a float32 [1, n] tensor. With no parts it is absent.
  const Tensor& vector(const std::vector<Slice>& parts);

  /// The matrices from this one on, which are the last things declared, must share one format.
  void make_alike(const PackedMatrix& first);

  Device& device() const { return device_; }
  DType dtype() const { return dtype_; }
  Quantization quantization() const { return quantization_; }
  const std::vector<Parameter>& all() const { return all_; }
  size_t bytes() const;

  /// Gives one of these matrices the format that a checkpoint holds it in. Only before allocate.
  void set_format(const PackedMatrix& matrix, WeightFormat format, const Grouping& grouping);

  /// Once all is declared. Later calls do nothing.
  void allocate();

 private:
  /// Returns the number of rows.
  int declare(const std::vector<Slice>& parts, Parameter place);

  Device& device_;
  DType dtype_;
  Quantization quantization_;
  std::deque<PackedMatrix> matrices_;
  std::deque<Tensor> vectors_;
  std::vector<Parameter> all_;
  Buffer buffer_;
};

}  // namespace baton
