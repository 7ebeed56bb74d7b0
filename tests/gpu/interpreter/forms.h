// Scalar instructions, each beside what it must give. probes.cu compiles the first column, and forms_test.cpp
// the second.
//
// In the PTX, the inputs are A, B and C; their low words a, b and c; their low halves ha and hb; s and t,
// which are b % 64 and c % 64; and q and r, which say whether b and c are odd. The result goes to D, d, h or
// p. In C++, sa is a with a sign, fa is a as a float, and so on.
#pragma once

// clang-format off
#define BATON_INTEGER_FORMS(FORM) \
  FORM("add.s32 d, a, b;", a + b) \
  FORM("add.s32 d, a, -7;", a - 7) \
  FORM("add.s64 D, A, B;", A + B) \
  FORM("add.s16 h, ha, hb;", uint16_t(a + b)) \
  FORM("sub.s32 d, a, b;", a - b) \
  FORM("sub.s64 D, A, B;", A - B) \
  FORM("neg.s32 d, a;", 0 - a) \
  FORM("neg.s64 D, A;", 0 - A) \
  FORM("abs.s32 d, a;", uint32_t(std::abs(int64_t{sa}))) \
  FORM("mul.lo.s32 d, a, b;", a * b) \
  FORM("mul.lo.s64 D, A, B;", A * B) \
  FORM("mul.hi.u32 d, a, b;", uint64_t{a} * b >> 32) \
  FORM("mul.hi.s32 d, a, b;", uint32_t(int64_t{sa} * sb >> 32)) \
  FORM("mul.hi.s16 h, ha, hb;", uint16_t(int16_t(a) * int16_t(b) >> 16)) \
  FORM("mul.hi.u64 D, A, B;", uint64_t(__uint128_t{A} * B >> 64)) \
  FORM("mul.hi.s64 D, A, B;", uint64_t(__int128_t{SA} * SB >> 64)) \
  FORM("mul.wide.u32 D, a, b;", uint64_t{a} * b) \
  FORM("mul.wide.s32 D, a, b;", uint64_t(int64_t{sa} * sb)) \
  FORM("mul.wide.s32 D, a, -3;", uint64_t(int64_t{sa} * -3)) \
  FORM("mul.wide.u16 d, ha, hb;", a % 65536 * (b % 65536)) \
  FORM("mul.wide.s16 d, ha, hb;", uint32_t(int16_t(a) * int16_t(b))) \
  FORM("mad.lo.s32 d, a, b, c;", a * b + c) \
  FORM("mad.wide.s32 D, a, b, C;", uint64_t(int64_t{sa} * sb) + C) \
  FORM("or.b32 b, b, 1; div.u32 d, a, b;", a / (b | 1)) \
  FORM("or.b32 b, b, 1; rem.u32 d, a, b;", a % (b | 1)) \
  FORM("or.b32 a, a, 1; or.b32 b, b, 1; div.s32 d, a, b;", uint32_t((sa | 1) / (sb | 1))) \
  FORM("or.b32 a, a, 1; or.b32 b, b, 1; rem.s32 d, a, b;", uint32_t((sa | 1) % (sb | 1))) \
  FORM("or.b64 B, B, 1; div.u64 D, A, B;", A / (B | 1)) \
  FORM("or.b64 A, A, 1; or.b64 B, B, 1; rem.s64 D, A, B;", uint64_t((SA | 1) % (SB | 1))) \
  FORM("min.s32 d, a, b;", uint32_t(std::min(sa, sb))) \
  FORM("min.u32 d, a, b;", std::min(a, b)) \
  FORM("min.s16 h, ha, hb;", uint16_t(std::min(int16_t(a), int16_t(b)))) \
  FORM("max.s32 d, a, b;", uint32_t(std::max(sa, sb))) \
  FORM("max.u64 D, A, B;", std::max(A, B)) \
  FORM("max.s64 D, A, B;", uint64_t(std::max(SA, SB)))

