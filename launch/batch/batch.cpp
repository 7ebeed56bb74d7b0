#include "launch/batch/batch.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "launch/batch/output.h"
#include "launch/batch/sender.h"
#include "launch/client/terminal.h"

namespace baton::batch {
namespace {

using namespace std::chrono_literals;

constexpr int kSomeFailed = 3, kSignalled = 128;
constexpr int kFailuresShown = 10;

std::string as_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole >= 3600) return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
  return whole >= 60 ? fmt::format("{} min {:02} s", whole / 60, whole % 60)
                     : fmt::format("{:.1f} s", seconds);
}

/// On a terminal a bar, and otherwise a line now and then.
class Progress {
 public:
  explicit Progress(const Earlier& earlier)
      : total_(std::ssize(earlier.done)),
        earlier_(earlier.succeeded + earlier.failed),
        done_(earlier_),
        failed_(earlier.failed),
        fingerprint_(earlier.fingerprint) {}

  bool finished() const { return done_ == total_; }
  int64_t failed() const { return failed_; }
  void start_clock() { began_ = shown_at_ = Clock::now(); }

  void count(const Result& result) {
    ++done_;
    prompt_tokens_ += result.prompt_tokens;
    output_tokens_ += result.output_tokens;
    if (!result.failure.empty()) {
      ++failed_;
      if (++new_failures_ <= kFailuresShown) say(fmt::format("line {}: {}", result.line, result.failure));
      if (new_failures_ == kFailuresShown + 1) say("more lines have failed; the output has the reasons");
    }
    if (!result.fingerprint.empty() && !fingerprint_.empty()) {
      const std::string before = std::exchange(fingerprint_, {});
      if (before != result.fingerprint)
        say(fmt::format("warning: the earlier results have the system_fingerprint {}, and these have {}",
                        before, result.fingerprint));
    }
  }

  void show() {
    if (Clock::now() - shown_at_ < (bar_ ? 100ms : 30s) && (drawn_ || !bar_)) return;
    shown_at_ = Clock::now();
    std::string figures = fmt::format("{}/{}, {} failed", done_, total_, failed_);
    if (done_ > earlier_) {
      figures += fmt::format(", {:.0f} tokens/s, {} left", (prompt_tokens_ + output_tokens_) / seconds(),
                             as_duration(seconds() * (total_ - done_) / (done_ - earlier_)));
    }
    if (!bar_) return say(figures);
    constexpr int kBarColumns = 20;
    winsize window{};
    const bool sized = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
    const std::string line =
        fmt::format("[{:.<{}}] {}", std::string(kBarColumns * done_ / total_, '#'), kBarColumns, figures);
    std::fputs(fmt::format("\r{}\x1b[K", line.substr(0, (sized ? window.ws_col : 80) - 1)).c_str(), stderr);
    drawn_ = true;
  }

  /// A closed standard error does not stop the batch.
  void say(std::string_view line) {
    if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
    std::fputs((client::printable(line) + '\n').c_str(), stderr);
  }

  void summarise(const Output& output) {
    say(fmt::format("{} of {} results are in {}: {} succeeded, {} failed", done_, total_, output.name(),
                    done_ - failed_, failed_));
    if (done_ > earlier_) {
      say(fmt::format("this run added {} in {}, with {} tokens of prompts and {} of output", done_ - earlier_,
                      as_duration(seconds()), prompt_tokens_, output_tokens_));
    }
    if (!output.resumable()) return;
    if (!finished()) return say("the same command goes on from there");
    if (failed_ > 0) say("run it again after mending lines of the input, or with --retry-failed");
  }

 private:
  double seconds() const {
    return std::max(1e-3, std::chrono::duration<double>(Clock::now() - began_).count());
  }

  const int64_t total_, earlier_;
  int64_t done_, failed_, new_failures_ = 0, prompt_tokens_ = 0, output_tokens_ = 0;
  std::string fingerprint_;  // of the earlier results, until a new one has been compared with it
  const bool bar_ = ::isatty(STDERR_FILENO) != 0;
  bool drawn_ = false;
  Clock::time_point began_, shown_at_;
};

/// Results of two models in one file are more often a slip than a wish.
void check_same_model(const Options& options, const Output& output) {
  const std::string& earlier = output.earlier().model;
  if (earlier.empty() || options.own_model.empty() || earlier == options.own_model) return;
  reject(
      "{} has results of the model '{}', not '{}'; give another --output-file or, if it is the same model, "
      "that name as --served-model-name",
      output.name(), earlier, options.own_model);
}

/// Returns when all is done, or a signal has come.
void run_rest(const Options& options, client::Server& server, Input& input, Output& output,
              Progress& progress) {
  client::catch_signal(SIGINT);
  client::catch_signal(SIGTERM);
  progress.start_clock();
  Sender sender(options, server.endpoint());
  const std::vector<bool>& done = output.earlier().done;
  for (size_t read = 0; !progress.finished() && client::caught_signal == 0; progress.show()) {
    for (; read < done.size() && sender.has_room(); ++read) {
      if (Request request = input.next(); !done[read]) sender.add(std::move(request));
    }
    sender.work(0.1);
    while (const std::optional<Result> result = sender.take()) {
      output.append(result->text);
      progress.count(*result);
    }
    server.check_alive();
  }
}

}  // namespace

int run_batch(const Options& options, const client::Serve& serve) {
  for (const int as_error : {SIGPIPE, SIGXFSZ}) std::signal(as_error, SIG_IGN);
  Input input(options.input);
  Output output(options.output, input, options.retry_failed);
  check_same_model(options, output);
  Progress progress(output.earlier());
  std::optional<client::Server> server;
  if (!progress.finished()) server.emplace(options.endpoint, serve);
  output.prepare();
  try {
    if (server) run_rest(options, *server, input, output, progress);
    output.finish();
  } catch (const std::exception&) {
    progress.summarise(output);
    throw;
  }
  progress.summarise(output);
  if (!progress.finished()) return kSignalled + client::caught_signal;
  return progress.failed() > 0 ? kSomeFailed : 0;
}

}  // namespace baton::batch
