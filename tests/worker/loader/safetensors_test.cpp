#include "worker/loader/safetensors.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

std::string file_of(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  for (size_t i = 0; i < length.size(); ++i) length[i] = static_cast<char>(header.size() >> (8 * i));
  return length + header + data;
}

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape,
                     offsets);
}

std::string two_bytes_each(std::string_view first, std::string_view second, const std::string& data) {
  return file_of("{" + entry(first, "U8", "2", "0,2") + "," + entry(second, "U8", "2", "2,4") + "}", data);
}

std::string bytes_of(const StateDict& dict, const std::string& name, int64_t offset, size_t size) {
  std::string out(size, '\0');
  dict.read(*dict.find(name), offset, std::as_writable_bytes(std::span(out)));
  return out;
}

class SafetensorsTest : public testing::Test {
 protected:
  std::string rejection() const {
    return test::rejection([&] { open_safetensors(folder.path()); });
  }

  void expect_rejected(const std::string& bytes, const std::string& cause) const {
    const std::string path = folder.write("model.safetensors", bytes);
    EXPECT_THAT(rejection(), AllOf(HasSubstr(path), HasSubstr(cause)));
  }

  void write_index(const std::string& members) const {
    folder.write("model.safetensors.index.json", R"({"weight_map":{)" + members + "}}");
  }

  test::ScratchFolder folder;
};

TEST_F(SafetensorsTest, DescribesAndReadsScalarsEmptyTensorsAndSlices) {
  const std::string header = R"({"__metadata__":{"format":"pt"},)" + entry("w", "BF16", "2,3", "8,20") + "," +
                             entry("empty", "F32", "0,5", "8,8") + "," + entry("step", "I64", "", "0,8") +
                             "}   ";
  const std::string path = folder.write("model.safetensors", file_of(header, "01234567abcdefghijkl"));
  const auto dict = open_safetensors(folder.path());

  const auto named = [](const char* name) { return Field(&StoredTensor::name, name); };
  ASSERT_THAT(std::vector(dict->tensors().begin(), dict->tensors().end()),
              ElementsAre(named("empty"), named("step"), named("w")));
  EXPECT_EQ(dict->find("v"), nullptr);
  EXPECT_EQ(dict->find("step")->dtype, std::nullopt);
  EXPECT_EQ(dict->find("step")->type_name, "I64");
  const StoredTensor& w = *dict->find("w");
  EXPECT_EQ(w.dtype, DType::kBFloat16);
  EXPECT_THAT(w.shape, ElementsAre(2, 3));
  EXPECT_EQ(w.bytes, 12);
  EXPECT_EQ(w.origin, path);
  EXPECT_EQ(bytes_of(*dict, "w", 6, 6), "ghijkl");
  EXPECT_EQ(bytes_of(*dict, "step", 0, 8), "01234567");
  EXPECT_EQ(bytes_of(*dict, "empty", 0, 0), "");
}

TEST_F(SafetensorsTest, AFileCutAtAnyByteIsCalledTruncated) {
  const std::string whole = two_bytes_each("a", "b", "1234");
  for (size_t size = 0; size < whole.size(); ++size) expect_rejected(whole.substr(0, size), "truncated");
}

TEST_F(SafetensorsTest, AFileCutAfterOpeningIsCalledTruncated) {
  const auto path = folder.write("model.safetensors", two_bytes_each("a", "b", "1234"));
  const auto dict = open_safetensors(folder.path());
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  EXPECT_THAT(test::rejection([&] { bytes_of(*dict, "b", 0, 2); }), HasSubstr("truncated"));
}

TEST_F(SafetensorsTest, OtherFilesAreNamedForWhatTheyAre) {
  expect_rejected("version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n",
                  "Git LFS pointer");
  expect_rejected("<!DOCTYPE html><html></html>", "not a safetensors file");
  expect_rejected(file_of("{\"a\":", ""), "invalid JSON");
  expect_rejected(file_of("[]", ""), "the header must be an object");
}

