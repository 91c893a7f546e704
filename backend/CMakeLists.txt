file(GLOB backend_sources CONFIGURE_DEPENDS listener/*.cpp worker/*.cpp)
add_library(backend STATIC ${backend_sources})
target_link_libraries(backend PUBLIC transport api PRIVATE api_worker ${CMAKE_DL_LIBS})

add_subdirectory(softgpu)
add_subdirectory(sandbox)
