set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bench)

add_executable(link_floor link_floor.cpp)
add_executable(ioctl_bench ioctl_bench.cpp)

add_executable(cubench cubench.cpp)
target_link_libraries(cubench PRIVATE cuda_headers ${CMAKE_DL_LIBS})

add_library(null_driver MODULE null_driver.cpp)
target_link_libraries(null_driver PRIVATE cuda_headers transport_core)

foreach(name runtime_bench feature_bench calls_bench)
  add_custom_command(
    OUTPUT ${CMAKE_BINARY_DIR}/bench/${name}
    COMMAND ${FARGPU_CUDA_HOME}/bin/nvcc -O2 --no-compress ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu
            -o ${CMAKE_BINARY_DIR}/bench/${name}
    DEPENDS ${name}.cu timing.h)
  add_custom_target(build_${name} ALL DEPENDS ${CMAKE_BINARY_DIR}/bench/${name})
endforeach()

# cubench checks every byte and every launch's result, so a fixed number of iterations makes it a test.
add_test(NAME cubench.on_the_software_device COMMAND fargpu run -- $<TARGET_FILE:cubench>)
set_tests_properties(cubench.on_the_software_device PROPERTIES
  ENVIRONMENT "FARGPU_HOME=${CMAKE_CURRENT_BINARY_DIR}/empty;FARGPU_NODE=none;CUBENCH_ITERS=3" TIMEOUT 120)
