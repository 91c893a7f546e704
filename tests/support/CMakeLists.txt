pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
add_compile_options(-O0)

# The program's side: needs only the driver API.
add_library(test_gpu STATIC gpu.cpp)
target_link_libraries(test_gpu PUBLIC shim cuda_headers Threads::Threads)
add_executable(test_scenario allocators.cpp scenario.cpp)
target_link_libraries(test_scenario PRIVATE test_gpu)

add_executable(test_nvml_client nvml_client.cpp)
target_link_libraries(test_nvml_client PRIVATE shim_nvml cuda_headers)
add_library(test_nvml_sensors MODULE nvml_sensors.cpp)
target_link_libraries(test_nvml_sensors PRIVATE cuda_headers -Wl,--no-as-needed softgpu_nvml)
set_target_properties(test_nvml_sensors PROPERTIES CXX_VISIBILITY_PRESET default)

add_library(test_scarce_pinning MODULE scarce_pinning.cpp)
target_link_libraries(test_scarce_pinning PRIVATE cuda_headers -Wl,--no-as-needed softgpu ${CMAKE_DL_LIBS})
set_target_properties(test_scarce_pinning PROPERTIES CXX_VISIBILITY_PRESET default)

add_subdirectory(launches)

add_executable(test_without_io_uring without_io_uring.cpp)
target_link_libraries(test_without_io_uring PRIVATE PkgConfig::seccomp)

# The side that starts fargpu's processes, and stands in for some of them.
add_library(test_rig STATIC fake_host.cpp process.cpp proxy.cpp raw_lane.cpp rig.cpp server.cpp)
target_link_libraries(test_rig PUBLIC transport cuda_headers GTest::gtest)
add_dependencies(test_rig fargpu shim_nvml softgpu softgpu_nvml test_scarce_pinning test_scenario test_without_io_uring)
target_compile_definitions(test_rig PUBLIC
  FARGPU_PROGRAM="$<TARGET_FILE:fargpu>"
  SCARCE_PINNING_DRIVER="$<TARGET_FILE:test_scarce_pinning>"
  SCENARIO_PROGRAM="$<TARGET_FILE:test_scenario>"
  WITHOUT_IO_URING="$<TARGET_FILE:test_without_io_uring>")
