#include "launch/drafter_check.h"

#include "common/errors.h"
#include "common/log.h"
#include "worker/drafters/drafter_files.h"

namespace baton {
namespace {

std::string_view why_ignored(std::string_view key) {
  for (const char* loosens :
       {"verify_strategy", "max_candidate_len", "verify_window", "rejection_sample_method"}) {
    if (key == loosens) return "a draft is accepted only if it equals the token that is sampled";
  }
  if (key == "num_extra_cache_layer" || key == "num_gpu_block_expand_ratio")
    return "the drafter's share of the KV pool follows from its shape";
  return "baton has no use for it with this method";
}

void check_vocabulary(const std::string& name, const std::filesystem::path& folder, const ModelSpec& spec,
                      const ServedModel& model) {
  const auto refuse = [&](const std::string& reason) {
    reject("the draft model {} has another vocabulary than {}: {}", name, model.names.at(0), reason);
  };
  const int size = model.sampled_vocabulary();
  if (spec.vocab_size < size) refuse(fmt::format("it has {} tokens, not {}", spec.vocab_size, size));
  if (!Tokenizer::is_in(folder)) {
    if (spec.vocab_size == model.spec.vocab_size) return;
    refuse(fmt::format("it has no tokenizer, and a vocab_size of {}, not {}", spec.vocab_size,
                       model.spec.vocab_size));
  }
  const Tokenizer tokenizer = Tokenizer::from_folder(folder);
  if (tokenizer.size() < size)
    refuse(fmt::format("its tokenizer has {} tokens, not {}", tokenizer.size(), size));
  for (Token id = 0; id < size; ++id) {
    const std::string_view theirs = tokenizer.spelling(id), ours = model.tokenizer.spelling(id);
    if (theirs != ours) refuse(fmt::format("its token {} is '{}', not '{}'", id, theirs, ours));
  }
}

}  // namespace

void check_drafter(const Config& config, const ServedModel& model, const std::stop_token& stop) {
  const SpeculativeConfig& speculative = config.speculative;
  if (speculative.method == "none") return;
  if (model.pooling && speculative.method != "auto")
    reject("--speculative-config has the method {}, but the model only embeds", speculative.method);
  for (const std::string& key : speculative.ignored)
    log::warning("{} of --speculative-config is ignored: {}", key, why_ignored(key));
  if (!speculative.on_workers()) return;
  const std::filesystem::path folder = speculative.model.empty()
                                           ? model.folder
                                           : fetch_drafter(config, [&stop] { return stop.stop_requested(); });
  const ModelSpec spec = drafter_spec(config, model.spec);
  if (speculative.method == "draft_model") check_vocabulary(speculative.model, folder, spec, model);
}

// On a GPU, drafts keep steps from overlapping, and what that costs has not been measured.
Config with_default_drafter(Config config, const ServedModel& model) {
  if (std::string& method = config.speculative.method; method == "auto")
    method = config.device.device == "cpu" && !model.pooling ? "ngram" : "none";
  return config;
}

}  // namespace baton
