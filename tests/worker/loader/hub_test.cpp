#include "worker/loader/hub.h"

#include <gmock/gmock.h>

#include <atomic>
#include <set>

#include "tests/support/paths.h"
#include "tests/support/rejects.h"
#include "tests/worker/loader/mock_hub.h"
#include "worker/loader/hub_cache.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

using test::MockReply;
using test::MockRequest;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using Seconds = HubSettings::Seconds;

constexpr const char* kWeights = "model.safetensors";

auto from_byte(size_t byte) { return Field(&MockRequest::first_byte, byte); }
bool is_for_weights(const MockRequest& request) { return request.path == "/model.safetensors"; }

std::set<std::string> files_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) names.insert(entry.path().lexically_relative(folder));
  }
  return names;
}

class HubTest : public testing::Test {
 protected:
  HubTest() {
    ::setenv("no_proxy", "127.0.0.1", 1);  // NOLINT(concurrency-mt-unsafe): the mock's threads read none
    std::string weights;
    for (int i = 0; weights.size() < 1000; ++i) weights += fmt::format("{:04}", i);
    hub.files = {{"config.json", "hello\n"}, {"tokenizer.json", "{}"}, {kWeights, weights}};
  }

  fs::path fetch() const { return fetch_model(source, settings); }
  std::string rejection() const {
    return test::rejection([&] { fetch(); });
  }
  fs::path repository() const { return cache.path() / "models--org--tiny"; }
  void expect_whole_weights() const { EXPECT_EQ(read_text_file(fetch() / kWeights), hub.files.at(kWeights)); }
  void leave_partial_weights(const std::string& bytes) const {
    cache.write("models--org--tiny/blobs/" + hub.etag(kWeights) + ".incomplete", bytes);
  }
  void answer_all_with(const MockReply& fixed) {
    hub.tamper = [fixed](const MockRequest&, MockReply& reply) { reply = fixed; };
  }

  test::ScratchFolder cache;
  std::atomic<int> count = 0;  // for the use of hub.tamper
  test::MockHub hub;
  ModelSource source{.name = "org/tiny"};
  HubSettings settings{.endpoint = hub.front.url(),
                       .cache = cache.path(),
                       .metadata_timeout = Seconds(200),
                       .download_timeout = Seconds(200),
                       .update_timeout = Seconds(200),
                       .first_retry_delay = Seconds(0)};
};

TEST_F(HubTest, WritesTheStandardLayout) {
  const fs::path snapshot = fetch();
  EXPECT_EQ(snapshot, repository() / "snapshots" / hub.commit);
  EXPECT_EQ(read_text_file(repository() / "refs/main"), hub.commit);
  // From `echo hello | git hash-object --stdin`.
  EXPECT_EQ(fs::read_symlink(snapshot / "config.json"),
            "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a");
  EXPECT_EQ(fs::read_symlink(snapshot / kWeights), "../../blobs/" + hub.etag(kWeights));
  EXPECT_EQ(files_in(repository() / "blobs").size(), 3);
  expect_whole_weights();
}

TEST_F(HubTest, TakesOnlyTheFilesThatAreNeeded) {
  hub.files.insert({{"README.md", "r"},
                    {"pytorch_model.bin", "p"},
                    {"onnx/config.json", "o"},
                    {"b.safetensors", "b"},
                    {"a.safetensors", "a"},
                    {"additional_chat_templates/rag.jinja", "j"},
                    {"model.safetensors.index.json", R"({"weight_map": {"w": "a.safetensors"}})"}});
  source.weights = false;
  EXPECT_THAT(files_in(fetch()),
              ElementsAre("additional_chat_templates/rag.jinja", "config.json", "tokenizer.json"));
  source.weights = true;
  EXPECT_THAT(files_in(fetch()),
              ElementsAre("a.safetensors", "additional_chat_templates/rag.jinja", "config.json",
                          "model.safetensors.index.json", "tokenizer.json"));
  EXPECT_EQ(read_text_file(fetch() / "additional_chat_templates/rag.jinja"), "j");
}

