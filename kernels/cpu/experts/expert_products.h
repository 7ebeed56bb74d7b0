// A mixture of experts on the CPU. The products are those of any other matrix, so they have its formats and
// its bits. But the threads meet only once for all the experts: each works through its own run of them alone.
#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/path.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/experts.h"

namespace baton::cpu {

class DenseProducts;

/// Each function does what Device's of the same name says.
class ExpertProducts {
 public:
  ExpertProducts(const Path& path, ThreadPool& pool, DenseProducts& dense);
  ~ExpertProducts();

  void run(const RouteTokens& op);
  void run(const ExpertMatmul& op);
  void run(const CombineExperts& op);

 private:
  class Worker;

  /// The work of all the visited experts is laid end to end. This is one's part, unit after unit of outputs.
  struct Stretch {
    int expert;
    int unit_cost;
    int64_t begin, end;
  };

  void lay_out(const ExpertMatmul& op, int units);

  const Path& path_;
  ThreadPool& pool_;
  DenseProducts& dense_;
  std::vector<std::unique_ptr<Worker>> workers_;  // by thread; a dense model never makes them
  std::vector<Stretch> stretches_;
};

}  // namespace baton::cpu
