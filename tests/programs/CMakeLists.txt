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
  add_test(NAME programs.${name} COMMAND ${ARGN})
  set_tests_properties(programs.${name} PROPERTIES TIMEOUT 120 ENVIRONMENT FARGPU_SOFT_DEVICES=2)
endfunction()
set(through_fargpu ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:fargpu>)
set(directly ${CMAKE_COMMAND} -E env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:softgpu>)

function(runtime_program name)
  nvcc_output(${name} ${ARGN})
  test_program(${name} ${through_fargpu} ${programs}/${name})
endfunction()

function(plain_program name)
  add_executable(${name} ${name}.cpp)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${programs})
  add_dependencies(programs ${name})
  test_program(${name} ${through_fargpu} ${programs}/${name})
endfunction()

runtime_program(hello SOURCES hello.cu)
runtime_program(copies SOURCES copies.cu)
runtime_program(kernels SOURCES kernels.cu)
runtime_program(streams SOURCES streams.cu)
runtime_program(streams_per_thread SOURCES streams.cu OPTIONS --default-stream per-thread)
runtime_program(errors SOURCES errors.cu)
runtime_program(printing SOURCES printing.cu)
runtime_program(separable SOURCES separable.cu separable_part.cu OPTIONS -rdc=true)
runtime_program(features SOURCES features.cu)
plain_program(julia_habits)
plain_program(nvml_identities)
plain_program(toolkit_versions)

# Programs named driver_* need no runtime, so they also run on the software device with no fargpu between.
foreach(subject allocators answers arrays callbacks capture copies graphs host_memory launches linker modules processes
                shortcuts)
  plain_program(driver_${subject})
  test_program(driver_${subject}.direct ${directly} ${programs}/driver_${subject})
  set_tests_properties(programs.driver_${subject}.direct PROPERTIES FAIL_REGULAR_EXPRESSION ": skipped")
endforeach()

# Each bound includes the waits of starting up, and is far below the number of calls. A flood of uploads
# waits now and then for the device to catch up.
set(counting_waits ${CMAKE_CURRENT_SOURCE_DIR}/waits $<TARGET_FILE:fargpu>)
test_program(hello.waits ${counting_waits} ${programs}/hello 5)
foreach(bound steadySteps=120 aFreedBlockIsGone=12 manySmallUploadsFromOneBuffer=4000 uploadsThatAreEachSynchronised=20
              valuesInAStream=20 aLongChainOfNodes=25 aModuleOfManyKernels=50 librariesAndTheirModules=30
              timedSteps=15 repeatedQuestions=12)
  string(REPLACE = ";" bound ${bound})
  list(POP_FRONT bound part)
  test_program(${part}.waits env ONLY=${part} ${counting_waits} ${programs}/driver_shortcuts ${bound})
endforeach()

nvcc_output(work.fatbin SOURCES work.cu OPTIONS -fatbin)
nvcc_output(work_sm90.fatbin SOURCES work_sm90.cu OPTIONS -fatbin -arch=sm_90)
nvcc_output(module.ptx SOURCES module.cu OPTIONS -ptx)
nvcc_output(module.fatbin SOURCES module.cu OPTIONS -fatbin)
nvcc_output(module.plain.fatbin SOURCES module.cu OPTIONS -fatbin -compress-mode=none)
nvcc_output(module.lz4.fatbin SOURCES module.cu OPTIONS -fatbin -compress-mode=speed)
foreach(architecture sm_90 sm_120) # -lineinfo embeds the PTX, which the software device needs.
  nvcc_output(module.${architecture}.cubin SOURCES module.cu OPTIONS -cubin -arch=${architecture} -lineinfo)
endforeach()
