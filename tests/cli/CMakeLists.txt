find_package(nlohmann_json REQUIRED)

# The commands that people type, tried from outside.
fargpu_add_suite(cli
  activity_test.cpp bench_test.cpp cache_test.cpp doctor_test.cpp hosts_test.cpp manual_test.cpp settings_test.cpp
  summary_test.cpp)
target_compile_definitions(cli_tests PRIVATE CLI_FOLDER="${PROJECT_SOURCE_DIR}/tools/cli"
  USAGE_PAGE="${PROJECT_SOURCE_DIR}/docs/usage.md" SOFT_DRIVER="$<TARGET_FILE:softgpu>"
  NULL_DRIVER="$<TARGET_FILE:null_driver>")
add_dependencies(cli_tests null_driver)
target_link_libraries(cli_tests PRIVATE test_rig nlohmann_json::nlohmann_json GTest::gtest_main)
if(CMAKE_BUILD_TYPE STREQUAL Sanitize)
  target_compile_definitions(cli_tests PRIVATE FARGPU_SANITIZED)
endif()
