// A batch's file of results. It is the only record of what is done, so nothing can disagree with it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "launch/batch/input.h"

namespace baton::batch {

/// One line of the output.
Json make_result(const Request& request, int status, const std::string& request_id, Json body);
/// Likewise, for a request that got no reply.
Json make_failure(const Request& request, std::string_view code, std::string_view message);
inline bool has_succeeded(const Json& result) { return result["response"]["status_code"] == 200; }

/// What an earlier run has left, and is kept.
struct Earlier {
  std::vector<bool> done;  // by the input's order
  int64_t succeeded = 0, failed = 0;
  std::string model, fingerprint;  // of the last reply that names them
};

class Output {
 public:
  /// Locks and reads the file, and changes nothing in it yet. Failed results are not kept if `retry_failed`,
  /// or if their lines have changed. Throws InputError if another run has the file, if it is not an output of
  /// baton's, or if it has a successful result for a request that `input` lacks.
  Output(const std::string& path, const Input& input, bool retry_failed);

  const std::string& name() const { return name_; }
  const Earlier& earlier() const { return earlier_; }
  /// Whether a later run can go on where this one stops. Not with a pipe.
  bool resumable() const { return resumable_; }

  /// These throw std::system_error. The first removes a torn last line, and the results that are not kept.
  void prepare();
  void append(std::string_view result);
  void finish();

 private:
  void lock(const FileDescriptor& file) const;
  Lines lines() const;
  void survey(const Input& input, bool retry_failed);
  void keep(const Json& result, size_t index);
  void rewrite();

  std::string name_;
  FileDescriptor file_, replaced_;  // the second keeps its lock, for a run that opened it just before it went
  bool resumable_ = false;
  Earlier earlier_;
  int64_t whole_bytes_ = 0;    // up to the last line feed
  std::set<int64_t> dropped_;  // line numbers
};

}  // namespace baton::batch
