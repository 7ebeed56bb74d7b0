pkg_check_modules(xxhash REQUIRED libxxhash)

add_subdirectory(loader)

# Apart, because the engine's beam search uses it too.
baton_library(baton_logit_edits SOURCES logit_edits.cpp PUBLIC baton_common)

baton_library(baton_worker
  SOURCES activation_arena.cpp batch.cpp calibration.cpp decode_graphs.cpp host_swap.cpp kv_pool.cpp model_runner.cpp
          model_spec.cpp parameters.cpp partition.cpp pool_transfers.cpp registry.cpp rope_spec.cpp sampler.cpp
          prefill_chunk.cpp sequences.cpp footprint.cpp experts_spec.cpp hidden_states.cpp step_profile.cpp
          drafters/draft_ledger.cpp drafters/draft_runner.cpp drafters/drafter_files.cpp
          layers/expert_linear.cpp layers/linear.cpp layers/mixture.cpp layers/rotary.cpp layers/self_attention.cpp
          loader/default_loader.cpp loader/fill_parameters.cpp loader/held_formats.cpp loader/random_weights.cpp
          weights/gpu_fetch.cpp weights/model_changer.cpp weights/side_job.cpp
  PUBLIC baton_checkpoint baton_collectives baton_logit_edits baton_transfer)
target_include_directories(baton_worker PRIVATE ${xxhash_INCLUDE_DIRS})  # used as a header alone

# Nothing calls a model's file, which registers itself, so an archive would drop it. Every program that uses
# baton_worker links these objects directly.
add_library(baton_models OBJECT models/ernie.cpp models/ernie_moe.cpp models/gpt2.cpp models/llama.cpp models/mistral.cpp
            models/qwen2.cpp models/qwen3.cpp models/qwen3_moe.cpp)
target_link_libraries(baton_models PRIVATE baton_kernels)
target_link_libraries(baton_worker INTERFACE $<TARGET_OBJECTS:baton_models>)
add_dependencies(baton_worker baton_models)

add_subdirectory(process)
