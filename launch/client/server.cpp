#include "launch/client/server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <thread>

#include "common/cluster_key.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/futex.h"
#include "launch/client/transfer.h"

namespace baton::client {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void become_server(pid_t parent, int log, const std::function<int()>& serve) {
  const bool tied = ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent;
  const bool logs = ::dup2(log, STDOUT_FILENO) >= 0 && ::dup2(log, STDERR_FILENO) >= 0;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTTOU, SIG_IGN);  // to a terminal it is a background job, which a log line could stop
  ::_exit(tied && logs && ::setpgid(0, 0) == 0 ? serve() : 1);
}

}  // namespace

ChildServer::ChildServer(const std::function<int()>& serve, int log) {
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw_errno("cannot start the server");
  if (pid_ == 0) become_server(parent, log, serve);
}

void ChildServer::stop() {
  if (!has_ended()) ::kill(pid_, SIGINT);  // SIGTERM would drain
  for (const Deadline deadline = Clock::now() + 10s; !has_ended(); std::this_thread::sleep_for(5ms)) {
    if (Clock::now() > deadline) ::kill(pid_, SIGKILL);
  }
}

bool ChildServer::has_ended() {
  if (pid_ != 0 && ::waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = 0;
  return pid_ == 0;
}

Server::Server(Endpoint endpoint, const Serve& serve) : endpoint_(std::move(endpoint)) {
  if (endpoint_.url.empty()) start(serve);
  models_ = list_models(endpoint_);
}

void Server::start(const Serve& serve) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot start the server");
  const FileDescriptor reading(ends[0]), writing(ends[1]);
  endpoint_.api_key = random_nonce();  // which keeps the machine's other users out
  const auto tell = [&writing](const std::string& url) {
    if (::write(writing.get(), url.data(), url.size()) < 0)
      throw_errno("cannot pass on the server's address");
  };
  child_.emplace([&] { return serve(endpoint_.api_key, tell); }, STDERR_FILENO);
  for (pollfd told{.fd = reading.get(), .events = POLLIN}; ::poll(&told, 1, 20) <= 0;) {
    if (child_->has_ended()) throw std::runtime_error("the server did not start");
  }
  std::array<char, PIPE_BUF> url{};
  endpoint_.url.assign(url.data(), std::max<ssize_t>(0, ::read(reading.get(), url.data(), url.size())));
}

void Server::check_alive() {
  if (child_ && child_->has_ended()) throw std::runtime_error("the server has ended");
}

}  // namespace baton::client
