// How an architecture's files differ from the names and shapes that its layers declare.
#pragma once

#include <string>
#include <vector>

namespace baton {

/// Layers declare `lm_head`, and all else under `model.`. Their matrices are [outputs, inputs], each a tensor
/// of its own, and RoPE turns element i of a head with i + head_dim / 2. The default is a file that agrees.
struct CheckpointLayout {
  struct Rename {
    std::string stored, declared;  // any part of a name
  };
  struct Part {
    std::string layer;
    int share = 1;  // of the outputs, in proportion to the other parts'
  };
  /// One stored layer that holds the outputs of several, one after another.
  struct Fused {
    std::string layer;
    std::vector<Part> parts;
  };

  std::string prefix;                // may stand for "model.", as may no prefix at all
  std::vector<std::string> skipped;  // a tensor whose name holds one of these is no part of the model
  std::vector<Rename> renames;
  std::vector<Fused> fused;             // a file may also hold the parts
  std::vector<std::string> transposed;  // a `.weight` whose declared name starts so is [inputs, outputs]
  int paired_head_dim = 0;  // if set, RoPE turns outputs 2i and 2i + 1 of q_proj's and k_proj's heads
  bool u16_is_bfloat16 = false;
};

}  // namespace baton
