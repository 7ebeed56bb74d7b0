// libbaton_cuda.so, which holds the cuda/ part of every folder. It is loaded only when a GPU is looked for,
// so that one program runs with and without CUDA's libraries.
#pragma once

namespace baton {

/// Opens a library from beside the program, or else from the library path, with dlopen's `flags`. Throws
/// InputError, in which it is called `what`.
void* open_plugin(const char* file, int flags, const char* what);

/// The address of one of the plugin's `extern "C"` functions, or nullptr if it was built without it. The
/// first call loads the plugin, from beside the program or else from the library path. Throws InputError,
/// with the reason, when there is no driver, no plugin, or a library that it needs is missing.
void* find_in_cuda_plugin(const char* name);

/// Where a worker inherits the file of the CUDA plugin that its engine has loaded. A worker may start long
/// after its engine, when another build lies beside the program, or none.
inline constexpr int kCudaPluginDescriptor = 4;
/// That file, at a descriptor no lower than that, or -1 if the plugin has not been loaded.
int cuda_plugin_file();
/// For a worker, before it opens any file.
void inherit_cuda_plugin();

}  // namespace baton

/// A declared entry point, with its type.
#define BATON_CUDA_ENTRY(name) reinterpret_cast<decltype(&(name))>(::baton::find_in_cuda_plugin(#name))
