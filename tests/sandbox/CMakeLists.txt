pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
fargpu_add_suite(sandbox sandbox_test.cpp)
target_compile_definitions(sandbox_tests PRIVATE SOFT_DRIVER="$<TARGET_FILE:softgpu>")
add_dependencies(sandbox_tests softgpu)
target_link_libraries(sandbox_tests PRIVATE
  sandbox transport cuda_headers PkgConfig::seccomp PkgConfig::uring GTest::gtest_main ${CMAKE_DL_LIBS})
