// baton._native: the library's three classes, with plain arguments. The package's Python gives them their
// public shapes, and baton/_native.pyi lists what is here.
#include <algorithm>

#include "baton/llm.h"
#include "engine/python/threads.h"
#include "engine/python/values.h"

namespace baton::python {
namespace {

using CallerPtr = std::shared_ptr<Caller>;

std::chrono::milliseconds as_duration(double seconds) {
  constexpr double kLongest = 1e9;  // a clock can still add it
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::clamp(seconds, 0.0, kLongest)));
}

template <class T, class... Arguments>
std::unique_ptr<T> start(Arguments&&... arguments) {
  const WithoutGil gil;
  return std::make_unique<T>(std::forward<Arguments>(arguments)...,
                             StartOptions{.while_waiting = gil.hook()});
}

LogitsPostProcessor post_processor(const CallerPtr& caller, py::object function) {
  if (function.is_none()) return {};
  return [caller, edit = share(std::move(function))](uint64_t id, HostTensor& logits, const auto& tokens) {
    (*caller)([&] { call(*edit, id, HostTensor(logits), tokens); });
  };
}

/// An engine that calls Python.
template <class T>
struct Calling {
  CallerPtr caller;
  Owned<T> engine;

  /// Shuts down on behalf of a program that has not, and so may have left a callback waiting for ever.
  template <class Shutdown>
  void close(const Shutdown& shutdown) {
    struct Stuck : std::exception {};
    if (!engine.ours()) return;
    const WithoutGil gil;
    try {
      shutdown([&] {
        gil.check_signals();
        if (caller->stuck()) throw Stuck();
      });
    } catch (const Stuck&) {
      engine.abandon();
    } catch (const py::error_already_set&) {
      engine.abandon();
      throw;
    }
  }
};

using Manager = Calling<GptManager>;
using Executor = Calling<executor::Executor>;

std::vector<InferenceRequest> read_requests(const CallerPtr& caller, const py::list& fetched) {
  std::vector<InferenceRequest> requests;
  for (const py::handle item : fetched) {
    const auto parts = item.cast<py::tuple>();
    requests.push_back({.request_id = parts[0].cast<uint64_t>(),
                        .tensors = parts[1].cast<std::map<std::string, HostTensor>>(),
                        .is_streaming = parts[2].cast<bool>(),
                        .logits_post_processor = post_processor(caller, parts[3])});
  }
  return requests;
}

GptManager::Callbacks adapt(const CallerPtr& caller, const Shared& python, bool polls, bool reports) {
  GptManager::Callbacks callbacks;
  callbacks.get_inference_requests = [=](int most) {
    return (*caller)([&] { return read_requests(caller, call(python->attr("fetch"), most)); });
  };
  callbacks.send_response = [=](uint64_t id, const auto& tensors, bool is_final, const std::string& error) {
    (*caller)([&] {
      py::dict named;
      for (const NamedTensor& item : tensors) named[item.name.c_str()] = HostTensor(item.tensor);
      call(python->attr("respond"), id, named, is_final, error);
    });
  };
  if (polls) {
    callbacks.poll_stop_signal = [=] {
      return (*caller)([&] { return call(python->attr("poll")).cast<std::unordered_set<uint64_t>>(); });
    };
  }
  if (reports) {
    callbacks.return_batch_manager_stats = [=](const std::string& json) {
      (*caller)([&] { call(python->attr("report"), json); });
    };
  }
  return callbacks;
}

void bind_manager(py::module_& module) {
  py::class_<Manager>(module, "Manager")
      .def(py::init([](const std::string& model, int type, py::handle params, std::optional<uint64_t> last_id,
                       py::object callbacks, bool polls, bool reports) {
        const auto caller = std::make_shared<Caller>();
        return new Manager{caller,
                           Owned(start<GptManager>(model, static_cast<TrtGptModelType>(type),
                                                   adapt(caller, share(std::move(callbacks)), polls, reports),
                                                   read_optional_params(params), last_id))};
      }))
      .def("shutdown",
           [](Manager& self, double grace) {
             const WithoutGil gil;
             if (self.engine.ours()) self.engine->shutdown(as_duration(grace), gil.hook());
           })
      .def("close", [](Manager& self) {
        self.close([&](const WaitHook& hook) { self.engine->shutdown(GptManager::kShutdownGrace, hook); });
      });
}