TEST_F(HubTest, TakesSentencePieceFilesOnlyInPlaceOfATokenizerJson) {
  hub.files.insert({{"tokenizer.model", "m"}, {"added_tokens.json", "{}"}});
  source.weights = false;
  EXPECT_THAT(files_in(fetch()), ElementsAre("config.json", "tokenizer.json"));
  fs::remove_all(repository());
  hub.files.erase("tokenizer.json");
  const fs::path snapshot = fetch();
  EXPECT_THAT(files_in(snapshot), ElementsAre("added_tokens.json", "config.json", "tokenizer.model"));
  settings.offline = true;
  EXPECT_EQ(fetch(), snapshot);
}

TEST_F(HubTest, TakesTheFilesOfSentenceTransformers) {
  hub.files.insert({{"modules.json", "[]"},
                    {"1_Pooling/config.json", "p"},
                    {"sentence_bert_config.json", "s"},
                    {"2_Dense/model.safetensors", "d"}});
  EXPECT_THAT(files_in(fetch()), ElementsAre("1_Pooling/config.json", "config.json", kWeights, "modules.json",
                                             "sentence_bert_config.json", "tokenizer.json"));
}

TEST_F(HubTest, RandomWeightsNeedOnlyTheConfig) {
  hub.files = {{"config.json", "{}"}};
  source.weights = false;
  source.config = true;
  EXPECT_THAT(files_in(fetch()), ElementsAre("config.json"));
}

TEST_F(HubTest, AWarmCacheCostsOneRequestAndNoneWhenPinnedOrOffline) {
  const fs::path snapshot = fetch();
  hub.front.take_requests();
  EXPECT_EQ(fetch(), snapshot);
  EXPECT_EQ(hub.front.take_requests().size(), 1);
  EXPECT_EQ(fetch_model({.name = "org/tiny", .revision = hub.commit}, settings), snapshot);
  settings.offline = true;
  EXPECT_EQ(fetch(), snapshot);
  EXPECT_THAT(hub.front.take_requests(), IsEmpty());
}

TEST_F(HubTest, AWarmCacheServesWhenTheHubIsBrokenOrSilent) {
  const fs::path snapshot = fetch();
  hub.front.take_requests();
  answer_all_with({503});
  EXPECT_EQ(fetch(), snapshot);
  EXPECT_EQ(hub.front.take_requests().size(), 1);
  answer_all_with({.silent = true});
  settings.update_timeout = Seconds(0.05);
  settings.metadata_timeout = Seconds(3600);
  EXPECT_EQ(fetch(), snapshot);
}

TEST_F(HubTest, ANewCommitReusesBlobsAndCountsOnlyOnceItIsWhole) {
  const std::string old_commit = fetch().filename();
  hub.storage.take_requests();
  hub.commit = std::string(40, 'b');
  hub.files["config.json"] = "changed";
  hub.tamper = [](const MockRequest& request, MockReply& reply) {
    if (request.path.ends_with(kWeights)) reply = {403};
  };
  EXPECT_THAT(rejection(), HasSubstr("HTTP 403"));
  EXPECT_EQ(read_text_file(repository() / "refs/main"), old_commit);
  hub.tamper = nullptr;
  EXPECT_EQ(read_text_file(fetch() / "config.json"), "changed");
  EXPECT_EQ(read_text_file(repository() / "refs/main"), hub.commit);
  EXPECT_THAT(hub.storage.take_requests(), IsEmpty());
}

TEST_F(HubTest, ARevisionMayHoldSlashesAndTheCacheMayLieElsewhere) {
  source.revision = "refs/pr/1";
  source.cache_dir = cache.path() / "other";
  fetch();
  EXPECT_EQ(read_text_file(cache.path() / "other/models--org--tiny/refs/refs/pr/1"), hub.commit);
}

