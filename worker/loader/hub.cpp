#include "worker/loader/hub.h"

#include <algorithm>
#include <cctype>

#include "common/log.h"
#include "worker/loader/hub_cache.h"
#include "worker/loader/hub_client.h"
#include "worker/loader/hub_progress.h"
#include "worker/loader/safetensors_index.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct Cancelled {};

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_name_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

bool is_hub_id(std::string_view name) {
  const size_t slash = name.find('/');
  return is_name_part(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_name_part(name.substr(slash + 1)));
}

bool is_settings_file(std::string_view name) {
  constexpr std::string_view kNames[] = {"config.json",
                                         "generation_config.json",
                                         "tokenizer.json",
                                         "tokenizer_config.json",
                                         "special_tokens_map.json",
                                         "chat_template.jinja",
                                         "chat_template.json",
                                         "modules.json",
                                         "sentence_bert_config.json"};
  return std::ranges::count(kNames, name) > 0 || name.ends_with("Pooling/config.json") ||
         (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja"));
}

// These are read only where there is no tokenizer.json.
bool is_sentencepiece_file(std::string_view name) {
  return name == "tokenizer.model" || name == "added_tokens.json";
}

bool has_tokenizer(const auto& has) { return has("tokenizer.json") || has("tokenizer.model"); }

// The index, if the folder has one, names the shards.
std::vector<std::string> weight_files(const fs::path& folder) {
  if (!is_there(folder / kSafetensorsIndexFile)) return {kSafetensorsFile};
  std::vector<std::string> names;
  for (const auto& shard : read_safetensors_index(folder / kSafetensorsIndexFile))
    names.push_back(shard.first);
  return names;
}

class Fetch {
 public:
  Fetch(const ModelSource& source, const HubSettings& settings)
      : source_(source),
        settings_(settings),
        cache_(source.cache_dir.empty() ? settings.cache : fs::path(source.cache_dir), source.name) {}
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;

  fs::path run() {
    const std::optional<std::string> known = cache_.commit_of(source_.revision);
    fs::path cached = cache_.snapshot(known.value_or(""));
    const std::optional<std::string> missing = known ? first_missing(cached) : "revision " + source_.revision;
    if (settings_.offline && missing) {
      reject("it is no folder here, HF_HUB_OFFLINE is set, and the cache lacks its {}", *missing);
    }
    // Another tool may have left the weights without the tokenizer: the hub is then worth waiting for.
    const bool complete =
        !missing && has_tokenizer([&](const char* name) { return is_there(cached / name); });
    if (settings_.offline || (complete && is_commit(source_.revision))) return cached;

    HubClient hub(settings_, source_.name, poll_);
    HubListing listing;
    try {
      listing = hub.list(source_.revision, complete ? std::optional(settings_.update_timeout) : std::nullopt);
    } catch (const InputError& error) {
      if (missing) throw;
      log::warning("using the cached {} without checking for a newer one: {}", source_.name, error.what());
      return cached;
    }
    download_snapshot(hub, listing);
    remember(listing.commit);
    return cache_.snapshot(listing.commit);
  }

 private:
  std::optional<std::string> missing_main_file(const auto& has) const {
    if (source_.weights || source_.config)
      return has("config.json") ? std::nullopt : std::optional("config.json");
    return has_tokenizer(has) ? std::nullopt : std::optional("tokenizer.json or tokenizer.model");
  }

  std::optional<std::string> first_missing(const fs::path& folder) const {
    const auto has = [&](std::string_view name) { return is_there(folder / name); };
    const std::vector<std::string> weights =
        source_.weights ? weight_files(folder) : std::vector<std::string>();
    const auto found = std::ranges::find_if_not(weights, has);
    return found == weights.end() ? missing_main_file(has) : *found;
  }

  void download_snapshot(HubClient& hub, const HubListing& listing) {
    const auto listed = [&](std::string_view name) { return std::ranges::count(listing.files, name) > 0; };
    if (const auto missing = missing_main_file(listed)) reject("it has no {}", *missing);
    if (source_.weights && !listed(kSafetensorsIndexFile) && !listed(kSafetensorsFile)) {
      reject("it has neither {} nor {}, and weights in other formats are not read", kSafetensorsFile,
             kSafetensorsIndexFile);
    }
    for (const std::string& name : listing.files) {
      if (is_settings_file(name) || (is_sentencepiece_file(name) && !listed("tokenizer.json")) ||
          (source_.weights && name == kSafetensorsIndexFile)) {
        provide(hub, listing.commit, name);
      }
    }
    if (!source_.weights) return;
    for (const std::string& name : weight_files(cache_.snapshot(listing.commit)))
      provide(hub, listing.commit, name);
  }

  void provide(HubClient& hub, const std::string& commit, const std::string& name) try {
    const fs::path pointer = cache_.snapshot(commit) / name;
    if (is_there(pointer)) return;
    if (!std::exchange(announced_, true))
      log::info("fetching {} into {}", source_.name, cache_.snapshot(commit).string());
    const HubFile file = hub.describe(commit, name);
    const FileDescriptor lock = cache_.lock(file.etag, settings_.lock_timeout, poll_);
    if (!is_there(pointer) && !is_there(cache_.blob(file.etag))) download(hub, file);
    cache_.link(commit, name, file.etag);
  } catch (const InputError& error) {
    reject("{}: {}", name, error.what());
  }

  // A wrong checksum gets a second try from the first byte, since an earlier run may have left bad bytes.
  void download(HubClient& hub, const HubFile& file) {
    PartialBlob blob(cache_.blob(file.etag));
    for (int attempt = 0; attempt < 2; ++attempt) {
      DownloadProgress progress(settings_.progress, file.name, blob.size(), file.size.value_or(0));
      hub.download(file, blob, [&](int64_t done) { progress.update(done); });
      if (blob.matches_checksum(poll_)) return blob.finish();
      blob.clear();
    }
    reject("what arrived does not match the checksum {}", file.etag);
  }

  // Last of all, so that a download that is cut short leaves the earlier snapshot in use.
  void remember(const std::string& commit) const try {
    cache_.set_commit(source_.revision, commit);
  } catch (const std::system_error& error) {
    log::warning("{}", error.what());  // a read-only cache may still hold every file
  }

  const ModelSource& source_;
  const HubSettings& settings_;
  HubCache cache_;
  bool announced_ = false;
  std::function<void()> poll_ = [this] {
    if (source_.cancelled && source_.cancelled()) throw Cancelled();
  };
};

}  // namespace

fs::path fetch_model(const ModelSource& source, const HubSettings& settings) {
  std::error_code ignored;
  if (fs::is_directory(source.name, ignored)) return source.name;
  if (is_there(source.name)) reject("{} is a file; give the folder that holds config.json", source.name);
  if (!is_hub_id(source.name))
    reject("there is no folder {}, and it is not a hub id of the form ORG/NAME", source.name);
  if (!stays_inside_folder(source.revision))
    reject("--revision must be a branch, tag or commit, not '{}'", source.revision);
  try {
    return Fetch(source, settings).run();
  } catch (const Cancelled&) {
    reject("the download of {} was cancelled; the next one resumes it", source.name);
  } catch (const std::runtime_error& error) {
    reject("cannot fetch {}: {}", source.name, error.what());
  }
}

}  // namespace baton