Executor* start_executor(const std::string& model, py::handle given, const py::dict& processors) {
  const auto caller = std::make_shared<Caller>();
  executor::ExecutorConfig config = read_executor_config(given);
  for (const auto [name, function] : processors) {
    config.logits_post_processor_map[name.cast<std::string>()] =
        post_processor(caller, py::reinterpret_borrow<py::object>(function));
  }
  return new Executor{caller,
                      Owned(start<executor::Executor>(model, executor::ModelType::kDecoderOnly, config))};
}

py::list await_responses(Executor& self, std::optional<uint64_t> id,
                         const std::optional<std::vector<uint64_t>>& ids, std::optional<double> seconds) {
  const auto timeout = seconds ? std::optional(as_duration(*seconds)) : std::nullopt;
  std::vector<std::vector<executor::Response>> groups;
  {
    const WithoutGil gil;
    if (ids) {
      groups = self.engine->await_responses(*ids, timeout, gil.hook());
    } else {
      groups.push_back(id ? self.engine->await_responses(*id, timeout, gil.hook())
                          : self.engine->await_responses(timeout, gil.hook()));
    }
  }
  py::list lists;
  for (const auto& group : groups) lists.append(as_tuples(group));
  return lists;
}

template <class Stats>
std::vector<std::string> as_json(const std::vector<Stats>& steps) {
  std::vector<std::string> texts;
  texts.reserve(steps.size());
  for (const Stats& step : steps) texts.push_back(step.to_json_str());
  return texts;
}

void bind_executor(py::module_& module) {
  const py::call_guard<WithoutGil> released;
  py::class_<Executor>(module, "Executor")
      .def(py::init(&start_executor))
      .def("enqueue",
           [](Executor& self, const py::list& given) {
             std::vector<executor::Request> requests;
             for (const py::handle request : given) requests.push_back(read_request(request));
             const WithoutGil gil;
             return self.engine->enqueue_requests(std::move(requests));
           })
      .def(
          "can_enqueue", [](Executor& self) { return self.engine->can_enqueue_requests(); }, released)
      .def(
          "cancel", [](Executor& self, uint64_t id) { self.engine->cancel_request(id); }, released)
      .def("await_responses", &await_responses)
      .def(
          "count_ready",
          [](Executor& self, std::optional<uint64_t> id) { return self.engine->get_num_responses_ready(id); },
          released)
      .def(
          "iteration_stats",
          [](Executor& self) { return as_json(self.engine->get_latest_iteration_stats()); }, released)
      .def(
          "request_stats", [](Executor& self) { return as_json(self.engine->get_latest_request_stats()); },
          released)
      .def("shutdown",
           [](Executor& self) {
             const WithoutGil gil;
             if (self.engine.ours()) self.engine->shutdown(gil.hook());
           })
      .def("close",
           [](Executor& self) { self.close([&](const WaitHook& hook) { self.engine->shutdown(hook); }); });
}

py::list next_replies(Owned<LLM::Batch>& batch) {
  std::vector<LLM::Reply> replies;
  {
    const WithoutGil gil;
    replies = batch->next(gil.hook());
  }
  py::list tuples;
  for (const LLM::Reply& reply : replies) tuples.append(py::make_tuple(reply.call, reply.json, reply.error));
  return tuples;
}

void bind_llm(py::module_& module) {
  using Batch = Owned<LLM::Batch>;
  using Text = const std::string&;
  const py::call_guard<WithoutGil> released;
  py::class_<Batch>(module, "Batch")
      .def(
          "add", [](Batch& self, Text route, Text body) { return self->add(route, body); }, released)
      .def("next", &next_replies)
      .def(
          "abort",
          [](Batch& self) {
            if (self.ours()) self->abort();
          },
          released);
  py::class_<Owned<LLM>>(module, "LLM")
      .def(py::init([](Text model, const std::vector<std::string>& flags) {
        return new Owned(start<LLM>(model, flags));
      }))
      .def("batch", [](Owned<LLM>& self) { return new Batch(std::make_unique<LLM::Batch>(*self)); })
      .def(
          "call", [](Owned<LLM>& self, Text route, Text body) { return self->call(route, body); }, released)
      .def(
          "metrics", [](Owned<LLM>& self) { return self->metrics(); }, released)
      .def(
          "close",
          [](Owned<LLM>& self) {
            if (self.ours()) self->close();
          },
          released);
}

}  // namespace
}  // namespace baton::python

PYBIND11_MODULE(_native, module) {
  using namespace baton::python;
  py::class_<baton::HostTensor>(module, "Tensor", py::buffer_protocol())
      .def(py::init(&make_tensor))
      .def_buffer(&as_buffer);
  module.def("version", &baton::version);
  bind_manager(module);
  bind_executor(module);
  bind_llm(module);
}
