# A test executable. Its code is not what is being measured, and compiles much sooner unoptimised.
function(fargpu_add_suite name)
  add_executable(${name}_tests ${ARGN})
  target_compile_options(${name}_tests PRIVATE -O0)
  target_link_libraries(${name}_tests PRIVATE GTest::gmock)
  gtest_discover_tests(${name}_tests TEST_PREFIX ${name}. NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 120)
endfunction()

foreach(part support unit system crossing softgpu apigen programs differential bench containers guest links rdma sandbox limits cli fuzz)
  add_subdirectory(${part})
endforeach()
target_sources(system_tests PRIVATE system/scenario_test.cpp)
