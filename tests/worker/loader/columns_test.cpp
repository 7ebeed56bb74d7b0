// However a matrix's parts group their inputs, and whichever inputs a rank has, no weight changes.
#include "worker/loader/quantized/columns.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace baton {
namespace {

constexpr auto kInt4 = WeightFormat::kGroupInt4, kInt8 = WeightFormat::kGroupInt8;

RowCoding shuffled(RowCoding coding, std::mt19937& random) {
  std::vector<int32_t> groups(coding.inputs);
  for (int input = 0; input < coding.inputs; ++input) groups[input] = coding.group_of(input);
  std::ranges::shuffle(groups, random);
  coding.scatter = groups;
  return coding;
}

std::vector<std::byte> random_row(const RowCoding& coding, std::mt19937& random) {
  std::vector<std::byte> bytes(coding.row_bytes());
  const CodedRow row = coding.row(bytes.data(), 0);
  const auto code = [&] { return random() % (coding.format == kInt4 ? 16 : 256); };
  std::generate_n(row.scales, coding.groups, [&] { return 1 + random() % 1000; });
  std::generate_n(row.zeros, coding.groups, code);
  std::generate_n(row.codes, coding.inputs, code);
  return bytes;
}

// As kernels/grouped.h defines them.
std::vector<float> weights_of(const PackRows& op, const Columns& columns) {
  const Grouping& grouping = op.matrix.grouping;
  std::vector<float> weights(op.matrix.inputs);
  for (int column = 0; column < grouping.columns; ++column) {
    const int input = grouping.ordered ? columns.order.at(column) : column, group = column / grouping.size;
    if (input >= 0 && input < op.matrix.inputs)
      weights[input] += (static_cast<int>(op.rows[column]) - op.zeros[group]) * op.scales[group];
  }
  return weights;
}

TEST(Columns, KeepEveryWeight) {
  constexpr int kSizes[] = {0, 16, 32, 48, 64, 128};
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int inputs = 8 * (1 + random() % 50), unit = random() % 2 == 0 ? 1 : 32;
    const int first = seed % 2 == 0 ? 0 : random() % inputs / unit * unit;
    const Range own{first,
                    seed % 2 == 0 ? inputs : first + static_cast<int>(random() % (inputs - first + 1))};
    std::vector<RowCoding> codings;
    for (int part = 0; part <= seed % 3; ++part) {
      const RowCoding even = RowCoding::even(random() % 4 == 0 ? kInt8 : kInt4, inputs, kSizes[random() % 6]);
      codings.push_back(random() % 3 == 0 ? shuffled(even, random) : even);
    }
    std::vector<CodedPart> parts(codings.size());
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = {&codings[i], own};

    const auto [format, grouping] = choose_format({&parts, 1}).value();
    ASSERT_TRUE(grouping.columns % kGroupUnit == 0 && grouping.size % kGroupUnit == 0);
    const Columns columns = place_parts(parts, format, grouping).value();
    Regrouper regroup;
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::vector<std::byte> row = random_row(codings[i], random);
      std::vector<float> all(inputs);
      restore_rows(codings[i], row.data(), 1, all.data());
      const PackedMatrix matrix{.inputs = own.size(), .format = format, .grouping = grouping};
      EXPECT_EQ(weights_of(regroup({row.data(), 1, matrix}, parts[i], columns, columns.sections[i]), columns),
                std::vector(all.begin() + own.begin, all.begin() + own.end));
    }
  }
}

TEST(Columns, PartsWithOneOrderNeedNoMoreThanTheirInputs) {
  std::mt19937 random(0);
  const RowCoding coding = shuffled(RowCoding::even(kInt4, 960, 128), random);
  const RowCoding same = coding;  // NOLINT(performance-unnecessary-copy-initialization): equal, and apart
  const std::vector<CodedPart> parts{{&coding, {0, 960}}, {&same, {0, 960}}};
  EXPECT_EQ(choose_format({&parts, 1}), std::pair(kInt4, Grouping{960, 128, true}));
}

TEST(Columns, AFormatTakesOnlyWhatItCanHoldExactly) {
  const RowCoding fine = RowCoding::even(kInt4, 128, 32), wide = RowCoding::even(kInt8, 128, 64),
                  floats = RowCoding::even(WeightFormat::kGroupFp8, 128, 64);
  for (const RowCoding* coding : {&fine, &wide, &floats})
    EXPECT_FALSE(place_parts(std::array{CodedPart{coding, {0, 128}}}, kInt4, {128, 64}));
  const std::vector<CodedPart> mixed{{&wide, {0, 128}}, {&floats, {0, 128}}};
  EXPECT_FALSE(choose_format({&mixed, 1}));
}

}  // namespace
}  // namespace baton
