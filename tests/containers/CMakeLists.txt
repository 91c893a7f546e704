find_package(nlohmann_json REQUIRED)

add_executable(test_opens_driver opens_driver.cpp)
target_link_libraries(test_opens_driver PRIVATE cuda_headers ${CMAKE_DL_LIBS})
target_link_options(test_opens_driver PRIVATE LINKER:--as-needed)

# They need the namespaces that `isolate` makes, so they run as one test.
add_executable(container_tests container_test.cpp)
target_compile_options(container_tests PRIVATE -O0)
target_compile_definitions(container_tests PRIVATE MAKE_IMAGE="${CMAKE_CURRENT_SOURCE_DIR}/make-image"
  OPENS_DRIVER="$<TARGET_FILE:test_opens_driver>" HELLO_PROGRAM="${CMAKE_BINARY_DIR}/programs/hello"
  IOCTL_EXAMPLE="$<TARGET_FILE:test_ioctl_example>")
target_link_libraries(container_tests PRIVATE test_rig nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
add_dependencies(container_tests ioctl_agent test_ioctl_example test_opens_driver)

foreach(engine Podman Docker)
  string(TOLOWER ${engine} name)
  add_test(NAME containers.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolate ${CMAKE_BINARY_DIR} ${name}
    $<TARGET_FILE:container_tests> --gtest_filter=*${engine}*)
  set_tests_properties(containers.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()

add_test(NAME containers.units COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-units $<TARGET_FILE:fargpu>)
set_tests_properties(containers.units PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120)
