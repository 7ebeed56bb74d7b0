#include "engine/guidance/compiler_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>
#include <thread>

#include "comm/wire.h"
#include "common/errors.h"
#include "engine/guidance/grammar.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr int kSocketDescriptor = 3;
constexpr auto kStartLimit = 60s;
constexpr size_t kMaxReasonBytes = 600;

// A message is its kind, and a file in memory with its text. Ours are the vocabulary, then for each grammar
// its kind's digit and kAnyWhitespace or kNoWhitespace. Each gets one of these answers.
constexpr char kAnyWhitespace = 'w', kNoWhitespace = '-';
constexpr std::string_view kDone = "done", kRefused = "refused", kSpent = "spent";

bool send_text(const ControlSocket& socket, std::string_view kind, std::string_view text) {
  const FileDescriptor file(::memfd_create("baton-grammar", MFD_CLOEXEC));
  if (!file) throw_errno("cannot make a file for a grammar");
  while (!text.empty()) {
    const ssize_t written = ::write(file.get(), text.data(), text.size());
    if (written < 0 && errno != EINTR) throw_errno("cannot write a grammar");
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return socket.send(kind, std::array{file.get()}, Clock::now() + kStartLimit);
}

std::string text_of(const ControlSocket::Message& message) {
  if (message.descriptors.empty()) throw std::runtime_error("no descriptor is left to read a grammar with");
  const int file = message.descriptors.front().get();
  std::string text(std::max<off_t>(::lseek(file, 0, SEEK_END), 0), '\0');
  if (::pread(file, text.data(), text.size(), 0) != std::ssize(text)) throw_errno("cannot read a grammar");
  return text;
}

pid_t spawn(const std::string& program, int socket) {
  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, socket, kSocketDescriptor);
  ::posix_spawn_file_actions_addclosefrom_np(&files, kSocketDescriptor + 1);
  ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Signals to the process group are the engine's to handle, and it may still need grammars as it drains.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  sigaddset(&blocked, SIGTERM);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::array<const char*, 3> arguments{"baton", "grammar", nullptr};
  pid_t pid = 0;
  const int error = ::posix_spawn(&pid, program.c_str(), &files, &attributes,
                                  const_cast<char**>(arguments.data()), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot start the grammar compiler");
  return pid;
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
    : socket_(std::move(ends.first)), pid_(spawn(program, ends.second.descriptor())) {}

CompilerProcess::CompilerProcess(const std::string& program, const std::vector<std::string>& vocabulary)
    : CompilerProcess(program, ControlSocket::make_pair()) {
  send_text(socket_, "vocabulary", wire::encode(vocabulary));
}

CompilerProcess::~CompilerProcess() {
  // Where the host program reaps every child, the id may be another process's by now.
  siginfo_t change{};
  if (::waitid(P_PID, pid_, &change, WEXITED | WNOHANG | WNOWAIT) != 0) return;
  ::kill(pid_, SIGKILL);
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
