#include "launch/doctor/doctor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "common/files.h"
#include "common/futex.h"
#include "engine/executor/child_process.h"
#include "engine/http/transport/tls.h"
#include "launch/client/terminal.h"
#include "launch/doctor/checks.h"

namespace baton::doctor {
namespace {

using namespace std::chrono_literals;
using Check = std::function<Findings()>;

constexpr std::array<std::string_view, 4> kStatusNames{"ok", "absent", "warning", "problem"};

Json to_json(const Finding& finding) {
  return Json::Object{{"topic", finding.topic},
                      {"status", kStatusNames[static_cast<size_t>(finding.status)]},
                      {"text", finding.text},
                      {"advice", finding.advice.empty() ? Json() : finding.advice},
                      {"facts", finding.facts}};
}

/// It keeps neither standard output nor standard error, so that one which cannot even be killed holds up no
/// reader of ours.
[[noreturn]] void become_check(pid_t parent, const Check& check, const FileDescriptor& answer) {
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) ::_exit(1);
  const int nowhere = ::open("/dev/null", O_RDWR);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(nowhere, standard);
  Json found;
  try {
    Json::Array findings;
    for (const Finding& finding : check()) findings.push_back(to_json(finding));
    found = std::move(findings);
  } catch (const std::exception& error) {
    found = error.what();
  }
  const std::string text = found.dump();
  ::_exit(::write(answer.get(), text.data(), text.size()) == std::ssize(text) ? 0 : 1);
}

class Examination {
 public:
  explicit Examination(const DoctorCommand& command) : command_(command) {}

  /// Returns the facts of the first finding. `advice` is for a check that does not get so far.
  Json run(const std::string& topic, Status on_failure, const std::string& advice, const Check& check) {
    Json found = isolate(check);
    if (found.is_string()) found = Json::Array{to_json({topic, on_failure, found.as_string(), advice})};
    for (const Json& finding : found.as_array()) add(finding);
    return found.as_array().front()["facts"];
  }

  void add(const Json& finding) {
    findings_.push_back(finding);
    if (command_.json) return;
    std::string text = fmt::format("{:<8} {:<12} {}\n", finding["status"].as_string(),
                                   finding["topic"].as_string(), finding["text"].as_string());
    if (finding["advice"].is_string())
      text += fmt::format("{:>21} {}\n", "->", finding["advice"].as_string());
    client::show(stdout, text);
  }

  int conclude() const {
    const auto count = [this](const char* status) {
      return std::ranges::count_if(findings_, [status](const Json& one) { return one["status"] == status; });
    };
    const int64_t problems = count("problem"), warnings = count("warning");
    if (command_.json) {
      const Json report =
          Json::Object{{"problems", problems}, {"warnings", warnings}, {"findings", findings_}};
      if (std::puts(report.dump().c_str()) < 0 || std::fflush(stdout) != 0)
        throw_errno("cannot write the report");
    } else {
      client::show(stdout, fmt::format("\n{} problem{}, {} warning{}\n", problems, problems == 1 ? "" : "s",
                                       warnings, warnings == 1 ? "" : "s"));
    }
    return problems > 0 ? 1 : 0;
  }

 private:
  /// The findings, or a string that says why there are none.
  Json isolate(const Check& check) const {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot start a check");
    const FileDescriptor reading(ends[0]), writing(ends[1]);
    ::fcntl(reading.get(), F_SETFL, O_NONBLOCK);
    const pid_t parent = ::getpid(), child = ::fork();
    if (child < 0) throw_errno("cannot start a check");
    if (child == 0) become_check(parent, check, writing);

    const Clock::time_point began = Clock::now();
    std::string answer;
    int status = 0;
    for (bool ended = false; !ended; std::this_thread::sleep_for(2ms)) {
      ended = ::waitpid(child, &status, WNOHANG) != 0;
      std::array<char, 4096> bytes{};
      for (ssize_t count = 0; (count = ::read(reading.get(), bytes.data(), bytes.size())) > 0;)
        answer.append(bytes.data(), count);
      if (!ended && std::chrono::duration<double>(Clock::now() - began).count() > command_.timeout_seconds) {
        ::kill(child, SIGKILL);  // and no wait: a process that is stuck in a driver may never end
        return fmt::format("the check did not end within {} s (--check-timeout)", command_.timeout_seconds);
      }
    }
    return status == 0 ? Json::parse(answer) : Json("the check " + describe_ending(status));
  }

  const DoctorCommand& command_;
  Json::Array findings_;
};

Finding describe_build() {
  std::error_code unknown;
  const std::string program = std::filesystem::read_symlink("/proc/self/exe", unknown);
  return {.topic = "baton",
          .text = fmt::format("version {}, at {}", BATON_VERSION, program),
          .facts = Json::Object{{"version", BATON_VERSION}, {"program", program}}};
}

/// Throws InputError, as the server would.
Findings check_tls(const http::TlsOptions& options) {
  const std::string fingerprint = http::TlsContext(options).fingerprint();
  return {{.topic = "tls",
           .text = "the certificate and its key load",
           .facts = Json::Object{{"sha256", fingerprint}}}};
}

}  // namespace

int run_doctor(const DoctorCommand& command) {
  using enum Status;
  std::signal(SIGCHLD, SIG_DFL);
  const ServeCommand& server = command.server;
  Examination exam(command);
  exam.add(to_json(describe_build()));
  exam.run("cpu", kProblem,
           "Unset BATON_CPU_PATH, or set it to a path that this machine runs, such as portable.",
           [&] { return check_cpu(server); });
  exam.run("limits", kProblem, "See that /proc and /sys are mounted.", [&] { return check_limits(server); });

  const std::string without_gpus = "See what nvidia-smi and dmesg say. --device cpu does without GPUs.";
  const Json count = exam.run("gpus", kProblem, without_gpus, [&] { return check_driver(server); })["count"];
  const std::vector<int>& ids = server.config.device.device_ids;
  std::vector<Json> gpus(count.is_int() ? count.as_int() : 0);
  for (int gpu = 0; gpu < std::ssize(gpus); ++gpu) {
    const bool used = ids.empty() ? gpu < all_ranks(server) : std::ranges::count(ids, gpu) > 0;
    gpus[gpu] = exam.run(fmt::format("gpu {}", gpu), used ? kProblem : kWarning,
                         "See what nvidia-smi and dmesg say, or choose other GPUs with --device-ids.",
                         [&] { return check_gpu(server, gpu); });
  }
  exam.run("rdma", server.config.splitwise.enabled() ? kProblem : kWarning,
           "See what ibv_devinfo says. --cache-transfer-protocol ipc,tcp does without RDMA.",
           [&] { return check_rdma(server); });
  exam.run("mpi", kWarning, "Install MPI again. Only mpirun and srun need it.", check_mpi);
  if (const http::TlsOptions& tls = server.http.access.tls; tls.enabled()) {
    exam.run("tls", kProblem, "Give files in PEM form that this user can read, and a key with no password.",
             [&] { return check_tls(tls); });
  }

  if (!server.config.model.model.empty()) {
    exam.run("model", kProblem,
             "Mend that before serving. docs/models.md lists what baton runs, and how it reaches the hub.",
             [&] { return check_model(server, gpus); });
  }
  return exam.conclude();
}

}  // namespace baton::doctor
