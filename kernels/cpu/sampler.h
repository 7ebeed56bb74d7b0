// Sampling on a CPU, without sorting the vocabulary.
#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/rows/kernels.h"
#include "kernels/sample.h"

namespace baton::cpu {

/// One thread's working memory for the rows of a Sample.
class Sampler {
 public:
  explicit Sampler(const RowKernels& kernels) : kernels_(kernels) {}

  void run(const Sample& op, const SampleRow& row);

 private:
  struct Candidate {
    Token token;
    float value;

    /// The likelier comes first.
    bool operator<(const Candidate& other) const {
      return value > other.value || (value == other.value && token < other.token);
    }
  };
  using Values = std::span<const float>;

  Values edit(Values logits, const SampleRow& row);
  Token draw(Values values, const SampleRow& row);
  Values only_candidates(Values values);
  void keep_best(Values values, size_t count);
  void keep_nucleus(double top_p);
  Token race(uint64_t key) const;
  float exponentials(Values values, float most, float scale);
  void score(Values values, int vocabulary, float scale, const SampleRow& row, SampleResult& result,
             int32_t* listed);

  const RowKernels& kernels_;
  std::vector<float> edited_;
  std::vector<float> weights_;  // by token
  std::vector<Candidate> candidates_;
};

}  // namespace baton::cpu
