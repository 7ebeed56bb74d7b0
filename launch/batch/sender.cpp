#include "launch/batch/sender.h"

#include <cstring>

#include "common/descriptor_limit.h"
#include "common/errors.h"
#include "common/hash.h"
#include "launch/batch/output.h"

namespace baton::batch {
namespace {

using namespace std::chrono_literals;
using client::Transfer;

// What waits for a slow request is all that a kill can cost, beside the requests that are open.
constexpr size_t kJobsForEachOpen = 16, kMostBytes = size_t{64} << 20;
constexpr int kTooManyRequests = 429;

size_t connections_possible(int wanted) {
  constexpr size_t kOtherFiles = 32;
  return std::min<size_t>(wanted, std::max(raise_descriptor_limit(), kOtherFiles + 1) - kOtherFiles);
}

int64_t seed_for(const Request& request, int64_t seed) {
  const Digest digest = Sha256().add(fmt::format("{} {}", seed, request.custom_id.dump())).finish();
  uint64_t bits = 0;
  std::memcpy(&bits, digest.data(), sizeof bits);
  return static_cast<int64_t>(bits >> 1);
}

bool may_pass(const Transfer& transfer) {
  const int status = transfer.status();
  return transfer.state() == Transfer::State::kBroken ||
         (transfer.state() == Transfer::State::kAnswered &&
          (status == kTooManyRequests || status == 502 || status == 503));
}

int64_t count_in(const Json& usage, std::string_view key, std::string_view key_in_responses) {
  const Json& count = usage[usage.find(key) != nullptr ? key : key_in_responses];
  return count.is_int() ? std::clamp<int64_t>(count.as_int(), 0, INT32_MAX) : 0;
}

}  // namespace

Sender::Sender(const Options& options, client::Endpoint endpoint)
    : options_(options),
      endpoint_(std::move(endpoint)),
      most_open_(connections_possible(options.concurrency)),
      allowed_(most_open_) {}

bool Sender::has_room() const {
  return open_.size() + unsent_.size() < allowed_ && jobs_.size() < kJobsForEachOpen * most_open_ &&
         bytes_ < kMostBytes;
}

void Sender::add(Request request) {
  Json body = std::exchange(request.body, {});
  Job& job = jobs_.emplace_back(Job{.request = std::move(request)});
  if (!job.request.fault.empty())
    return settle(job, make_failure(job.request, job.request.fault_code, job.request.fault));
  if (options_.seed && body["seed"].is_null() && job.request.url != "/v1/embeddings")
    body.set("seed", seed_for(job.request, *options_.seed));
  job.request_id = body["request_id"].is_string() ? body["request_id"].as_string() : text_of(job.request.id);
  job.body = body.dump();
  bytes_ += job.body.size();
  unsent_.emplace(job.request.line, &job);
}

void Sender::send_waiting() {
  if (allowed_ == 0 && Clock::now() >= next_try_) allowed_ = 1;
  while (!unsent_.empty() && open_.size() < allowed_) {
    Job& job = *unsent_.extract(unsent_.begin()).mapped();
    job.transfer = std::make_unique<Transfer>(endpoint_, job.request.url, job.body);
    if (job.request_id == text_of(job.request.id))
      job.transfer->add_header("X-Request-Id: " + job.request_id);
    job.transfer->begin(connections_);
    open_.push_back(&job);
  }
}

void Sender::work(double seconds) {
  send_waiting();
  if (connections_.work() == 0) {
    if (!jobs_.empty() && !jobs_.front().result) connections_.wait(seconds);
    return;
  }
  const auto ended = std::ranges::partition(
      open_, [](const Job* job) { return job->transfer->state() == Transfer::State::kOpen; });
  std::vector<Job*> jobs(ended.begin(), ended.end());
  open_.erase(ended.begin(), ended.end());
  // Answers first: they show that the server is there.
  std::ranges::partition(jobs, [](const Job* job) { return !may_pass(*job->transfer); });
  for (Job* job : jobs) {
    may_pass(*job->transfer) ? put_back(*job) : conclude(*job);
    job->transfer.reset();
  }
}

void Sender::put_back(Job& job) {
  const Clock::time_point now = Clock::now();
  if (!troubled_since_) troubled_since_ = now;
  const double patience =
      job.transfer->status() == kTooManyRequests ? endpoint_.timeout_seconds : options_.patience_seconds;
  if (open_.empty() && std::chrono::duration<double>(now - *troubled_since_).count() >= patience)
    throw std::runtime_error(job.transfer->failure());
  allowed_ = open_.size();
  next_try_ = now + std::clamp<Clock::duration>(now - *troubled_since_, 50ms, 1s);
  unsent_.emplace(job.request.line, &job);
}

void Sender::conclude(Job& job) {
  const Transfer& transfer = *job.transfer;
  if (transfer.status() == 401) throw std::runtime_error(transfer.failure());
  troubled_since_.reset();
  allowed_ = std::min(allowed_ + 1, most_open_);
  if (transfer.state() != Transfer::State::kAnswered) {
    const bool late = transfer.state() == Transfer::State::kTimedOut;
    return settle(job,
                  make_failure(job.request, late ? "request_timeout" : "invalid_reply", transfer.failure()));
  }
  Json body;
  try {
    body = transfer.parse(transfer.reply());
  } catch (const std::runtime_error& error) {
    return settle(job, make_failure(job.request, "invalid_reply",
                                    transfer.status() == 200 ? error.what() : transfer.failure()));
  }
  settle(job, make_result(job.request, transfer.status(), job.request_id, std::move(body)));
}

void Sender::settle(Job& job, const Json& result) {
  const Json &response = result["response"], &body = response["body"];
  Result& made = job.result.emplace(
      Result{.line = job.request.line,
             .text = result.dump(),
             .prompt_tokens = count_in(body["usage"], "prompt_tokens", "input_tokens"),
             .output_tokens = count_in(body["usage"], "completion_tokens", "output_tokens")});
  if (body["system_fingerprint"].is_string()) made.fingerprint = body["system_fingerprint"].as_string();
  if (response.is_null()) {
    made.failure = result["error"]["message"].as_string();
  } else if (!has_succeeded(result)) {
    made.failure =
        fmt::format("status {}: {}", response["status_code"].as_int(), client::error_message(body.dump()));
  }
  bytes_ += made.text.size();
  bytes_ -= std::exchange(job.body, {}).size();
}

std::optional<Result> Sender::take() {
  if (jobs_.empty() || !jobs_.front().result) return std::nullopt;
  std::optional<Result> result = std::move(jobs_.front().result);
  jobs_.pop_front();
  bytes_ -= result->text.size();
  return result;
}

}  // namespace baton::batch
