// Lets code that waits for seconds tell the pool whose thread it occupies, without knowing of that pool.
#pragma once

#include <stdexcept>

namespace baton {

/// Too many callers are waiting for something. The same call may succeed later.
struct Overloaded : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Lives on the stack for as long as its thread waits. Outside a pool it does nothing.
class LongWait {
 public:
  class Pool {
   public:
    virtual void on_wait_begun() = 0;
    virtual void on_wait_ended() = 0;
    virtual bool stopping() = 0;

   protected:
    ~Pool() = default;
  };

  /// The calling thread belongs to `pool` for the rest of its life.
  static void join(Pool& pool) { pool_ = &pool; }

  LongWait() {
    if (pool_ != nullptr) pool_->on_wait_begun();
  }
  LongWait(const LongWait&) = delete;
  LongWait& operator=(const LongWait&) = delete;
  ~LongWait() {
    if (pool_ != nullptr) pool_->on_wait_ended();
  }

  /// Whether the pool wants its thread back. Ask a few times a second.
  bool cancelled() const { return pool_ != nullptr && pool_->stopping(); }

 private:
  static inline thread_local Pool* pool_ = nullptr;
};

}  // namespace baton
