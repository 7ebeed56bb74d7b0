// Streams 16 greedy tokens after a prompt of token ids, each with its log probability. It also runs under
// mpirun.
//
//   gpt_manager HuggingFaceTB/SmolLM2-135M-Instruct 504 3575 282 4649 314
#include <baton/gpt_manager.h>

#include <cstdio>
#include <string>
#include <utility>
#include <vector>

namespace {

using baton::HostTensor;
namespace names = baton::tensor_names;

constexpr uint64_t kTerminate = 0;

/// Returns the error, if there was one.
std::string stream(const std::string& model, const std::vector<int32_t>& prompt) {
  const baton::InferenceRequest request{
      .request_id = 1,
      .tensors = {{names::kInputIds, HostTensor::of({1, std::ssize(prompt)}, prompt)},
                  {names::kMaxNewTokens, HostTensor::scalar(16)},
                  {names::kReturnLogProbs, HostTensor::scalar(true)}},
      .is_streaming = true};
  std::vector<baton::InferenceRequest> waiting{request, {.request_id = kTerminate}};
  std::string failure;

  const auto fetch = [&](int) { return std::exchange(waiting, {}); };
  const auto respond = [&](uint64_t, const std::vector<baton::NamedTensor>& tensors, bool,
                           const std::string& error) {
    failure = error;
    for (const auto& [tensor, name] : tensors) {
      if (tensor.size() == 0) continue;  // after a stop signal or the end_id, there is no token
      if (name == names::kOutputIds) std::printf("token %d", tensor.values<int32_t>()[0]);
      if (name == names::kOutputLogProbs) std::printf(" logprob %.9g\n", tensor.values<float>()[0]);
    }
  };
  baton::GptManager manager(model, baton::TrtGptModelType::kInflightFusedBatching,
                            {.get_inference_requests = fetch, .send_response = respond}, {}, kTerminate);
  manager.wait_until_terminate();
  return failure;
}

}  // namespace

int main(int argc, char** argv) {
  std::string error = "usage: gpt_manager MODEL TOKEN_ID...";
  try {
    std::vector<int32_t> prompt;
    for (int at = 2; at < argc; ++at) prompt.push_back(std::stoi(argv[at]));
    if (!prompt.empty()) error = stream(argv[1], prompt);
  } catch (const std::exception& thrown) {
    error = thrown.what();
  }
  if (!error.empty()) std::fprintf(stderr, "%s\n", error.c_str());
  return error.empty() ? 0 : 1;
}
