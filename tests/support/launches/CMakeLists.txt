pkg_check_modules(LAUNCHES_CODECS REQUIRED IMPORTED_TARGET libzstd liblz4)

set(images ${PROJECT_SOURCE_DIR}/backend/softgpu/image)
add_library(test_launches MODULE driver.cpp hollow.cpp ${images}/cubin.cpp ${images}/fatbin.cpp ${images}/image.cpp
  ${PROJECT_SOURCE_DIR}/transport/wire/module_image.cpp)
set_source_files_properties(${PROJECT_SOURCE_DIR}/transport/wire/module_image.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(test_launches PRIVATE -O1)
target_link_libraries(test_launches PRIVATE
  cuda_headers fmt::fmt PkgConfig::LAUNCHES_CODECS -Wl,--no-as-needed softgpu ${CMAKE_DL_LIBS})
# An old-style RPATH comes before LD_LIBRARY_PATH, which may lead to another libcuda.so.1.
target_link_options(test_launches PRIVATE LINKER:-Bsymbolic LINKER:--disable-new-dtags
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/backend/softgpu/exports.map)
set_target_properties(test_launches PROPERTIES
  CXX_VISIBILITY_PRESET default
  OUTPUT_NAME cuda
  SUFFIX .so.1
  BUILD_RPATH_USE_ORIGIN ON
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu-launches)
add_custom_command(TARGET test_launches POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  ../fargpu-soft/libnvidia-ml.so.1 $<TARGET_FILE_DIR:test_launches>/libnvidia-ml.so.1)
