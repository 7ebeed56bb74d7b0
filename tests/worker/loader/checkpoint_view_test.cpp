#include "worker/loader/checkpoint_view.h"

#include <gmock/gmock.h>

#include <atomic>
#include <cstring>
#include <future>
#include <numeric>
#include <random>

#include "tests/support/rejects.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using Shape = std::vector<int64_t>;
using Words = std::vector<uint32_t>;

/// Each element has four bytes, and holds its own index.
class Counting final : public StateDict {
 public:
  explicit Counting(const std::vector<NameAndShape>& all, std::optional<DType> dtype = DType::kFloat32) {
    for (const auto& [name, shape] : all) {
      const int64_t bytes = std::accumulate(shape.begin(), shape.end(), int64_t{4}, std::multiplies());
      tensors_.push_back({.name = name, .origin = "file", .dtype = dtype, .shape = shape, .bytes = bytes});
    }
  }

  std::string origin() const override { return "file"; }
  std::span<const StoredTensor> tensors() const override { return tensors_; }
  void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> out) const override {
    ASSERT_LE(offset + std::ssize(out), tensor.bytes);
    Words words(out.size() / 4 + 2);
    std::iota(words.begin(), words.end(), offset / 4);
    std::memcpy(out.data(), &std::as_bytes(std::span(words))[offset % 4], out.size());
    bytes_read += std::ssize(out);
  }

  mutable std::atomic<int64_t> bytes_read = 0;

 private:
  std::vector<StoredTensor> tensors_;
};

CheckpointLayout everything() {
  return {.prefix = "trunk.",
          .skipped = {".mask"},
          .renames = {{".old.", ".new."}},
          .fused = {{"qkv", {{"q_proj", 2}, {"k_proj"}, {"v_proj"}}}},
          .transposed = {"model.a."},
          .paired_head_dim = 4};
}

std::unique_ptr<StateDict> view_of(const std::vector<NameAndShape>& all) {
  return view_checkpoint(std::make_shared<Counting>(all), everything());
}

Words words_of(const StateDict& state, const std::string& name) {
  const StoredTensor* tensor = state.find(name);
  if (tensor == nullptr) return {};
  Words words(tensor->bytes / 4);
  state.read(*tensor, 0, std::as_writable_bytes(std::span(words)));
  return words;
}

TEST(CheckpointView, TheTrunkMayHaveEitherPrefixOrNone) {
  for (const std::string prefix : {"model.", "trunk.", ""}) {
    const auto view =
        view_of({{prefix + "a.old.bias", {1}}, {prefix + "a.mask", {}}, {"lm_head.weight", {1}}});
    EXPECT_THAT(view->tensors(), ElementsAre(Field(&StoredTensor::name, "lm_head.weight"),
                                             Field(&StoredTensor::name, "model.a.new.bias")));
    EXPECT_EQ(view->as_stored({"model.b.new.weight"}).name, prefix + "b.old.weight");
  }
}

TEST(CheckpointView, TransposesSplitsAndPairs) {
  const auto view = view_of({{"a.qkv.weight", {2, 16}}, {"a.qkv.bias", {16}}});
  EXPECT_THAT(words_of(*view, "model.a.q_proj.bias"), ElementsAre(0, 2, 1, 3, 4, 6, 5, 7));
  EXPECT_THAT(words_of(*view, "model.a.k_proj.weight"), ElementsAre(8, 24, 10, 26, 9, 25, 11, 27));
  EXPECT_THAT(words_of(*view, "model.a.v_proj.weight"), ElementsAre(12, 28, 13, 29, 14, 30, 15, 31));
  const NameAndShape stored = view->as_stored({"model.a.q_proj.weight", {12, 5}});
  EXPECT_EQ(stored.name, "a.qkv.weight");
  EXPECT_THAT(stored.shape, ElementsAre(5, 24));
}