#define BATON_BIT_FORMS(FORM) \
  FORM("and.b32 d, a, b;", a & b) \
  FORM("or.b64 D, A, B;", A | B) \
  FORM("xor.b32 d, a, b;", a ^ b) \
  FORM("not.b16 h, ha;", uint16_t(~a)) \
  FORM("lop3.b32 d, a, b, c, 0xCA;", (a & b) | (~a & c)) \
  FORM("shl.b32 d, a, s;", uint32_t(uint64_t{a} << s)) \
  FORM("shl.b64 D, A, b;", b < 64 ? A << b : 0) \
  FORM("shr.u32 d, a, s;", uint64_t{a} >> s) \
  FORM("shr.s32 d, a, s;", uint32_t(int64_t{sa} >> s)) \
  FORM("shr.u16 h, ha, s;", A % 65536 >> s) \
  FORM("shr.s16 h, ha, s;", uint16_t(int64_t{int16_t(a)} >> s)) \
  FORM("shr.u64 D, A, b;", b < 64 ? A >> b : 0) \
  FORM("shr.s64 D, A, b;", uint64_t(SA >> std::min(b, 63U))) \
  FORM("shf.l.wrap.b32 d, a, a, b;", std::rotl(a, int(b % 32))) \
  FORM("shf.r.clamp.b32 d, a, c, s;", uint32_t((C << 32 | a) >> std::min(s, 32U))) \
  FORM("popc.b64 d, A;", count_bits(64, [&](uint32_t i) { return bit(A, i); })) \
  FORM("clz.b32 d, a;", count_bits(32, [&](uint32_t i) { return a >> i == 0; })) \
  FORM("clz.b64 d, A;", count_bits(64, [&](uint32_t i) { return A >> i == 0; })) \
  FORM("bfind.u32 d, a;", count_bits(32, [&](uint32_t i) { return a >> i != 0; }) - 1) \
  FORM("bfind.s32 d, a;", count_bits(32, [&](uint32_t i) { return sa >> i != sa >> 31; }) - 1) \
  FORM("bfind.shiftamt.u32 d, a;", a == 0 ? ~0U : count_bits(32, [&](uint32_t i) { return a >> i == 0; })) \
  FORM("brev.b32 d, a;", from_bits(32, [&](uint32_t i) { return bit(a, 31 - i); })) \
  FORM("bfe.u32 d, a, s, t;", from_bits(32, [&](uint32_t i) { return i < t && bit(a, s + i); })) \
  FORM("bfe.s32 d, a, s, t;", \
       from_bits(32, [&](uint32_t i) { return t > 0 && bit(a, std::min({s + i, s + t - 1, 31U})); })) \
  FORM("bfi.b32 d, a, b, s, t;", from_bits(32, [&](uint32_t i) { return i - s < t ? bit(a, i - s) : bit(b, i); })) \
  FORM("bfi.b64 D, A, B, s, t;", from_bits(64, [&](uint32_t i) { return i - s < t ? bit(A, i - s) : bit(B, i); })) \
  FORM("prmt.b32 d, a, b, c;", from_bits(32, [&](uint32_t i) { \
         return bit(B << 32 | a, (c >> i / 8 * 4) % 8 * 8 + (bit(c, i / 8 * 4 + 3) ? 7 : i % 8)); })) \
  FORM("mov.b32 d, {ha, hb};", a % 65536 + b * 65536) \
  FORM("mov.b32 {ha, h}, a;", a / 65536) \
  FORM("mov.b64 D, {a, b};", a + (B << 32)) \
  FORM("mov.b64 {a, d}, A;", A >> 32) \
  FORM("mov.b64 D, {ha, hb, hb, ha};", A % 65536 * 0x1000000000001 + B % 65536 * 0x100010000)

