# Beside the other programs, so that it finds their kernels and gpu-check finds it.
add_executable(driver_random driver_random.cpp)
target_compile_options(driver_random PRIVATE -O0)
target_link_libraries(driver_random PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(driver_random PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/programs)
add_dependencies(programs driver_random)

foreach(first 1 5)
  math(EXPR last "${first} + 3")
  add_test(NAME differential.seeds_${first}_to_${last}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${CMAKE_BINARY_DIR} ${first} ${last})
  set_tests_properties(differential.seeds_${first}_to_${last} PROPERTIES TIMEOUT 120)
endforeach()
