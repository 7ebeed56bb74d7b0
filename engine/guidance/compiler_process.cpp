#include "engine/guidance/compiler_process.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "comm/wire.h"
#include "common/children.h"
#include "common/errors.h"
#include "common/write_file.h"
#include "engine/guidance/grammar.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr int kSocketDescriptor = kFirstPassedDescriptor;
constexpr auto kStartLimit = 60s;
constexpr size_t kMaxReasonBytes = 600;

// A message is its kind, and a file in memory with its text. Ours are the vocabulary, then for each grammar
// its kind's digit and kAnyWhitespace or kNoWhitespace. Each gets one of these answers.
constexpr char kAnyWhitespace = 'w', kNoWhitespace = '-';
constexpr std::string_view kDone = "done", kRefused = "refused", kSpent = "spent";

bool send_text(const ControlSocket& socket, std::string_view kind, std::string_view text) {
  const FileDescriptor file(::memfd_create("baton-grammar", MFD_CLOEXEC));
  if (!file) throw_errno("cannot make a file for a grammar");
  write_at(file, 0, std::as_bytes(std::span(text)));
  return socket.send(kind, std::array{file.get()}, Clock::now() + kStartLimit);
}

std::string text_of(const ControlSocket::Message& message) {
  if (message.descriptors.empty()) throw std::runtime_error("no descriptor is left to read a grammar with");
  const int file = message.descriptors.front().get();
  std::string text(std::max<off_t>(::lseek(file, 0, SEEK_END), 0), '\0');
  if (::pread(file, text.data(), text.size(), 0) != std::ssize(text)) throw_errno("cannot read a grammar");
  return text;
}

/// A compile looks at no socket. And the kernel's signal would come when the *thread* that started us ends.
void end_with_engine() {
  std::thread([] {
    for (pollfd hang_up{.fd = kSocketDescriptor}; ::poll(&hang_up, 1, -1) <= 0;) continue;
    ::_exit(0);
  }).detach();
}

void limit_memory() {
  const rlim_t mapped = std::stoull(read_text_file("/proc/self/statm")) * ::sysconf(_SC_PAGESIZE);
  const rlimit memory{mapped + kMaxCompilerBytes, mapped + kMaxCompilerBytes}, no_core{0, 0};
  ::setrlimit(RLIMIT_AS, &memory);  // fails only where a tighter limit holds
  ::setrlimit(RLIMIT_CORE, &no_core);
}

std::pair<std::string_view, std::string> answer(GrammarBackend& backend,
                                                const ControlSocket::Message& order) {
  try {
    std::string compiled = backend.compile(static_cast<Constraint::Kind>(order.bytes.at(0) - '0'),
                                           Json::parse(text_of(order)), order.bytes.at(1) == kAnyWhitespace);
    if (compiled.size() <= kMaxCompiledBytes) return {kDone, std::move(compiled)};
    return {kRefused, fmt::format("it is too large: compiled, it passes {} MiB", kMaxCompiledBytes >> 20)};
  } catch (const std::bad_alloc&) {
    return {kSpent, fmt::format("it is too large: compiling it takes over {} MiB", kMaxCompilerBytes >> 20)};
  } catch (const std::exception& error) {
    return {kRefused, std::string(error.what()).substr(0, kMaxReasonBytes)};
  }
}

}  // namespace

CompilerProcess::CompilerProcess(const std::string& program, std::pair<ControlSocket, ControlSocket> ends)
    : socket_(std::move(ends.first)),
      pid_(spawn_child(program, {"grammar"}, std::array{ends.second.descriptor()},
                       "cannot start the grammar compiler")) {}

CompilerProcess::CompilerProcess(const std::string& program, const std::vector<std::string>& vocabulary)
    : CompilerProcess(program, ControlSocket::make_pair()) {
  send_text(socket_, "vocabulary", wire::encode(vocabulary));
}

CompilerProcess::~CompilerProcess() {
  if (!kill_child(pid_)) return;
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;
}

std::optional<ControlSocket::Message> CompilerProcess::await(Deadline deadline,
                                                             const std::function<void()>& meanwhile) const {
  for (;; meanwhile()) {
    const bool last_look = socket_.peer_closed() || Clock::now() >= deadline;
    std::optional<ControlSocket::Message> message = socket_.receive(std::min(deadline, Clock::now() + 100ms));
    if (message || last_look) return message;
  }
}

std::string CompilerProcess::compile(Constraint::Kind kind, const std::string& text, bool any_whitespace,
                                     std::chrono::duration<double> limit,
                                     const std::function<void()>& meanwhile) {
  idle_ = false;
  if (!std::exchange(ready_, true) && !await(Clock::now() + kStartLimit, meanwhile))
    throw std::runtime_error("the grammar compiler did not start");
  const std::string order{static_cast<char>('0' + static_cast<int>(kind)),
                          any_whitespace ? kAnyWhitespace : kNoWhitespace};
  send_text(socket_, order, text);
  const auto reply = await(Clock::now() + std::chrono::duration_cast<Clock::duration>(limit), meanwhile);
  if (!reply && socket_.peer_closed()) reject("it is too deeply nested or too large: its compiler died");
  if (!reply) reject("it is too complex: it did not compile in {} s (--grammar-timeout)", limit.count());
  idle_ = reply->bytes != kSpent;
  if (reply->bytes != kDone) reject("{}", text_of(*reply));
  return text_of(*reply);
}

int run_compiler_process() {
  int type = 0;
  socklen_t size = sizeof type;
  if (::getsockopt(kSocketDescriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_SEQPACKET)
    reject("'baton grammar' is started by 'baton serve', and cannot be run by hand");
  ::prctl(PR_SET_NAME, "baton");  // it would be "exe" when started as /proc/self/exe
  end_with_engine();
  const ControlSocket socket{FileDescriptor(kSocketDescriptor)};
  std::unique_ptr<GrammarBackend> backend;
  while (true) {
    const std::optional<ControlSocket::Message> order = socket.receive(Clock::now() + 1h);
    if (!order) continue;
    if (backend) {
      const auto [kind, text] = answer(*backend, *order);
      send_text(socket, kind, text);
    } else {
      backend = make_grammar_backend(wire::decode<std::vector<std::string>>(text_of(*order)));
      limit_memory();
      socket.send(kDone);
    }
  }
}

}  // namespace baton
