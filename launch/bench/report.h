// All that a run has found, as JSON and as text. docs/performance.md describes both.
#pragma once

#include <string>
#include <vector>

#include "common/json.h"
#include "launch/bench/figures.h"

namespace baton::bench {

class Results {
 public:
  /// In the order in which their figures are listed.
  explicit Results(std::vector<std::string> servers) : servers_(std::move(servers)) {}

  /// One round's.
  void add(size_t server, const Figure& figure);

  /// [{"name", "unit", "servers": {LABEL: {"median", "limit", "share", "rounds"}}}]. A share is the median of
  /// the rounds' own, since each has its own limit.
  Json to_json() const;

 private:
  struct Row {
    std::string name;
    std::vector<std::vector<Figure>> rounds;  // by server
  };

  std::vector<std::string> servers_;
  std::vector<Row> rows_;
};

/// `report` is what --json prints.
std::string format_report(const Json& report);

}  // namespace baton::bench
