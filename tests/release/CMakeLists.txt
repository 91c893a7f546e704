# A project of its own: some of tests/programs, built with the release's toolchain for an old glibc or for arm64.
cmake_minimum_required(VERSION 3.25)
project(fargpu_release_tests LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY programs)
add_link_options(-static-libstdc++ -static-libgcc)
include_directories(SYSTEM ${FARGPU_CUDA_HOME}/include)

add_executable(opens_driver ../containers/opens_driver.cpp)
# Between them, these use every way of sharing memory, threads and processes.
foreach(subject allocators callbacks copies host_memory launches processes)
  add_executable(driver_${subject} ../programs/driver_${subject}.cpp)
endforeach()

function(nvcc_output file source)
  add_custom_command(OUTPUT programs/${file} DEPENDS ../${source}
    COMMAND ${FARGPU_CUDA_HOME}/bin/nvcc ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/../${source} -o programs/${file})
  target_sources(opens_driver PRIVATE programs/${file})
endfunction()

nvcc_output(work.fatbin programs/work.cu -fatbin)
nvcc_output(work_sm90.fatbin programs/work_sm90.cu -fatbin -arch=sm_90)
