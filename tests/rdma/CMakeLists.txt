add_library(test_carriers STATIC carrier_pair.cpp fabric.cpp)
target_link_libraries(test_carriers PUBLIC test_rig)

# The rows for RDMA skip here, and run in the guest (tests/guest/rdma).
fargpu_add_suite(carrier carrier_test.cpp negotiation_test.cpp)
target_link_libraries(carrier_tests PRIVATE test_carriers GTest::gtest_main)

find_package(nlohmann_json REQUIRED)
get_directory_property(conformance DIRECTORY ../programs TESTS)
list(FILTER conformance INCLUDE REGEX "^programs\\.[^.]+$")
list(TRANSFORM conformance REPLACE "^programs\\." "")
list(JOIN conformance , conformance)
fargpu_add_suite(rdma session_test.cpp)
target_compile_definitions(rdma_tests PRIVATE
  SHIM_FOLDER="$<TARGET_FILE_DIR:shim>" PROGRAMS="${conformance}"
  PROGRAMS_FOLDER="${CMAKE_BINARY_DIR}/programs" EXPECTED_FOLDER="${PROJECT_SOURCE_DIR}/tests/programs")
add_dependencies(rdma_tests programs)
target_link_libraries(rdma_tests PRIVATE test_carriers nlohmann_json::nlohmann_json GTest::gtest_main)

add_executable(carrier_bench carrier_bench.cpp)
target_link_libraries(carrier_bench PRIVATE test_carriers)
set_target_properties(carrier_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench)
