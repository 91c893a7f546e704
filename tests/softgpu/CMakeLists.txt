set(softgpu_images)
function(add_softgpu_image image source)
  add_custom_command(OUTPUT ${image}
    COMMAND ${FARGPU_CUDA_HOME}/bin/nvcc ${ARGN} -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${source}
    DEPENDS kernels/${source})
  set(softgpu_images ${softgpu_images} ${image} PARENT_SCOPE)
endfunction()

add_softgpu_image(kernels.fatbin kernels.cu -fatbin)
add_softgpu_image(api.ptx api.cu -ptx -arch=compute_90)
add_softgpu_image(counter.ptx counter.cu -ptx)
add_softgpu_image(plain.fatbin counter.cu -fatbin -no-compress)
add_softgpu_image(lz4.fatbin counter.cu -fatbin -compress-mode=speed -Xfatbin=-compress-all)
add_softgpu_image(zstd.fatbin counter.cu -fatbin -compress-mode=size -Xfatbin=-compress-all)
add_softgpu_image(lineinfo.cubin counter.cu -cubin -lineinfo)
add_softgpu_image(machine_code.fatbin counter.cu -fatbin -gencode arch=compute_90,code=sm_90)
add_softgpu_image(caller.fatbin separable.cu -fatbin -rdc=true -DCALLER)
add_softgpu_image(callee.fatbin separable.cu -fatbin -rdc=true)
add_softgpu_image(matrix.ptx matrix.cu -ptx -arch=compute_90)
add_softgpu_image(teamwork.ptx teamwork.cu -ptx -arch=compute_90 -rdc=true)
add_softgpu_image(textures.ptx textures.cu -ptx)

add_executable(softgpu_tests
  context_test.cpp device_test.cpp fixture.cpp image_test.cpp instruction_test.cpp kernel_test.cpp matrix_test.cpp
  memory_test.cpp sampling_test.cpp teamwork_test.cpp stream_test.cpp ${softgpu_images})
target_sources(softgpu_tests PRIVATE
  array_test.cpp capture_test.cpp copy_test.cpp graph_test.cpp host_memory_test.cpp ipc_test.cpp launch_test.cpp
  link_test.cpp pool_test.cpp virtual_memory_test.cpp)
target_compile_definitions(softgpu_tests PRIVATE SOFTGPU_IMAGES="${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(softgpu_tests PRIVATE -O0) # Compiles sooner; the work is in the library.
target_link_libraries(softgpu_tests PRIVATE softgpu cuda_headers GTest::gtest_main)
gtest_discover_tests(softgpu_tests TEST_PREFIX softgpu. PROPERTIES TIMEOUT 60)
