#include "kernels/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "common/errors.h"

namespace baton {
namespace {

const char* load_error() { return ::dlerror(); }  // NOLINT(concurrency-mt-unsafe): glibc's is per thread

void* load_plugin() {
  // Asked first, since the plugin's libraries take most of a second to load.
  if (::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) reject("there is no NVIDIA driver ({})", load_error());
  return open_plugin("libbaton_cuda.so", RTLD_NOW,
                     "the CUDA plugin, which is built where CMake finds the CUDA toolkit,");
}

}  // namespace

void* open_plugin(const char* file, int flags, const char* what) {
  std::error_code unknown;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", unknown).replace_filename(file);
  void* plugin = ::dlopen(exists(beside) ? beside.c_str() : file, flags);
  if (plugin == nullptr) reject("{} does not load ({})", what, load_error());
  return plugin;
}

void* find_in_cuda_plugin(const char* name) {
  static void* const plugin = load_plugin();
  return ::dlsym(plugin, name);
}

}  // namespace baton
