find_package(nlohmann_json REQUIRED)

# These start fargpu's processes, and watch them from outside.
fargpu_add_suite(system
  admission_test.cpp bad_client_test.cpp bad_host_test.cpp cdi_test.cpp limits_test.cpp link_test.cpp loss_test.cpp
  node_test.cpp nvml_test.cpp program_test.cpp run_test.cpp stored_files_test.cpp)
target_compile_definitions(system_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  NVML_CLIENT="$<TARGET_FILE:test_nvml_client>" NVML_WITH_SENSORS="$<TARGET_FILE:test_nvml_sensors>")
add_dependencies(system_tests test_nvml_client test_nvml_sensors)
target_link_libraries(system_tests PRIVATE api test_rig nlohmann_json::nlohmann_json GTest::gtest_main)

# These are a CUDA program, which runs itself under `fargpu run`.
fargpu_add_suite(shim
  shim/box_test.cpp shim/copy_test.cpp shim/error_test.cpp shim/main.cpp shim/proc_address_test.cpp
  shim/stress_test.cpp shim/thread_test.cpp)
target_compile_definitions(shim_tests PRIVATE CUDA_TYPEDEFS="${FARGPU_CUDA_HOME}/include/cudaTypedefs.h")
target_link_libraries(shim_tests PRIVATE test_gpu test_rig ${CMAKE_DL_LIBS})

# These are callers of the node's public ioctls.
enable_language(C)
add_executable(test_ioctl_example ${PROJECT_SOURCE_DIR}/tools/examples/ioctl.c)
target_include_directories(test_ioctl_example PRIVATE ${PROJECT_SOURCE_DIR}/driver-shim/ioctl)
target_compile_options(test_ioctl_example PRIVATE -std=c99 -pedantic)
fargpu_add_suite(ioctl ioctl_test.cpp)
target_compile_definitions(ioctl_tests PRIVATE IOCTL_EXAMPLE="$<TARGET_FILE:test_ioctl_example>")
add_dependencies(ioctl_tests ioctl_agent test_ioctl_example)
target_link_libraries(ioctl_tests PRIVATE test_rig nlohmann_json::nlohmann_json GTest::gtest_main)
