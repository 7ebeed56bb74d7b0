// Sampling on a CPU, without sorting the vocabulary.
#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/logit_row.h"
#include "kernels/sample.h"

namespace baton::cpu {

/// Working memory for one row at a time.
class Sampler {
 public:
  explicit Sampler(const RowKernels& kernels) : kernels_(kernels), logits_(kernels) {}

  /// Runs all rows: side by side, or, if they are too few to occupy the pool, each on all of its threads.
  /// There is a sampler for each thread.
  static void run(const Sample& op, std::span<Sampler> samplers, ThreadPool& pool);

 private:
  using Values = std::span<const float>;
  struct Weighted : Candidate {
    float weight;
  };

  void run(const Sample& op, const SampleRow& row, ThreadPool* pool);
  Values edit(Values logits, const SampleRow& row);
  Token draw(Values values, const SampleRow& row, bool list_kept);
  void weigh_candidates(float scale, float least);
  void keep_nucleus(double top_p);
  Values only_kept(Values values);
  void score(Values values, int vocabulary, float scale, const SampleRow& row, SampleResult& result,
             int32_t* listed);

  const RowKernels& kernels_;
  LogitRow logits_;
  std::vector<float> edited_;
  std::vector<Candidate> best_;
  std::vector<Weighted> kept_;
};

}  // namespace baton::cpu