#define BATON_PREDICATE_FORMS(FORM) \
  FORM("and.pred p, q, r;", b % 2 == 1 && c % 2 == 1) \
  FORM("or.pred p, q, r;", b % 2 == 1 || c % 2 == 1) \
  FORM("xor.pred p, q, r;", b % 2 != c % 2) \
  FORM("not.pred p, q;", b % 2 == 0) \
  FORM("mov.pred p, -1;", true) \
  FORM("selp.b32 d, a, c, q;", b % 2 == 1 ? a : c) \
  FORM("selp.b64 D, A, 5, r;", c % 2 == 1 ? A : 5) \
  FORM("@q add.s32 d, a, c;", b % 2 == 1 ? a + c : 0) \
  FORM("@!q cvt.s64.s16 D, ha;", b % 2 == 0 ? uint64_t(int16_t(a)) : 0) \
  FORM("mov.pred p, r; @q setp.lt.u32 p, a, c;", b % 2 == 1 ? a < c : c % 2 == 1) \
  FORM("setp.eq.s16 p, ha, hb;", a % 65536 == b % 65536) \
  FORM("setp.eq.s16 p, ha, -1;", a % 65536 == 65535) \
  FORM("setp.ne.s32 p, a, b;", a != b) \
  FORM("setp.lt.s32 p, a, b;", sa < sb) \
  FORM("setp.le.u32 p, a, b;", a <= b) \
  FORM("setp.hi.u32 p, a, b;", a > b) \
  FORM("setp.gt.s64 p, A, B;", SA > SB) \
  FORM("setp.ge.u64 p, A, B;", A >= B) \
  FORM("setp.eq.f32 p, a, b;", fa == fb) \
  FORM("setp.ne.f32 p, a, b;", std::islessgreater(fa, fb)) \
  FORM("setp.lt.f32 p, a, b;", fa < fb) \
  FORM("setp.neu.f32 p, a, b;", fa != fb) \
  FORM("setp.equ.f32 p, a, b;", !std::islessgreater(fa, fb)) \
  FORM("setp.ltu.f32 p, a, b;", !(fa >= fb)) \
  FORM("setp.leu.f32 p, a, b;", !(fa > fb)) \
  FORM("setp.gtu.f32 p, a, b;", !(fa <= fb)) \
  FORM("setp.geu.f64 p, A, B;", !(FA < FB)) \
  FORM("setp.nan.f32 p, a, b;", std::isunordered(fa, fb)) \
  FORM("setp.num.f64 p, A, B;", !std::isunordered(FA, FB))

#define BATON_FLOAT_FORMS(FORM) \
  FORM("add.rn.f32 d, a, b;", fa + fb) \
  FORM("add.rn.f32 d, a, 0f3FC00000;", fa + 1.5F) \
  FORM("add.rn.ftz.f32 d, a, b;", flushed(flushed(fa) + flushed(fb))) \
  FORM("add.rn.sat.f32 d, a, b;", std::isnan(fa + fb) ? Near{0} : Near{std::clamp(fa + fb, 0.0F, 1.0F)}) \
  FORM("add.rn.f64 D, A, 0dBFF8000000000000;", FA - 1.5) \
  FORM("sub.rn.f32 d, a, b;", fa - fb) \
  FORM("sub.rn.f16x2 d, a, b;", \
       nearest(value_of(a >> 16, kFloat16) - value_of(b >> 16, kFloat16), kFloat16) << 16 | \
       nearest(value_of(a, kFloat16) - value_of(b, kFloat16), kFloat16)) \
  FORM("mul.rn.f32 d, a, b;", fa * fb) \
  FORM("mul.rm.f32 d, a, b;", float_below(double{fa} * fb)) \
  FORM("mul.rp.f32 d, a, b;", -float_below(-double{fa} * fb)) \
  FORM("mul.rz.f32 d, a, b;", std::copysign(float_below(std::abs(double{fa} * fb)), fa * fb)) \
  FORM("mul.rn.f64 D, A, B;", FA * FB) \
  FORM("fma.rn.f32 d, a, b, c;", std::fma(fa, fb, fc)) \
  FORM("fma.rn.f64 D, A, B, C;", std::fma(FA, FB, FC)) \
  FORM("div.rn.f32 d, a, b;", fa / fb) \
  FORM("div.rn.f64 D, A, B;", FA / FB) \
  FORM("rcp.rn.f32 d, a;", 1 / fa) \
  FORM("sqrt.rn.f32 d, a;", std::sqrt(fa)) \
  FORM("min.f32 d, a, b;", fa == fb && std::signbit(fb) ? fb : fa == fb ? fa : least_number(fa, fb)) \
  FORM("max.f32 d, a, b;", fa == fb && std::signbit(fb) ? fa : fa == fb ? fb : -least_number(-fa, -fb)) \
  FORM("neg.f32 d, a;", -fa) \
  FORM("abs.f64 D, A;", std::abs(FA)) \
  FORM("copysign.f32 d, a, b;", std::copysign(fb, fa)) \
  FORM("ex2.approx.ftz.f32 d, a;", Near{std::pow(2.0, fa)}) \
  FORM("lg2.approx.f32 d, a;", (Near{std::log(double{fa}) / std::log(2.0), 1e-6})) \
  FORM("rcp.approx.ftz.f32 d, a;", Near{1.0 / flushed(fa)}) \
  FORM("rsqrt.approx.f32 d, a;", Near{1 / std::sqrt(double{fa})}) \
  FORM("div.approx.f32 d, a, 0f40E00000;", Near{fa / 7.0}) \
  FORM("cvt.rn.f32.u32 a, s; div.approx.f32 d, a, 0f7F000000;", 0.0F)