TEST_F(HubTest, ADeletedBlobIsMissedOfflineAndFetchedAgainOnline) {
  settings.offline = true;
  EXPECT_THAT(rejection(), AllOf(HasSubstr("HF_HUB_OFFLINE"), HasSubstr("revision main")));
  settings.offline = false;
  fs::remove(fs::canonical(fetch() / kWeights));
  settings.offline = true;
  EXPECT_THAT(rejection(), HasSubstr("lacks its model.safetensors"));
  settings.offline = false;
  expect_whole_weights();
}

TEST_F(HubTest, ResumesAfterAnyNumberOfBrokenConnections) {
  leave_partial_weights(hub.files[kWeights].substr(0, 300));
  hub.tamper = [](const MockRequest& request, MockReply& reply) {
    if (is_for_weights(request)) reply.cut_after = 100;
  };
  expect_whole_weights();
  EXPECT_THAT(hub.storage.take_requests(),
              ElementsAre(from_byte(300), from_byte(400), from_byte(500), from_byte(600), from_byte(700),
                          from_byte(800), from_byte(900)));
}

TEST_F(HubTest, StartsAgainWhenTheServerIgnoresTheRange) {
  leave_partial_weights(hub.files[kWeights].substr(0, 300));
  hub.tamper = [&](const MockRequest& request, MockReply& reply) {
    if (is_for_weights(request)) reply = {.body = hub.files.at(kWeights)};
  };
  expect_whole_weights();
  EXPECT_EQ(hub.storage.take_requests().size(), 1);
}

TEST_F(HubTest, StartsAgainWhenWhatWasLeftIsDamaged) {
  leave_partial_weights("damaged");
  expect_whole_weights();
  EXPECT_THAT(hub.storage.take_requests(), ElementsAre(from_byte(7), from_byte(0)));
}

TEST_F(HubTest, WrongBytesNeverEnterTheCache) {
  for (const std::string name : {"config.json", kWeights}) {
    hub.tamper = [name](const MockRequest& request, MockReply& reply) {
      if (request.path.ends_with(name) && reply.status == 200) reply.body[0] ^= 1;
    };
    EXPECT_THAT(rejection(), HasSubstr(name + ": what arrived does not match the checksum"));
    EXPECT_FALSE(fs::exists(repository() / "blobs" / hub.etag(name)));
  }
  hub.tamper = [](const MockRequest& request, MockReply& reply) {
    if (is_for_weights(request)) reply.body += "more";
  };
  EXPECT_THAT(rejection(), HasSubstr("more than the 1000 bytes"));
}

TEST_F(HubTest, TriesAgainAfterPassingFailuresButNotForEver) {
  answer_all_with({503, {{"X-Error-Message", "under repair"}}});
  EXPECT_THAT(rejection(), HasSubstr("HTTP 503: under repair"));
  EXPECT_EQ(hub.front.take_requests().size(), 5);
  hub.tamper = [&](const MockRequest&, MockReply& reply) {
    if (++count % 4 == 1) reply = {429};
  };
  expect_whole_weights();
}

TEST_F(HubTest, ASilentHubTimesOut) {
  answer_all_with({.silent = true});
  settings.metadata_timeout = Seconds(0.01);
  EXPECT_THAT(rejection(), HasSubstr("did not answer within 0.01 s"));
}

TEST_F(HubTest, ACancelledDownloadIsResumedByTheNext) {
  hub.tamper = [&](const MockRequest& request, MockReply& reply) {
    if (is_for_weights(request)) reply.cut_after = 600, reply.silent = ++count == 2;
  };
  source.cancelled = [&] { return count == 2; };
  EXPECT_THAT(rejection(), HasSubstr("cancelled"));
  source.cancelled = nullptr;
  expect_whole_weights();
  EXPECT_THAT(hub.storage.take_requests(), ElementsAre(from_byte(0), from_byte(600), from_byte(600)));
}

