option(FARGPU_LIBFUZZER "Link the fuzzers with libFuzzer, as tests/fuzz/run does" OFF)
find_package(tomlplusplus REQUIRED)

if(FARGPU_LIBFUZZER)
  add_library(fuzz_main OBJECT libfuzzer.cpp)
  target_link_options(fuzz_main PUBLIC -fsanitize=fuzzer)
  # Clang leaves the sanitizers' runtime to the executable.
  foreach(library shim softgpu)
    target_link_options(${library} PRIVATE LINKER:-z,undefs)
  endforeach()
  target_compile_options(transport_core PUBLIC -include${PROJECT_SOURCE_DIR}/tools/lint-prelude.h)
  # By design, the worker calls all of NVML through one type, and has one stand-in for all that a driver lacks.
  foreach(library api_worker backend)
    target_compile_options(${library} PRIVATE -fno-sanitize=function)
  endforeach()
else()
  add_compile_options(-O0)
  add_library(fuzz_main OBJECT replay.cpp)
endif()
add_compile_definitions(BUILD_FOLDER="${CMAKE_BINARY_DIR}" TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")

# fuzzer(NAME [SOURCES ...] LIBRARIES ... [SEEDS_NEED TARGET...])
function(fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "" "SOURCES;LIBRARIES;SEEDS_NEED")
  list(TRANSFORM fuzzer_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(fuzz_${name} ${name}.cpp ${fuzzer_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_main cuda_headers ${fuzzer_LIBRARIES})
  if(fuzzer_SEEDS_NEED AND NOT FARGPU_LIBFUZZER)
    add_dependencies(fuzz_${name} ${fuzzer_SEEDS_NEED})
  endif()
  add_test(NAME fuzz.${name} COMMAND fuzz_${name} replay ${CMAKE_CURRENT_SOURCE_DIR}/findings/${name})
  set_tests_properties(fuzz.${name} PROPERTIES TIMEOUT 120)
endfunction()

fuzzer(ptx LIBRARIES softgpu SEEDS_NEED softgpu_tests)
fuzzer(images SOURCES transport/wire/module_image.cpp LIBRARIES softgpu SEEDS_NEED softgpu_tests)
fuzzer(invites SOURCES tools/cli/home.cpp tools/cli/record.cpp LIBRARIES transport tomlplusplus::tomlplusplus)
fuzzer(ioctls SOURCES driver-shim/ioctl/device.cpp LIBRARIES softgpu transport_core)
fuzzer(pump LIBRARIES transport)
target_link_options(fuzz_pump PRIVATE LINKER:--wrap=getsockopt)

# It is loaded into a shell too, which has no sanitizer's runtime.
add_library(fuzz_fixed_addresses SHARED fixed_addresses.cpp)
target_compile_options(fuzz_fixed_addresses PRIVATE -fno-sanitize=all)
target_link_options(fuzz_fixed_addresses PRIVATE -fno-sanitize=all)
add_executable(fuzz_record record.cpp)
target_link_libraries(fuzz_record PRIVATE transport_core)
add_dependencies(fuzz_record fargpu fuzz_fixed_addresses shim shim_nvml softgpu_nvml)

fuzzer(requests SOURCES tests/fuzz/recording.cpp LIBRARIES backend SEEDS_NEED fuzz_record programs test_nvml_client)
target_sources(fuzz_requests PRIVATE fixed_addresses.cpp)
target_link_libraries(fuzz_requests PRIVATE -Wl,--no-as-needed softgpu softgpu_nvml)

add_executable(fuzz_notices_program notices_program.cpp notices_programs.cpp)
target_link_libraries(fuzz_notices_program PRIVATE shim cuda_headers)
# The shim is linked in, since only the executable's coverage comes back from a session's process.
fuzzer(notices SOURCES tests/fuzz/fixed_addresses.cpp tests/fuzz/notices_programs.cpp tests/fuzz/recording.cpp
  LIBRARIES $<TARGET_OBJECTS:shim> api_client shim_handshake shim_session SEEDS_NEED fuzz_notices_program fuzz_record)