#define BATON_CONVERSION_FORMS(FORM) \
  FORM("cvt.u16.u32 h, a;", a % 65536) \
  FORM("cvt.u32.u16 d, ha;", a % 65536) \
  FORM("cvt.s32.s8 d, a;", uint32_t(int8_t(a))) \
  FORM("cvt.u32.u64 d, A;", a) \
  FORM("cvt.u64.u32 D, a;", a) \
  FORM("cvt.s64.s32 D, a;", uint64_t(sa)) \
  FORM("cvt.s64.s32 D, A;", uint64_t(sa)) \
  FORM("cvt.rn.f32.s32 d, a;", float(sa)) \
  FORM("cvt.rm.f32.u32 d, a;", float_below(a)) \
  FORM("cvt.rn.f32.u64 d, A;", float(A)) \
  FORM("cvt.rn.f64.s64 D, A;", double(SA)) \
  FORM("cvt.rn.f64.u64 D, A;", double(A)) \
  FORM("cvt.f64.f32 D, a;", double{fa}) \
  FORM("cvt.rn.f32.f64 d, A;", float(FA)) \
  FORM("cvt.rm.f32.f64 d, A;", float_below(FA)) \
  FORM("cvt.rni.f32.f32 d, a;", std::rint(fa)) \
  FORM("cvt.rmi.f32.f32 d, a;", std::floor(fa)) \
  FORM("cvt.rpi.f64.f64 D, A;", std::ceil(FA)) \
  FORM("cvt.rzi.s32.f32 d, a;", std::isnan(fa) ? 0 : uint32_t(clamped<int32_t>(fa))) \
  FORM("cvt.rni.u32.f32 d, a;", std::isnan(fa) ? 0 : clamped<uint32_t>(std::rint(fa))) \
  FORM("cvt.rzi.u64.f64 D, A;", std::isnan(FA) ? uint64_t{1} << 63 : clamped<uint64_t>(FA)) \
  FORM("cvt.f32.f16 d, ha;", value_of(a, kFloat16)) \
  FORM("cvt.rn.f16.f32 h, a;", nearest(fa, kFloat16)) \
  FORM("cvt.rn.bf16.f32 h, a;", nearest(fa, kBFloat16)) \
  FORM("cvt.rn.f16x2.f32 d, a, b;", nearest(fa, kFloat16) << 16 | nearest(fb, kFloat16)) \
  FORM("cvt.rn.bf16x2.f32 d, a, b;", nearest(fa, kBFloat16) << 16 | nearest(fb, kBFloat16))

#define BATON_FORMS(FORM) \
  BATON_INTEGER_FORMS(FORM) BATON_BIT_FORMS(FORM) BATON_PREDICATE_FORMS(FORM) BATON_FLOAT_FORMS(FORM) \
  BATON_CONVERSION_FORMS(FORM)
// clang-format on
