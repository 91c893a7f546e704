add_executable(shaped_link shaped_link.cpp)
target_link_libraries(shaped_link PRIVATE transport_core)

add_executable(load_weights load_weights.cpp)
target_link_libraries(load_weights PRIVATE test_gpu)
set_target_properties(shaped_link load_weights PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench)

fargpu_add_suite(links cutter.cpp resume_test.cpp slow_link_test.cpp soak_test.cpp)
target_compile_definitions(links_tests PRIVATE SHAPED_LINK="$<TARGET_FILE:shaped_link>"
  LOAD_WEIGHTS="$<TARGET_FILE:load_weights>" DRIVER_RANDOM="${CMAKE_BINARY_DIR}/programs/driver_random")
add_dependencies(links_tests shaped_link load_weights driver_random)
find_package(nlohmann_json REQUIRED)
target_link_libraries(links_tests PRIVATE test_rig nlohmann_json::nlohmann_json GTest::gtest_main)
