fargpu_add_suite(unit
  accounts_test.cpp backlog_test.cpp md2_test.cpp module_image_test.cpp object_table_test.cpp parsing_test.cpp
  patch_test.cpp processor_test.cpp progress_test.cpp pump_test.cpp range_test.cpp visible_gpus_test.cpp)
target_link_libraries(unit_tests PRIVATE backend shim_handshake shim_session test_carriers GTest::gtest_main)
