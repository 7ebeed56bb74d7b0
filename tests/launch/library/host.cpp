// A program that holds a GptManager, runs the requests of a script, and writes a line of JSON for each
// callback. tests/e2e/test_library.py describes the script.
#include <fmt/format.h>

#include <cstdlib>
#include <fstream>
#include <thread>
#include <utility>

#include "baton/gpt_manager.h"
#include "common/json.h"

#ifdef BATON_HAS_MPI
#include <mpi.h>
#endif

namespace baton {
namespace {

constexpr uint64_t kTerminate = 0;

template <class T>
HostTensor read_tensor(const Json& json) {
  HostTensor::Shape shape;
  for (const Json& extent : json["shape"].as_array()) shape.push_back(extent.as_int());
  HostTensor tensor(data_type_of<T>(), shape);
  for (T* at = tensor.values<T>().data(); const Json& value : json["values"].as_array())
    *at++ = static_cast<T>(value.as_number());
  return tensor;
}

InferenceRequest read_request(const Json& json) {
  InferenceRequest request{.request_id = static_cast<uint64_t>(json["id"].as_int()),
                           .is_streaming = json["streaming"].as_bool()};
  for (const auto& [name, tensor] : json["tensors"].as_object()) {
    const std::string& type = tensor["type"].as_string();
    request.tensors[name] = type == "int32"   ? read_tensor<int32_t>(tensor)
                            : type == "int64" ? read_tensor<int64_t>(tensor)
                            : type == "bool"  ? read_tensor<bool>(tensor)
                                              : read_tensor<float>(tensor);
  }
  return request;
}

Json values_of(const HostTensor& tensor) {
  if (tensor.type() == DataType::kInt32)
    return Json::Array(tensor.values<int32_t>().begin(), tensor.values<int32_t>().end());
  Json::Array values;
  for (const float value : tensor.values<float>()) values.emplace_back(double{value});
  return values;
}

/// The program's own use of MPI: a collective in each fetch, which would hang unless the ranks were in step.
class OwnMpi {
 public:
#ifdef BATON_HAS_MPI
  OwnMpi() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  }
  ~OwnMpi() { MPI_Finalize(); }
  static void meet() { MPI_Barrier(MPI_COMM_WORLD); }
#else
  static void meet() {}
#endif
};

void run(const Json& script) {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");  // NOLINT(concurrency-mt-unsafe): no thread yet
  std::ofstream trace(fmt::format("{}/{}.jsonl", script["traces"].as_string(), rank != nullptr ? rank : "0"));
  const auto write = [&trace](Json::Object line) {
    trace << Json(std::move(line)).dump() << '\n' << std::flush;
  };
  std::optional<OwnMpi> mpi;
  if (!script["own_mpi"].is_null()) mpi.emplace();

  std::vector<InferenceRequest> waiting;
  for (const Json& json : script["requests"].as_array()) {
    waiting.push_back(read_request(json));
    if (json["force"].is_null()) continue;
    waiting.back().logits_post_processor = [&, token = json["force"].as_int()](
                                               uint64_t id, HostTensor& logits, const auto&) {
      write({{"edit", id}, {"logits", values_of(logits)}});
      logits.values<float>()[token] = 1000;
    };
  }
  int fetches = 0;
  const auto fetch = [&](int max_num) {
    write({{"fetch", max_num}});
    if (script["own_mpi"] == Json("in each fetch")) OwnMpi::meet();
    if (++fetches == 4) waiting.push_back({.request_id = kTerminate});
    return std::exchange(waiting, {});
  };
  const auto respond = [&](uint64_t id, const std::vector<NamedTensor>& tensors, bool is_final,
                           const std::string& error) {
    Json::Object line{{"response", id}, {"final", is_final}, {"error", error}};
    for (const auto& [tensor, name] : tensors) line.emplace_back(name, values_of(tensor));
    write(std::move(line));
  };
  const auto poll = [&] { return write({{"poll", true}}), std::unordered_set<uint64_t>(); };
  const auto report = [&](const std::string& json) { write({{"stats", Json::parse(json)}}); };

  TrtGptModelOptionalParams params{.max_beam_width = 4};
  for (const Json& flag : script["flags"].as_array()) params.flags.push_back(flag.as_string());
  GptManager manager(script["model"].as_string(), static_cast<TrtGptModelType>(script["type"].as_int()),
                     {fetch, respond, poll, report}, params, kTerminate);
  if (rank != nullptr && script["leaver"] == Json(rank)) {
    while (manager.num_active_requests() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    manager.shutdown({});
  }
  manager.wait_until_terminate();
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) try {
  if (argc == 2) baton::run(baton::Json::parse_file(argv[1]));
  return argc == 2 ? 0 : 2;
} catch (const std::exception& error) {
  fmt::print(stderr, "host: {}\n", error.what());
  return 1;
}
