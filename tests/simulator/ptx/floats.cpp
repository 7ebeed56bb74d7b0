// Arithmetic on float and double, and one form on halves. An approximate instruction gives the host's nearly
// exact result.
#include <cfenv>
#include <cmath>

#include "kernels/dtype.h"
#include "tests/simulator/ptx/comparison.h"

namespace baton::sim {
namespace {

template <int kMode>
void set_rounding(Warp&, const Instruction&, Lanes) {
  std::fesetround(kMode);
}

template <class T>
constexpr Bits<T> kSignBit = Bits<T>{1} << (8 * sizeof(T) - 1);

/// A NaN gives way to a number, and -0 is less than +0.
template <class T>
T least(T a, T b) {
  const T equal = std::bit_cast<T>(std::bit_cast<Bits<T>>(a) | std::bit_cast<Bits<T>>(b));
  const T ordered = a < b ? a : b, number = std::isnan(b) ? a : ordered;
  return a == b ? equal : number;
}

/// Takes the operands of a form, and the .ftz and .sat that it may have.
class Forms {
 public:
  Forms(Decoder& decoder, Type type)
      : decoder_(decoder), type_(type), flushes_(type == kF32 && decoder.take("ftz")) {}

  void input() const {
    decoder_.input(type_);
    if (flushes_) decoder_.convert_input(flush_subnormal(), kWords);
  }

  Run plain(int inputs, Run run) const {
    decoder_.output(type_);
    for (int i = 0; i < inputs; ++i) input();
    if (flushes_) decoder_.convert_output(flush_subnormal());
    return run;
  }

  Run rounded(int inputs, Run run) const {
    plain(inputs, run);
    if (type_ == kF32 && decoder_.take("sat")) decoder_.convert_output(saturate());
    take_rounding(decoder_);
    return run;
  }

 private:
  Decoder& decoder_;
  Type type_;
  bool flushes_;
};

Run decode_approximation(std::string_view opcode, const Forms& form) {
  if (opcode == "ex2") return form.plain(1, lanewise([](float a) { return std::exp2(a); }));
  if (opcode == "lg2") return form.plain(1, lanewise([](float a) { return std::log2(a); }));
  if (opcode == "sin") return form.plain(1, lanewise([](float a) { return std::sin(a); }));
  if (opcode == "cos") return form.plain(1, lanewise([](float a) { return std::cos(a); }));
  if (opcode == "tanh") return form.plain(1, lanewise([](float a) { return std::tanh(a); }));
  if (opcode == "rcp") return form.plain(1, lanewise([](float a) { return 1 / a; }));
  if (opcode == "sqrt") return form.plain(1, lanewise([](float a) { return std::sqrt(a); }));
  if (opcode == "rsqrt") return form.plain(1, lanewise([](float a) { return 1 / std::sqrt(a); }));
  if (opcode == "div") {
    // It multiplies by a reciprocal, which is zero where it would be subnormal.
    return form.plain(2, lanewise([](float a, float b) {
                        return std::abs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b;
                      }));
  }
  return nullptr;
}

template <class T>
Run decode_arithmetic(Decoder& decoder, Type type) {
  using U = Bits<T>;
  const std::string_view opcode = decoder.opcode();
  const Forms form(decoder, type);
  if (type == kF32 && decoder.take("approx")) return decode_approximation(opcode, form);
  if (opcode == "setp") return decode_comparison<T>(decoder, type, [&] { form.input(); });
  if (opcode == "add") return form.rounded(2, lanewise([](T a, T b) { return a + b; }));
  if (opcode == "sub") return form.rounded(2, lanewise([](T a, T b) { return a - b; }));
  if (opcode == "mul") return form.rounded(2, lanewise([](T a, T b) { return a * b; }));
  if (opcode == "fma") return form.rounded(3, lanewise([](T a, T b, T c) { return std::fma(a, b, c); }));
  if (opcode == "rcp") return form.rounded(1, lanewise([](T a) { return 1 / a; }));
  if (opcode == "sqrt") return form.rounded(1, lanewise([](T a) { return std::sqrt(a); }));
  if (opcode == "div") {
    if (type == kF32) decoder.take("full");
    return form.rounded(2, lanewise([](T a, T b) { return a / b; }));
  }
  if (opcode == "min") return form.plain(2, lanewise([](T a, T b) { return least(a, b); }));
  if (opcode == "max") return form.plain(2, lanewise([](T a, T b) { return -least(-a, -b); }));
  if (opcode == "neg") return form.plain(1, lanewise([](U a) { return a ^ kSignBit<T>; }));
  if (opcode == "abs") return form.plain(1, lanewise([](U a) { return a & ~kSignBit<T>; }));
  if (opcode == "copysign") {
    return form.plain(2,
                      lanewise([](U sign, U rest) { return (sign & kSignBit<T>) | (rest & ~kSignBit<T>); }));
  }
  return nullptr;
}

/// Float has bits enough that rounding twice changes nothing.
uint32_t half_difference(uint16_t a, uint16_t b) {
  const float difference = widen(Float16{a}) - widen(Float16{b});
  return std::isnan(difference) ? 0x7FFF : narrow<Float16>(difference).bits;
}

Run decode_half_pairs(Decoder& decoder, Type type) {
  if (decoder.opcode() != "sub") return nullptr;
  decoder.take("rn");
  decoder.operands(type, {type, type});
  return lanewise(
      [](uint32_t a, uint32_t b) { return half_difference(a >> 16, b >> 16) << 16 | half_difference(a, b); });
}

}  // namespace

bool take_rounding(Decoder& decoder) {
  constexpr Run kDirected[] = {set_rounding<FE_TOWARDZERO>, set_rounding<FE_DOWNWARD>,
                               set_rounding<FE_UPWARD>};
  if (decoder.take("rn")) return true;
  const int direction = decoder.take_one_of({"rz", "rm", "rp"});
  if (direction < 0) return false;
  decoder.run_before(kDirected[direction]);
  decoder.run_after(set_rounding<FE_TONEAREST>);
  return true;
}

Run flush_subnormal() {
  return lanewise([](uint32_t bits) { return (bits & 0x7F800000) == 0 ? bits & kSignBit<float> : bits; });
}

Run saturate() {
  return lanewise([](float a) { return a > 1 ? 1.0F : a > 0 ? a : 0.0F; });
}

bool decode_float(Decoder& decoder) {
  const std::optional<Type> type = decoder.peek_type();
  constexpr Type kHalfPair{Type::kHalf, 32};
  if (type != kF32 && type != kF64 && type != kHalfPair) return false;
  decoder.take_type();
  const Run run = type == kF32   ? decode_arithmetic<float>(decoder, kF32)
                  : type == kF64 ? decode_arithmetic<double>(decoder, kF64)
                                 : decode_half_pairs(decoder, kHalfPair);
  if (run == nullptr) decoder.refuse("the instruction is not known");
  decoder.instruction().run = run;
  return true;
}

}  // namespace baton::sim