TEST(CheckpointView, RowsOfNoFloatTypeAreMovedWholeAndNeverTransposed) {
  const std::vector<NameAndShape> all{{"a.qkv.weight", {16, 2}}};
  const auto view = view_checkpoint(std::make_shared<Counting>(all, std::nullopt), everything());
  EXPECT_THAT(words_of(*view, "model.a.k_proj.weight"), ElementsAre(16, 17, 20, 21, 18, 19, 22, 23));
}

TEST(CheckpointView, StackedExpertsComeApart) {
  const auto view = view_of({{"b.experts.gate_up_proj", {3, 4, 1}}, {"b.experts.down_proj", {3, 1, 2}}});
  EXPECT_EQ(view->tensors().size(), 9);
  EXPECT_THAT(words_of(*view, "model.b.experts.1.gate_proj.weight"), ElementsAre(4, 5));
  EXPECT_THAT(words_of(*view, "model.b.experts.2.up_proj.weight"), ElementsAre(10, 11));
  EXPECT_THAT(words_of(*view, "model.b.experts.1.down_proj.weight"), ElementsAre(2, 3));
  EXPECT_THAT(view->as_stored({"model.b.experts.1.up_proj.weight", {7, 5}}).shape, ElementsAre(3, 14, 5));
}

// Large enough for three bands of columns, and no multiple of a tile.
constexpr int64_t kInputs = 2051, kOutputs = 1264;

TEST(CheckpointView, AnyBytesOfALargeMatrixReadRightFromAnyThread) {
  const auto view = view_of({{"a.qkv.weight", {kInputs, kOutputs}}});
  const StoredTensor& queries = *view->find("model.a.q_proj.weight");
  const auto misreads = [&](unsigned seed) {
    std::mt19937 random(seed);
    int wrong = 0;
    for (const int64_t near_row : {0, 509, 600, 3}) {
      const int64_t offset = near_row * kInputs * 4 + random() % 9000;
      std::vector<std::byte> got(40'000 + random() % 9000);
      view->read(queries, offset, got);
      for (int64_t i = 0; i < std::ssize(got); ++i) {
        const int64_t element = (offset + i) / 4, row = element / kInputs;
        const int64_t stored = element % kInputs * kOutputs + row / 4 * 4 + row % 2 * 2 + row % 4 / 2;
        wrong += got[i] == static_cast<std::byte>(stored >> (offset + i) % 4 * 8) ? 0 : 1;
      }
    }
    return wrong;
  };
  auto other = std::async(std::launch::async, misreads, 1);
  EXPECT_EQ(misreads(2) + other.get(), 0);
}

TEST(CheckpointView, AMatrixThatIsTransposedInPiecesIsReadOnce) {
  const auto file = std::make_shared<Counting>(std::vector<NameAndShape>{{"a.weight", {kInputs, kOutputs}}});
  const auto view = view_checkpoint(file, everything());
  std::vector<std::byte> piece(16 * kInputs * 4);
  const StoredTensor& matrix = view->tensors()[0];
  for (int64_t offset = 0; offset < matrix.bytes; offset += std::ssize(piece))
    view->read(matrix, offset, piece);
  EXPECT_EQ(file->bytes_read, matrix.bytes);
}

TEST(CheckpointView, NamesWhatClashesOrCannotBeSplit) {
  const auto rejection = [](const std::vector<NameAndShape>& all) {
    return test::rejection([&] { view_of(all); });
  };
  EXPECT_THAT(rejection({{"a.qkv.weight", {4, 15}}}), HasSubstr("file: a.qkv.weight has the shape [4, 15]"));
  EXPECT_THAT(rejection({{"a.k_proj.bias", {4}}, {"a.qkv.bias", {16}}}),
              HasSubstr("both a.k_proj.bias and a.qkv.bias"));
  for (const Shape& odd : {Shape{}, Shape{0}, Shape{4, 0}, Shape{0, 4, 4}, Shape{4, 4, 4}}) {
    EXPECT_EQ(rejection({{"a.qkv.weight", odd}, {"b.q_proj.weight", odd}, {"b.experts.gate_up_proj", odd}}),
              "(accepted)");
  }
}

}  // namespace
}  // namespace baton
