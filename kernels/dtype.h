// Number formats, and conversions that give the same bits on every machine.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace baton {

enum class DType : uint8_t { kFloat32, kBFloat16, kFloat16, kInt32, kInt8 };

constexpr size_t size_of(DType dtype) {
  if (dtype == DType::kInt8) return 1;
  return dtype == DType::kBFloat16 || dtype == DType::kFloat16 ? 2 : 4;
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"float32", "bfloat16", "float16", "int32", "int8"};
  return kNames[static_cast<size_t>(dtype)];
}

struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

constexpr float widen(float value) { return value; }
constexpr float widen(BFloat16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }
constexpr float widen(Float16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16, rest = value.bits & 0x7FFFU;
  const float magnitude = rest >= 0x7C00   ? std::bit_cast<float>(0x7F800000 | rest << 13)
                          : rest >= 0x0400 ? std::bit_cast<float>((rest << 13) + (112 << 23))
                                           : static_cast<float>(rest) * 0x1p-24F;
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(magnitude));
}

/// Rounds to the nearest value of T, ties to even. NaN stays NaN.
template <class T>
constexpr T narrow(float value);

template <>
constexpr float narrow<float>(float value) {
  return value;
}

template <>
constexpr BFloat16 narrow<BFloat16>(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return {static_cast<uint16_t>(bits >> 16 | 0x40)};
  return {static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

template <>
constexpr Float16 narrow<Float16>(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000, rest = bits & 0x7FFFFFFF;
  if (rest >= 0x47800000) return {static_cast<uint16_t>(sign | (rest > 0x7F800000 ? 0x7E00 : 0x7C00))};
  // Below 2^-14, adding 0.5 leaves the subnormal's bits, rounded, at the end of the float's mantissa.
  const uint32_t half = rest < 0x38800000
                            ? std::bit_cast<uint32_t>(std::bit_cast<float>(rest) + 0.5F) - 0x3F000000
                            : (rest - (112 << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
  return {static_cast<uint16_t>(sign | half)};
}

/// Calls `visit` with a value of the C++ type of a floating-point `dtype`.
template <class Visitor>
decltype(auto) visit_float_type(DType dtype, Visitor&& visit) {
  if (dtype == DType::kBFloat16) return visit(BFloat16{});
  if (dtype == DType::kFloat16) return visit(Float16{});
  return visit(float{});
}

}  // namespace baton
