pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
set(FARGPU_TEST_PRODUCT "" CACHE PATH "A folder with bin/fargpu and lib/, to be tested in place of this build's")
add_compile_options(-O0)

# The program's side: needs only the driver API.
add_library(test_gpu STATIC gpu.cpp)
target_link_libraries(test_gpu PUBLIC cuda_headers Threads::Threads)
add_executable(test_scenario scenario.cpp)
target_link_libraries(test_scenario PRIVATE test_gpu)

add_executable(test_without_io_uring without_io_uring.cpp)
target_link_libraries(test_without_io_uring PRIVATE PkgConfig::seccomp)

# The side that starts fargpu's processes, and stands in for some of them.
add_library(test_rig STATIC fake_host.cpp process.cpp proxy.cpp raw_lane.cpp rig.cpp server.cpp)
set_target_properties(test_rig PROPERTIES UNITY_BUILD ON)
target_link_libraries(test_rig PUBLIC transport cuda_headers GTest::gtest)
add_dependencies(test_rig test_scenario test_without_io_uring)

if(FARGPU_TEST_PRODUCT)
  set(product ${FARGPU_TEST_PRODUCT})
  target_link_libraries(test_gpu PUBLIC ${product}/lib/fargpu/libcuda.so)
else()
  set(product ${CMAKE_BINARY_DIR})
  target_link_libraries(test_gpu PUBLIC shim)
  add_dependencies(test_rig fargpu softgpu)
endif()
target_compile_definitions(test_rig PUBLIC
  FARGPU_PROGRAM="${product}/bin/fargpu"
  SCENARIO_PROGRAM="$<TARGET_FILE:test_scenario>"
  WITHOUT_IO_URING="$<TARGET_FILE:test_without_io_uring>")
