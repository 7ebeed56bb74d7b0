// A reply as the Responses and Messages APIs both see it: blocks of reasoning, text and calls, one open at a
// time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/http/openai/reply.h"
#include "engine/http/reply_versions.h"

namespace baton {

/// For a call with one choice. The `on_` methods send a stream's events, and are not called for a body.
class BlockReply : public ReplyFormat {
 public:
  BlockReply(openai::ReplyOptions options, Tokenizer tokenizer);

  std::string events(size_t request, RequestUpdate update) final;
  std::string closing_events() final;
  std::string body(std::vector<RequestUpdate> joined) final;
  bool holds_tokens_back() const final { return false; }

 protected:
  struct Block {
    enum class Kind { kReasoning, kText, kCall };
    enum class State { kOpen, kWhole, kBroken };

    Kind kind = Kind::kText;
    std::string name;  // of a call
    std::string text;  // of a call, its arguments
    State state = State::kOpen;
  };

  struct Usage {
    size_t prompt = 0, cached = 0, output = 0,
           reasoning = 0;  // tokens; `cached` only if it is to be reported
  };

  /// When the first token has come.
  virtual void on_start() = 0;
  /// These three are about the last block. `more` has been added to its text.
  virtual void on_open() = 0;
  virtual void on_growth(const std::string& more) = 0;
  virtual void on_close() = 0;
  virtual void on_end() = 0;
  /// The reply so far.
  virtual Json snapshot() const = 0;

  static std::string event(std::string_view type, Json::Object members);
  void send(std::string_view type, Json::Object members) { events_ += event(type, std::move(members)); }
  /// Adds the numerics id and the weights' versions.
  void stamp(Json& object) const;
  /// For a block, or for the call that it is.
  std::string id_of(std::string_view prefix, size_t block) const {
    return options_.part_id(prefix, 0, block);
  }

  const openai::ReplyOptions& options() const { return options_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  Usage usage() const;
  bool started() const { return started_; }
  std::optional<FinishReason> finish() const { return finish_; }
  const std::optional<std::string>& stop_string() const { return stop_string_; }
  bool has_whole_call() const { return parser_.has_whole_call(); }

 private:
  void take(const RequestUpdate& update);
  void add(const OutputPiece& piece);
  void open(Block::Kind kind, const std::string& name = "");
  void close(bool cut_short = false);
  void set_closed(Block::State state);
  bool has_open_block() const { return !blocks_.empty() && blocks_.back().state == Block::State::kOpen; }

  const openai::ReplyOptions options_;
  const Tokenizer tokenizer_;
  OutputParser parser_;
  ReplyVersions versions_;
  std::vector<Block> blocks_;
  size_t cached_tokens_ = 0, output_tokens_ = 0;
  std::optional<FinishReason> finish_;
  std::optional<std::string> stop_string_;
  bool streams_ = true, started_ = false;
  std::string events_;
};

}  // namespace baton
