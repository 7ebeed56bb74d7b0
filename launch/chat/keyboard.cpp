// The only file that includes libedit.
#include "launch/chat/keyboard.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <iostream>

#include "launch/client/terminal.h"

namespace baton::chat {

/// The history lasts as long as the process, so that nothing typed reaches a disk.
struct Keyboard::Editor {
  static constexpr int kHistoryLines = 1000;

  Editor() {
    BATON_CHECK(line != nullptr && past != nullptr);
    HistEvent event{};
    history(past.get(), &event, H_SETSIZE, kHistoryLines);
    history(past.get(), &event, H_SETUNIQUE, 1);
    el_set(line.get(), EL_HIST, history, past.get());
    el_set(line.get(), EL_CLIENTDATA, this);
    el_set(line.get(), EL_PROMPT, &prompt_of);
    el_set(line.get(), EL_EDITOR, "emacs");
    el_set(line.get(), EL_SIGNAL, 1);  // it restores the terminal, and then passes the signal on
    el_set(line.get(), EL_BIND, "^I", "ed-insert", nullptr);
    el_set(line.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(line.get(), EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_set(line.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    el_source(line.get(), nullptr);  // ~/.editrc
  }

  static const char* prompt_of(EditLine* line) {
    void* self = nullptr;
    el_get(line, EL_CLIENTDATA, &self);
    return static_cast<Editor*>(self)->prompt;
  }

  std::optional<std::string> read() {
    int count = 0;
    const char* typed = el_gets(line.get(), &count);
    if (typed == nullptr) {
      client::show(stdout, "\n");
      return client::caught_signal != 0 ? std::optional<std::string>("") : std::nullopt;
    }
    std::string text = typed;
    if (text.ends_with('\n')) text.pop_back();
    if (HistEvent event{}; !text.empty()) history(past.get(), &event, H_ENTER, text.c_str());
    return text;
  }

  std::unique_ptr<History, decltype(&history_end)> past{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> line{el_init("baton", stdin, stdout, stderr), el_end};
  const char* prompt = "";
};

Keyboard::Keyboard() {
  if (!is_interactive()) return;
  // In the plain C locale of a container, libedit would drop all but ASCII.
  std::setlocale(LC_CTYPE, "C.UTF-8");  // NOLINT(concurrency-mt-unsafe): there is no other thread
  editor_ = std::make_unique<Editor>();
}

Keyboard::~Keyboard() = default;

bool Keyboard::is_interactive() { return ::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0; }

std::optional<std::string> Keyboard::read_line(const char* prompt) {
  if (editor_) {
    editor_->prompt = prompt;
    return editor_->read();
  }
  std::string text;
  if (!std::getline(std::cin, text)) return std::nullopt;
  if (std::exchange(first_, false) && text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.ends_with('\r')) text.pop_back();
  return text;
}

}  // namespace baton::chat
