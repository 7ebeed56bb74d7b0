// The routes of `baton serve` as calls, with no socket. A body and its reply are the JSON of the HTTP API,
// with the same defaults, chat templates and bits.
//
//   LLM llm("HuggingFaceTB/SmolLM2-135M-Instruct", {"--dtype=float32"});
//   std::string reply = llm.call("/v1/completions", R"({"prompt": "Once upon", "max_tokens": 8})");
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "baton/start_options.h"

namespace baton {

/// Any thread may call any method.
class BATON_API LLM {
  class Server;

 public:
  struct Reply {
    size_t call = 0;    // as Batch::add returned it
    std::string json;   // the reply's body; with "stream": true, one chunk
    std::string error;  // not empty: the call has failed, there is no JSON, and nothing more comes of it
  };

  /// Any number of calls that run side by side. One thread at a time may use it. It may outlive its LLM.
  class BATON_API Batch {
   public:
    explicit Batch(const LLM& llm);
    Batch(const Batch&) = delete;
    Batch& operator=(const Batch&) = delete;
    /// Aborts.
    ~Batch();

    /// Checks a call of /v1/completions, /v1/chat/completions or /v1/embeddings, and returns its index.
    /// It starts in `next`, when the engine's queue has room.
    size_t add(std::string_view route, std::string_view body);
    /// Waits for replies, and takes all that are ready. Returns none once every call has ended.
    std::vector<Reply> next(const WaitHook& while_waiting = {});
    /// Ends every call that has been added, with no further reply.
    void abort();

   private:
    class Calls;
    std::unique_ptr<Calls> calls_;
  };

  /// `model` is a checkpoint's folder or a Hugging Face hub id, and `flags` are those of `baton serve`.
  /// Returns when it is loaded.
  explicit LLM(const std::string& model, const std::vector<std::string>& flags = {},
               const StartOptions& start = {});
  LLM(const LLM&) = delete;
  LLM& operator=(const LLM&) = delete;
  /// Closes.
  ~LLM();

  /// Returns the whole reply of a route that a Batch takes, or of /tokenize or /detokenize. With
  /// --dynamic-load-weight there is also /v1/update_weights, which returns {"version", "system_fingerprint"}
  /// and does not call `while_waiting`.
  std::string call(std::string_view route, std::string_view body, const WaitHook& while_waiting = {});
  /// The text of /metrics.
  std::string metrics() const;

  /// Returns when the workers are gone. Calls that are under way fail, and so do later ones. It may be called
  /// again.
  void close();

 private:
  std::shared_ptr<Server> server_;
};

}  // namespace baton
