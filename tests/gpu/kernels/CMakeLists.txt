baton_gpu_test(gpu_kernels_test SOURCES gpu_devices.cpp quantized_test.cpp LINK kernel_suite)
