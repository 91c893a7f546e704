add_library(test_carriers STATIC carrier_pair.cpp fabric.cpp)
target_compile_options(test_carriers PRIVATE -O0)
target_link_libraries(test_carriers PUBLIC test_rig)

# The rows for RDMA skip here, and run in the guest (tests/guest/rdma).
fargpu_add_suite(carrier carrier_test.cpp negotiation_test.cpp)
target_link_libraries(carrier_tests PRIVATE test_carriers GTest::gtest_main)
