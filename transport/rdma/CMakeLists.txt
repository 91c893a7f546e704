# Only rdma-core's headers: its libraries are loaded where a machine has them.
find_path(FARGPU_RDMA_INCLUDE rdma/rdma_cma.h REQUIRED)
target_sources(transport PRIVATE
  devices.cpp event_channel.cpp negotiation.cpp queue_pair.cpp rdma_carrier.cpp verbs.cpp)
target_include_directories(transport SYSTEM PUBLIC ${FARGPU_RDMA_INCLUDE})
target_link_libraries(transport PRIVATE ${CMAKE_DL_LIBS})
