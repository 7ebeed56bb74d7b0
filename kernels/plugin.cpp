#include "kernels/plugin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#include <atomic>
#include <filesystem>

#include "common/errors.h"
#include "common/files.h"

namespace baton {
namespace {

const char* load_error() { return ::dlerror(); }  // NOLINT(concurrency-mt-unsafe): glibc's is per thread

std::atomic<int> held_file = -1;  // never closed

void hold_file_of(void* plugin) {
  const link_map* loaded = nullptr;
  BATON_CHECK(::dlinfo(plugin, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0);
  held_file = ::fcntl(open_file(loaded->l_name).get(), F_DUPFD_CLOEXEC, kCudaPluginDescriptor);
}

/// By its name for as long as it has one, since a debugger cannot follow a descriptor.
void* open_held_file() {
  const std::filesystem::path held = fmt::format("/proc/self/fd/{}", held_file.load()),
                              name = read_symlink(held);
  std::error_code gone;
  void* plugin = ::dlopen((equivalent(name, held, gone) ? name : held).c_str(), RTLD_NOW);
  if (plugin == nullptr) reject("the engine's CUDA plugin does not load ({})", load_error());
  return plugin;
}

void* load_plugin() {
  // Asked first, since the plugin's libraries take most of a second to load.
  if (::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) reject("there is no NVIDIA driver ({})", load_error());
  if (held_file >= 0) return open_held_file();
  void* plugin = open_plugin("libbaton_cuda.so", RTLD_NOW,
                             "the CUDA plugin, which is built where CMake finds the CUDA toolkit,");
  hold_file_of(plugin);
  return plugin;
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

int cuda_plugin_file() { return held_file; }

void inherit_cuda_plugin() {
  if (::fcntl(kCudaPluginDescriptor, F_GETFD) == 0) held_file = kCudaPluginDescriptor;
}

}  // namespace baton
