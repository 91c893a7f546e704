set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME guest.cuse COMMAND ${here}/run ${CMAKE_BINARY_DIR} ${here}/cuse ${CMAKE_BINARY_DIR})
add_test(NAME guest.rdma
  COMMAND ${here}/run ${CMAKE_BINARY_DIR} ${here}/soft-roce ${CMAKE_BINARY_DIR} ${here}/rdma ${CMAKE_BINARY_DIR})
set_tests_properties(guest.cuse guest.rdma PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
