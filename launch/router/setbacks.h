// When the router gives a request up, in case it is the request that ends its instances.
#pragma once

namespace baton::router {

/// How an attempt has ended, by its weight.
enum class Setback {
  kRefusal = 0,    // the instance has not run the request
  kDeparture = 1,  // it has left in good order
  kFailure = 3,
};

class Setbacks {
 public:
  /// The most failures before a new token, and in all. The last of them ends the request.
  static constexpr int kMaxInARow = 3, kMaxInAll = 10;

  /// Whether the request may go to another instance after this one.
  bool allow(Setback setback) const {
    constexpr int kFailure = static_cast<int>(Setback::kFailure);
    const int weight = static_cast<int>(setback);
    return in_a_row_ + weight < kMaxInARow * kFailure && in_all_ + weight < kMaxInAll * kFailure;
  }
  void add(Setback setback) {
    in_a_row_ += static_cast<int>(setback);
    in_all_ += static_cast<int>(setback);
  }
  void note_new_token() { in_a_row_ = 0; }

 private:
  int in_a_row_ = 0, in_all_ = 0;
};

}  // namespace baton::router