TEST_F(HubTest, WaitsForAnotherDownloaderOfTheSameFile) {
  const std::string etag = hub.etag(kWeights);
  FileDescriptor lock = HubCache(cache.path(), "org/tiny").lock(etag, Seconds(0), [] {});
  settings.lock_timeout = Seconds(0.01);
  EXPECT_THAT(rejection(), HasSubstr(".locks/models--org--tiny/" + etag + ".lock"));
  cache.write("models--org--tiny/blobs/" + etag, hub.files[kWeights]);
  lock = FileDescriptor();
  expect_whole_weights();
  EXPECT_THAT(hub.storage.take_requests(), IsEmpty());
}

TEST_F(HubTest, TheTokenGoesToTheHubAlone) {
  settings.token = "made-up";
  fetch();
  EXPECT_THAT(hub.front.take_requests(), Each(Field(&MockRequest::authorization, "Bearer made-up")));
  EXPECT_THAT(hub.storage.take_requests(), ElementsAre(Field(&MockRequest::authorization, "")));
}

TEST_F(HubTest, TheHubCannotNameFilesOutsideTheCache) {
  hub.files["additional_chat_templates/../../x.jinja"] = "x";
  EXPECT_THAT(rejection(), HasSubstr("lies outside the model's folder"));
  hub.files.erase("additional_chat_templates/../../x.jinja");

  const std::string commit = std::exchange(hub.commit, "../x");
  EXPECT_THAT(rejection(), HasSubstr("is not a commit"));
  hub.commit = commit;

  hub.tamper = [](const MockRequest&, MockReply& reply) { reply.headers["X-Linked-Etag"] = "../x"; };
  EXPECT_THAT(rejection(), HasSubstr("cannot name a file"));
  EXPECT_THAT(files_in(cache.path()), IsEmpty());

  answer_all_with({302, {{"Location", "file://" + cache.write("local", "{}").string()}}});
  EXPECT_THAT(rejection(), HasSubstr("is not an HTTP server"));
  answer_all_with({302, {{"Location", "/again"}}});
  EXPECT_THAT(rejection(), HasSubstr("more than 10 redirects"));
}

TEST_F(HubTest, NorCanAnIndexThatTheHubSends) {
  const std::string name = "../../../../x.safetensors";
  hub.files["model.safetensors.index.json"] = R"({"weight_map": {"w": ")" + name + R"("}})";
  EXPECT_THAT(rejection(), HasSubstr("must lie inside the model's folder"));
}

TEST_F(HubTest, EachRefusalIsExplained) {
  source.revision = "nope";
  EXPECT_THAT(rejection(), HasSubstr("no such revision"));
  source.revision = "../main";
  EXPECT_THAT(rejection(), HasSubstr("--revision must be"));
  source = {.name = "models/mistyped"};
  EXPECT_THAT(rejection(),
              AllOf(HasSubstr("models/mistyped: it is neither a folder"), HasSubstr("HF_TOKEN")));
  source = {.name = "org/tiny", .cache_dir = cache.write("a-file", "")};
  EXPECT_THAT(rejection(), HasSubstr("Not a directory"));
  hub.files.erase(kWeights);
  EXPECT_THAT(rejection(), HasSubstr("has neither model.safetensors"));
  answer_all_with({403, {{"X-Error-Code", "GatedRepo"}}});
  EXPECT_THAT(rejection(), HasSubstr("gated: accept its terms at " + hub.front.url() + "/org/tiny"));
  answer_all_with({.body = "<html>"});
  EXPECT_THAT(rejection(), HasSubstr("listing is unusable"));
}

