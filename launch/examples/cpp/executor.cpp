// Searches for the three likeliest continuations of a prompt of token ids.
//
//   executor HuggingFaceTB/SmolLM2-135M-Instruct 504 3575 282 4649 314
#include <baton/executor.h>

#include <cstdio>
#include <stdexcept>
#include <string>

namespace executor = baton::executor;

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: executor MODEL TOKEN_ID...");
  executor::Request request{.max_new_tokens = 8,
                            .sampling_config = {.beam_width = 3},
                            .output_config = {.return_log_probs = true, .exclude_input_from_output = true}};
  for (int at = 2; at < argc; ++at) request.input_token_ids.push_back(std::stoi(argv[at]));

  executor::Executor model(argv[1], executor::ModelType::kDecoderOnly, {.max_beam_width = 3});
  if (!model.can_enqueue_requests()) return 0;  // under mpirun, only rank 0 can
  const executor::Response response = model.await_responses(model.enqueue_request(request)).front();
  if (response.has_error()) throw std::runtime_error(response.error_msg);

  for (size_t beam = 0; beam < response.result.output_token_ids.size(); ++beam) {
    std::printf("beam %.9g:", response.result.cum_log_probs->at(beam));
    for (const int32_t token : response.result.output_token_ids[beam]) std::printf(" %d", token);
    std::printf("\n");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
