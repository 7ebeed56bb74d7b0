// Finds tool calls in an answer, and passes their arguments on as they come.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "engine/text/output/json_scanner.h"
#include "engine/text/output/pieces.h"
#include "engine/text/output/syntax.h"

namespace baton {

struct CallRules {
  const CallSyntax* syntax = nullptr;
  std::set<std::string, std::less<>> names;  // what names any other tool is no call
  bool parallel = true;                      // otherwise only the first call is one
};

/// Drops what frames a call: tags, the object around the arguments, and the space before it. Whatever turns
/// out to be no call is content, as is all from the byte at which a call's arguments stop being JSON.
/// It takes time linear in the text.
class CallParser {
 public:
  /// `rules` must outlive this.
  explicit CallParser(const CallRules& rules);

  void push(std::string_view text, OutputPieces& pieces);
  /// Gives what was held back.
  void finish(OutputPieces& pieces);

 private:
  enum class State {
    kText,
    kGap,        // where a call's object may begin
    kClosing,    // in the closing tag
    kHead,       // in the object, before it is known to be a call
    kArguments,  // the call has been announced
    kTail,       // in the object, after the arguments
  };

  void feed(char byte, OutputPieces& pieces);
  void feed_text(char byte, OutputPieces& pieces);
  void feed_gap(char byte, OutputPieces& pieces);
  void feed_closing(char byte, OutputPieces& pieces);
  void feed_head(char byte, OutputPieces& pieces);
  void feed_arguments(char byte, OutputPieces& pieces);
  void feed_tail(char byte, OutputPieces& pieces);

  bool announce_from_head(OutputPieces& pieces);
  bool announce_whole(OutputPieces& pieces);
  void announce(const std::string& name, OutputPieces& pieces);
  void add_content(std::string_view text, OutputPieces& pieces);
  void give_up(OutputPieces& pieces);
  void feed_again(State state, char byte, OutputPieces& pieces);

  const CallRules* rules_;
  State state_;
  TagFinder opening_;
  JsonScanner scanner_;
  std::string tag_, gap_, object_;  // held back, in this order, until they prove to frame a call or not
  size_t closing_matched_ = 0;
  bool tagged_ = false;        // an opening tag has been seen
  bool seen_object_ = false;   // among the members of this head
  bool follows_call_ = false;  // with no content since
  bool called_ = false;
};

}  // namespace baton
