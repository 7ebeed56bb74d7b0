// Threads that make masks. A mask cannot be cancelled, so nothing ever waits for one of them without a limit.
#pragma once

#include <functional>
#include <memory>
#include <span>

namespace baton {

class MaskThreads {
 public:
  using Work = std::function<void()>;

  /// They start with the first work, which they run at the priority `nice`. Whenever the work of one post is
  /// all done, they call `ring`, which must not block.
  MaskThreads(int count, int nice, std::function<void()> ring);
  MaskThreads(const MaskThreads&) = delete;
  MaskThreads& operator=(const MaskThreads&) = delete;
  /// `ring` is not called after this. A thread that is still at work is left to finish it.
  ~MaskThreads();

  /// Work that its poster has let go of by its turn is passed over. It must not throw, and owns all that it
  /// uses.
  void post(std::span<const std::shared_ptr<Work>> batch);

 private:
  struct Shared;

  const int count_, nice_;
  const std::shared_ptr<Shared> shared_;
};

}  // namespace baton