TEST_F(HubTest, APathNeverReachesTheHub) {
  source.name = cache.path();
  EXPECT_EQ(fetch(), cache.path());
  source.name = cache.write("model.gguf", "");
  EXPECT_THAT(rejection(), HasSubstr("is a file"));
  for (const std::string name :
       {"/absent", "./absent", "../absent", "a/b/c", "absent/", "~/absent", "a b", ""}) {
    source.name = name;
    EXPECT_THAT(rejection(), HasSubstr("there is no folder " + name));
  }
  EXPECT_THAT(hub.front.take_requests(), IsEmpty());
}

TEST_F(HubTest, ProgressIsABarOrPlainLines) {
  const auto shown = [&](HubSettings::Progress style) {
    fs::remove_all(repository());
    settings.progress = style;
    testing::internal::CaptureStderr();
    fetch();
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(shown(HubSettings::Progress::kBar),
              HasSubstr("\rmodel.safetensors      [####################] 100% of 1.0 kB"));
  EXPECT_THAT(shown(HubSettings::Progress::kLines),
              AllOf(HasSubstr("downloading model.safetensors: 100% of 1.0 kB"), Not(HasSubstr("\r"))));
}

// The settings in an environment that holds only `variables`.
HubSettings settings_with(std::vector<std::string> variables) {
  std::vector<char*> pointers(variables.size() + 1);
  for (size_t i = 0; i < variables.size(); ++i) pointers[i] = variables[i].data();
  char** const usual = std::exchange(environ, pointers.data());
  HubSettings settings = HubSettings::from_environment();
  environ = usual;
  return settings;
}

TEST(HubSettingsTest, TheMostSpecificVariablePlacesTheCache) {
  EXPECT_EQ(settings_with({"HOME=/h"}).cache, "/h/.cache/huggingface/hub");
  EXPECT_EQ(settings_with({"HOME=/h", "XDG_CACHE_HOME=/x"}).cache, "/x/huggingface/hub");
  EXPECT_EQ(settings_with({"HOME=/h", "XDG_CACHE_HOME=/x", "HF_HOME=~/f"}).cache, "/h/f/hub");
  EXPECT_EQ(settings_with({"HF_HOME=/f", "HUGGINGFACE_HUB_CACHE=/old"}).cache, "/old");
  EXPECT_EQ(settings_with({"HF_HOME=/f", "HUGGINGFACE_HUB_CACHE=/old", "HF_HUB_CACHE=/new"}).cache, "/new");
}

TEST(HubSettingsTest, TheTokenComesFromAVariableOrElseItsFile) {
  const test::ScratchFolder folder;
  const std::string home = "HF_HOME=" + folder.write("token", "in-file\r\n").parent_path().string();
  EXPECT_EQ(settings_with({home}).token, "in-file");
  EXPECT_EQ(settings_with({home, "HF_TOKEN=given"}).token, "given");
  EXPECT_EQ(settings_with({home, "HF_HUB_DISABLE_IMPLICIT_TOKEN=1"}).token, "");
}

TEST(HubSettingsTest, ReadsTheOtherVariablesAndSurvivesAbsurdTimeouts) {
  EXPECT_EQ(settings_with({"HF_ENDPOINT=http://127.0.0.1/m//"}).endpoint, "http://127.0.0.1/m");
  EXPECT_TRUE(settings_with({"TRANSFORMERS_OFFLINE=yEs"}).offline);
  EXPECT_FALSE(settings_with({"HF_HUB_OFFLINE=0"}).offline);
  EXPECT_EQ(settings_with({"REQUESTS_CA_BUNDLE=/ca"}).ca_file, "/ca");
  const std::pair<std::string, double> cases[] = {
      {"30", 30}, {"1500000000", 3600}, {"1e999", 3600}, {"0", 10}, {"-1", 10}, {"nan", 10}, {"soon", 10}};
  for (const auto& [text, seconds] : cases) {
    EXPECT_EQ(settings_with({"HF_HUB_ETAG_TIMEOUT=" + text}).metadata_timeout.count(), seconds) << text;
  }
}

}  // namespace
}  // namespace baton
