find_package(nlohmann_json REQUIRED)

add_library(test_nvml_processes MODULE nvml_processes.cpp)
target_link_libraries(test_nvml_processes PRIVATE cuda_headers -Wl,--no-as-needed softgpu_nvml)
set_target_properties(test_nvml_processes PROPERTIES CXX_VISIBILITY_PRESET default)

fargpu_add_suite(limits admitting_test.cpp audit_test.cpp counting_test.cpp tenants_test.cpp)
target_compile_definitions(limits_tests PRIVATE
  NVML_WITH_PROCESSES="$<TARGET_FILE:test_nvml_processes>" SOFT_DRIVER="$<TARGET_FILE:softgpu>")
add_dependencies(limits_tests test_nvml_processes)
target_link_libraries(limits_tests PRIVATE test_rig nlohmann_json::nlohmann_json GTest::gtest_main)
