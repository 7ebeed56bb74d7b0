// The devices of kernels_test: each path that this machine runs, and scalar models of those that it may lack.
#include <algorithm>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/dense/kernels.h"
#include "tests/kernels/devices.h"
#include "tests/kernels/modelled_paths.h"

namespace baton::test {
namespace {

std::vector<const cpu::Path*> paths() {
  std::vector<const cpu::Path*> all = cpu::available_paths();
  all.push_back(&kAvx512Model);
#if defined(__x86_64__)
  all.insert(all.end(), {&kAvx512Bf16Model, &kAmxModel});
#endif
  return all;
}

std::string name_of(const cpu::Path* path) {
  std::string name(path->name);
  std::ranges::replace(name, '-', '_');
  return name;
}

const cpu::Path& path_named(const std::string& name) {
  const std::vector<const cpu::Path*> all = paths();
  return **std::ranges::find(all, name, name_of);
}

}  // namespace

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const cpu::Path* path : paths()) names.push_back(name_of(path));
  return names;
}

std::unique_ptr<Device> make_named_device(const std::string& name, int threads) {
  return cpu::make_device(path_named(name), threads);
}

std::vector<std::string> modelled_names() {
  std::vector<std::string> names;
  for (const cpu::Path* path : cpu::available_paths()) {
    if (path->name != "portable") names.push_back(name_of(path));  // that rounds a product before adding it
  }
  return names;
}

std::unique_ptr<Device> make_model_of(const std::string& name) {
  if (name == "amx") return make_named_device("amx_model", 1);
  const bool rounds = path_named(name).dense->round_row != nullptr;
  return make_named_device(rounds ? "avx512_bf16_model" : "avx512_model", 1);
}

}  // namespace baton::test
