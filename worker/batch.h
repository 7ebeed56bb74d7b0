// Lays a step's runs out as the rows of one batch, and puts them on the device.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/config.h"
#include "worker/forward_pass.h"
#include "worker/model_spec.h"
#include "worker/sequences.h"

namespace baton {

/// A row whose logits are needed, and what for.
struct HeadRow {
  int run = 0;
  int position = 0;  // of the token that the row predicts
  bool scores_prompt = false, samples = false, returns_logits = false;
};

/// A row whose hidden state is returned.
struct HiddenRow {
  int run = 0;
  int wanted = 0;  // its place among the wanted rows
};

struct Batch {
  /// Its wanted rows are those of `head_rows`, followed by those that only return a hidden state.
  BatchInputs inputs;
  std::vector<HeadRow> head_rows;
  std::vector<HiddenRow> hidden_rows;
};

/// The device's copy of a batch stays at the same addresses from step to step.
class BatchBuilder {
 public:
  /// The row of position p reads the token at p + `shift`, and predicts the one after that.
  BatchBuilder(Device& device, const ModelSpec& spec, const Config& config, int shift = 0);

  /// The most that it can use of the device's memory.
  size_t peak_bytes() const { return bytes_; }

  /// Valid until the next call. `blocks` is the size of the pool. With `padded_rows`, each row is a span of
  /// its own, and the rows, the spans and the wanted rows are all padded to that many.
  Batch build(std::span<const Run> runs, std::span<WorkerSequence* const> sequences, int blocks,
              std::optional<int> padded_rows);

 private:
  /// A host vector and its place on the device.
  template <class T>
  struct Staged {
    std::vector<T> host;
    size_t capacity = 0;
    Buffer buffer;
  };

  template <class T>
  void reserve(Staged<T>& staged, size_t count);
  template <class T>
  Tensor upload(Staged<T>& staged, int rows);
  void add_rows(const Run& run, const WorkerSequence& sequence, int blocks, bool span_per_row);
  void pad(int rows);
  Tensor token_sources() const;
  Tensor upload_tokens();

  Device& device_;
  const ModelSpec& spec_;
  int block_size_, shift_;
  size_t bytes_ = 0;
  Staged<int32_t> tokens_, slots_, positions_, spans_, block_tables_, wanted_;
  Staged<float> rotations_;
  /// The tokens that the last step sampled, followed by room for a step's uploaded ones; and for each row,
  /// the index of its token among all those.
  Staged<int32_t> token_sources_, token_indices_;
};

}  // namespace baton
