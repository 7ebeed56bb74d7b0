#include "launch/chat/chat.h"

#include <unistd.h>

#include <cstdlib>

#include "common/trim.h"
#include "launch/chat/conversation.h"
#include "launch/chat/keyboard.h"
#include "launch/client/terminal.h"

namespace baton::chat {
namespace {

using client::show;

constexpr std::string_view kFence = R"(""")";
constexpr std::string_view kHelp = R"(/system [TEXT]    sets the system prompt, or removes it
/set NAME VALUE   sets a request field, such as temperature 0.2; null removes it
/retry            asks for another reply to the last message
/undo             forgets the last turn
/clear            forgets all turns
/history          shows the conversation
/stats            shows the last reply's tokens and speed
/quit             leaves, as Ctrl-D does
A line of """ begins and ends a message of several lines. // at the start of a message sends one /.
Ctrl-C stops a reply.)";

/// Removes the first word from `text`.
std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  text = trimmed(text.substr(word.size()));
  return word;
}

/// Keeps the reply, which goes to standard output, apart from all else.
class Screen {
 public:
  void reply(std::string_view text) { put(stdout, text); }
  void aside(std::string_view text) { put(stderr, text); }
  void note(std::string_view text) {
    end_line();
    aside(text);
    end_line();
  }
  void end_line() {
    if (open_ != nullptr) show(std::exchange(open_, nullptr), "\n");
  }

 private:
  static bool takes_colour() {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread
    const char *term = std::getenv("TERM"), *refused = std::getenv("NO_COLOR");
    return ::isatty(STDERR_FILENO) != 0 && term != nullptr && term != std::string_view("dumb") &&
           (refused == nullptr || *refused == '\0');
  }

  void put(std::FILE* stream, std::string_view text) {
    if (open_ != stream) end_line();
    const bool faint = stream == stderr && colour_;
    if (faint) std::fputs("\x1b[2m", stderr);
    show(stream, text);
    if (faint) std::fputs("\x1b[0m", stderr);
    open_ = text.ends_with('\n') ? nullptr : stream;
  }

  bool colour_ = takes_colour();
  std::FILE* open_ = nullptr;  // the stream whose line has not ended
};

const Json& choose_model(const Json::Array& models, const std::string& name) {
  const auto found = name.empty()
                         ? models.begin()
                         : std::ranges::find(models, Json(name), [](const Json& one) { return one["id"]; });
  if (found == models.end())
    reject("--model-name is '{}', which the server does not list; it has '{}'", name,
           models[0]["id"].as_string());
  return *found;
}

class Chat {
 public:
  Chat(const Options& options, client::Server& server, const Json& model)
      : server_(server),
        context_(model["max_model_len"].is_int() ? model["max_model_len"].as_int() : 0),
        conversation_(server.endpoint(), model["id"].as_string(), context_) {
    conversation_.system_prompt = options.system_prompt;
    conversation_.fields = options.fields;
  }

  void answer_once(const std::string& message) {
    std::string input;
    while (const auto line = message == "-" ? keyboard_.read_line("") : std::nullopt) input += *line + '\n';
    if (!input.empty()) input.pop_back();
    ask(message == "-" ? input : message);
  }

  void converse() {
    const bool interactive = Keyboard::is_interactive();
    if (interactive) client::catch_signal(SIGINT);
    while (!leaving_) {
      client::caught_signal = 0;
      const std::optional<std::string> line = keyboard_.read_line("> ");
      if (!line) return;
      try {
        client::caught_signal != 0 ? screen_.note("Ctrl-D or /quit leaves.") : take(*line);
      } catch (const std::runtime_error& error) {
        if (!interactive) throw;
        screen_.note(fmt::format("Error: {}", error.what()));
        server_.check_alive();
      }
    }
  }

 private:
  void take(const std::string& line) {
    std::string_view text = trimmed(line);
    if (text.empty()) return;
    if (text == kFence) {
      ask_lines();
    } else if (text.starts_with('/') && !text.starts_with("//")) {
      const std::string_view command = take_word(text);
      obey(command, text);
    } else {
      ask(text.starts_with('/') ? std::string(text.substr(1)) : line);
    }
  }

  void ask_lines() {
    std::string message;
    for (;;) {
      const std::optional<std::string> line = keyboard_.read_line(". ");
      if (client::caught_signal != 0) return;
      if (!line || trimmed(*line) == kFence) break;
      message += *line + '\n';
    }
    if (!message.empty()) ask(message.substr(0, message.size() - 1));
  }

  Outcome::End ask(const std::string& message) {
    bool silent = true;
    const Listener listener{
        .text = [&](std::string_view text) { silent = false, screen_.reply(text); },
        .reasoning = [this](std::string_view text) { screen_.aside(text); },
        .forgotten =
            [this](size_t turns) {
              screen_.note(fmt::format("[The context is filling up, so the oldest {} forgotten.]",
                                       turns == 1 ? "turn is" : fmt::format("{} turns are", turns)));
            },
        .wants_to_stop = [] { return client::caught_signal != 0; }};
    try {
      last_ = conversation_.ask(message, listener);
    } catch (const std::runtime_error&) {
      screen_.end_line();
      throw;
    }
    if (silent) screen_.reply("\n");
    screen_.end_line();
    if (last_.end == Outcome::End::kStopped) screen_.note("[Stopped.]");
    if (last_.end == Outcome::End::kCutShort) {
      const bool full = context_ > 0 && last_.prompt_tokens >= context_ - last_.reply_tokens;
      screen_.note(full ? "[Cut short: the context is full.]" : "[Cut short by max_tokens.]");
    }
    return last_.end;
  }

  void obey(std::string_view command, std::string_view rest) {
    std::vector<Turn>& turns = conversation_.turns;
    if (command == "/system") {
      conversation_.system_prompt = rest;
    } else if (command == "/set") {
      set_field(rest);
    } else if (command == "/retry" || command == "/undo") {
      if (turns.empty()) reject("there is no turn to {}", command.substr(1));
      command == "/undo" ? turns.pop_back() : retry();
    } else if (command == "/clear") {
      turns.clear();
    } else if (command == "/history") {
      show_history();
    } else if (command == "/stats") {
      show_statistics();
    } else if (command == "/help" || command == "/?") {
      screen_.note(kHelp);
    } else if (command == "/quit" || command == "/exit") {
      leaving_ = true;
    } else {
      reject("there is no command {}; /help lists them, and // sends a message that begins with /", command);
    }
  }

  /// The old reply stays unless a new one comes.
  void retry() {
    std::vector<Turn>& turns = conversation_.turns;
    const std::vector<Turn> before = turns;
    turns.pop_back();
    try {
      if (ask(before.back().message) == Outcome::End::kStopped) turns = before;
    } catch (const std::runtime_error&) {
      turns = before;
      throw;
    }
  }

  void set_field(std::string_view text) {
    const std::string_view name = take_word(text);
    if (name.empty()) return screen_.note(conversation_.fields.dump());
    if (text.empty()) reject("/set {} needs a value, in JSON", name);
    for (const std::string_view own : {"model", "messages", "n", "stream", "stream_options"}) {
      if (name == own) reject("/set cannot change {}", name);
    }
    conversation_.fields.set(name, Json::parse(text));
  }

  void show_history() {
    if (!conversation_.system_prompt.empty()) screen_.note("system: " + conversation_.system_prompt);
    for (const Turn& turn : conversation_.turns) {
      screen_.note("user: " + turn.message);
      screen_.note("assistant: " + turn.reply);
    }
  }

  void show_statistics() {
    if (last_.reply_tokens <= 0) return screen_.note("There are no figures for the last reply.");
    const double writing = std::max(last_.seconds - last_.first_seconds, 1e-6);
    screen_.note(fmt::format("{} tokens of prompt in {:.2f} s, then {} of reply at {:.1f} a second{}",
                             last_.prompt_tokens, last_.first_seconds, last_.reply_tokens,
                             static_cast<double>(last_.reply_tokens - 1) / writing,
                             context_ > 0 ? fmt::format("; the context holds {}", context_) : ""));
  }

  client::Server& server_;
  int64_t context_;
  Conversation conversation_;
  Keyboard keyboard_;
  Screen screen_;
  Outcome last_;
  bool leaving_ = false;
};

}  // namespace

void run_chat(const Options& options, const client::Serve& serve) {
  const bool greets = Keyboard::is_interactive() && !options.quick;
  if (greets && options.endpoint.url.empty()) Screen().note("Loading the model...");
  client::Server server(options.endpoint, serve);
  const Json& model = choose_model(server.models(), options.model_name);
  if (greets) {
    Screen().note(
        fmt::format("This is {}. /help lists the commands, Ctrl-C stops a reply, and Ctrl-D leaves.",
                    model["id"].as_string()));
  }
  Chat chat(options, server, model);
  options.quick ? chat.answer_once(*options.quick) : chat.converse();
}

}  // namespace baton::chat
