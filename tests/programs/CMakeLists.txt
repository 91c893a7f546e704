# Plain CUDA programs that know nothing of fargpu. Each checks its own results and prints the same on any GPU.
set(programs ${CMAKE_BINARY_DIR}/programs)
file(MAKE_DIRECTORY ${programs})
add_custom_target(programs ALL)

# nvcc_output(FILE SOURCES ... [OPTIONS ...]): made as a user would, with the static runtime and default architecture.
function(nvcc_output file)
  cmake_parse_arguments(PARSE_ARGV 1 nvcc "" "" "SOURCES;OPTIONS")
  add_custom_command(OUTPUT ${programs}/${file}
    COMMAND ${FARGPU_CUDA_HOME}/bin/nvcc ${nvcc_OPTIONS} ${nvcc_SOURCES} -o ${programs}/${file}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${nvcc_SOURCES} expect.h runtime.h)
  target_sources(programs PRIVATE ${programs}/${file})
endfunction()

function(test_program name)
  add_test(NAME programs.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:fargpu> ${programs}/${name})
  set_tests_properties(programs.${name} PROPERTIES TIMEOUT 120)
endfunction()

function(runtime_program name)
  nvcc_output(${name} ${ARGN})
  test_program(${name})
endfunction()

function(driver_program name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE cuda_headers ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${programs})
  add_dependencies(programs ${name})
  test_program(${name})
endfunction()

runtime_program(hello SOURCES hello.cu)
runtime_program(copies SOURCES copies.cu)
runtime_program(kernels SOURCES kernels.cu)
runtime_program(streams SOURCES streams.cu)
runtime_program(streams_per_thread SOURCES streams.cu OPTIONS --default-stream per-thread)
runtime_program(errors SOURCES errors.cu)
runtime_program(printing SOURCES printing.cu)
runtime_program(separable SOURCES separable.cu separable_part.cu OPTIONS -rdc=true)

driver_program(driver_modules)
driver_program(driver_answers)
driver_program(nvml_identities)
nvcc_output(module.ptx SOURCES module.cu OPTIONS -ptx)
nvcc_output(module.fatbin SOURCES module.cu OPTIONS -fatbin)