TEST_F(SafetensorsTest, ABadEntryIsRejectedByName) {
  const std::pair<std::string, std::string> cases[] = {
      {entry("w", "F33", "1", "0,4"), "tensor w: its dtype \"F33\""},
      {entry("w", "F32", "2", "0,4"), "tensor w: F32 of shape [2] takes 8 bytes"},
      {entry("w", "F32", "-1,-1", "0,4"), "tensor w: its shape"},
      {entry("w", "F32", "4611686018427387905", "0,4"), "tensor w: its shape"},  // 4 bytes, modulo 2^64
      {entry("w", "F32", "0,9223372036854775807,7", "0,0"), "tensor w: its shape"},
      {entry("w", "F32", "1", "-4,0"), "tensor w: its data_offsets"},
      {entry("w", "F32", "1", "4,0"), "tensor w: its data_offsets"},
      {entry("w", "F32", "1", "9223372036854775803,9223372036854775807"), "tensor w: its data_offsets"},
      {entry("w", "F32", "1", "0"), "tensor w: data_offsets must hold two numbers"},
      {R"("w":3)", "tensor w: dtype must be a string"},
      {entry("v", "U8", "3", "0,3") + "," + entry("w", "U8", "2", "2,4"), "tensor w overlaps"},
      {entry("w", "U8", "2", "0,2") + "," + entry("w", "U8", "2", "2,4"),
       "before tensor w belong to no tensor"},
      {entry("w", "U8", "3", "0,3"), "last 1 bytes belong to no tensor"}};
  for (const auto& [members, cause] : cases) expect_rejected(file_of("{" + members + "}", "1234"), cause);
}

TEST_F(SafetensorsTest, S19TheIndexDecidesAndStrayFilesAreNotRead) {
  folder.write("1.safetensors", two_bytes_each("a", "b", "a1b1"));
  folder.write("2.safetensors", two_bytes_each("a", "b", "a2b2"));
  folder.write("0.safetensors", "not even a header");
  folder.write("model.safetensors", "not even a header");
  write_index(R"("a":"2.safetensors","b":"1.safetensors")");
  const auto dict = open_safetensors(folder.path());
  ASSERT_EQ(dict->tensors().size(), 2);
  EXPECT_EQ(bytes_of(*dict, "a", 0, 2), "a2");
  EXPECT_EQ(bytes_of(*dict, "b", 0, 2), "b1");
}

TEST_F(SafetensorsTest, AnIndexMustBeTrue) {
  folder.write("1.safetensors", two_bytes_each("a", "b", "1234"));
  write_index(R"("c":"1.safetensors")");
  EXPECT_THAT(rejection(), HasSubstr("puts tensor c in 1.safetensors, which does not hold it"));
  write_index(R"("a":"2.safetensors")");
  EXPECT_THAT(rejection(), HasSubstr("2.safetensors: No such file"));
  write_index("");
  EXPECT_THAT(rejection(), HasSubstr("index.json: weight_map lists no tensor"));
}

TEST_F(SafetensorsTest, AnIndexCannotNameFilesOutsideItsFolder) {
  const std::string inside = folder.write("1.safetensors", two_bytes_each("a", "b", "1234"));
  const std::string round_about = "../" + folder.path().filename().string() + "/1.safetensors";
  for (const std::string& name : {inside, round_about, std::string(), std::string("1.safetensors\\u0000x")}) {
    write_index(R"("a":")" + name + "\"");
    EXPECT_THAT(rejection(), HasSubstr("must lie inside the model's folder")) << name;
  }
}

TEST_F(SafetensorsTest, MissingWeightsAreExplained) {
  EXPECT_THAT(rejection(), HasSubstr("has neither model.safetensors nor model.safetensors.index.json"));
  folder.write("pytorch_model.bin", "");
  EXPECT_THAT(rejection(), HasSubstr("must be converted to safetensors"));
  ASSERT_EQ(::mkfifo((folder.path() / "model.safetensors").c_str(), 0600), 0);
  EXPECT_THAT(rejection(), HasSubstr("not a regular file"));
}

}  // namespace
}  // namespace baton
