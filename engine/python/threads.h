// How Python's threads wait in the library, and how the library's threads call Python.
//
// Once the interpreter has begun to finalise, it ends any other thread that asks for the GIL by unwinding its
// stack, which C++ frames do not survive. Here such a thread sleeps until the process ends.
#pragma once

#include <cxxabi.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <utility>

#include "baton/start_options.h"

namespace baton::python {

namespace py = pybind11;

inline bool finalising() { return Py_IsInitialized() == 0; }

[[noreturn]] inline void sleep_for_ever() {
  for (;;) ::pause();
}

template <class Work>
auto survive_finalisation(const Work& work) {
  try {
    return work();
  } catch (const abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

/// Lets Python's other threads run.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { take(); }

  /// Runs Python's signal handlers, and throws what they raise.
  void check_signals() const {
    take();
    std::exception_ptr raised;
    if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(py::error_already_set());
    PyEval_SaveThread();
    if (raised) std::rethrow_exception(raised);
  }
  WaitHook hook() const {
    return [this] { check_signals(); };
  }

 private:
  void take() const {
    survive_finalisation([this] { PyEval_RestoreThread(state_); });
  }

  PyThreadState* const state_ = PyEval_SaveThread();
};

/// For any thread.
class WithGil {
 public:
  WithGil() {
    if (finalising()) sleep_for_ever();
    state_ = survive_finalisation(PyGILState_Ensure);
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// A Python object that any thread may copy and drop, without the GIL.
using Shared = std::shared_ptr<py::object>;

inline Shared share(py::object object) {
  return {new py::object(std::move(object)), [](const py::object* shared) {
            if (finalising()) return;
            const WithGil gil;
            survive_finalisation([shared] { delete shared; });
          }};
}

/// Unlike pybind11's calls, it has nothing to destroy between the interpreter's frames and the handler.
template <class... Arguments>
py::object call(const py::object& function, Arguments&&... arguments) {
  const py::tuple packed = py::make_tuple(std::forward<Arguments>(arguments)...);
  PyObject* result = survive_finalisation([&] { return PyObject_CallObject(function.ptr(), packed.ptr()); });
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

/// The calls that one thread of the library makes into Python.
class Caller {
 public:
  /// Holds the GIL. A Python exception becomes a std::runtime_error, with its type, text and place.
  template <class Work>
  auto operator()(const Work& work) {
    const WithGil gil;
    const Busy busy(since_);
    try {
      return survive_finalisation(work);
    } catch (const py::error_already_set& error) {
      throw std::runtime_error(error.what());
    }
  }

  /// Whether a call seems to wait for something that will not come.
  bool stuck() const {
    const Clock::time_point since = since_;
    return since != kIdle && Clock::now() - since > std::chrono::seconds(3);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kIdle{};

  struct Busy {
    explicit Busy(std::atomic<Clock::time_point>& mark) : since(mark) { since = Clock::now(); }
    ~Busy() { since = kIdle; }
    std::atomic<Clock::time_point>& since;
  };

  std::atomic<Clock::time_point> since_ = kIdle;
};

/// Holds an object whose destructor waits for the library's threads. They may need the GIL meanwhile.
template <class T>
class Owned {
 public:
  explicit Owned(std::unique_ptr<T> object) : object_(object.release()) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (!ours()) return;
    const WithoutGil gil;
    delete object_;
  }

  T& operator*() const {
    if (process_ != ::getpid())
      throw std::runtime_error("this engine belongs to the process that this one was forked from");
    return *object_;
  }
  T* operator->() const { return &**this; }

  /// False where waiting for the object's threads would never end.
  bool ours() const { return !abandoned_ && process_ == ::getpid() && !finalising(); }
  void abandon() { abandoned_ = true; }

 private:
  T* const object_;
  const pid_t process_ = ::getpid();
  std::atomic<bool> abandoned_ = false;
};

}  // namespace baton::python
