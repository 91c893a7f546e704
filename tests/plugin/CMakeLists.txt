find_package(nlohmann_json REQUIRED)

# The device plugin against a stand-in for the kubelet. tests/cluster has the real one.
fargpu_add_suite(plugin fake_kubelet.cpp holdings_test.cpp plugin_test.cpp)
target_compile_definitions(plugin_tests PRIVATE PLUGIN_PROGRAM="$<TARGET_FILE:device_plugin>")
add_dependencies(plugin_tests device_plugin)
target_link_libraries(plugin_tests PRIVATE backend kubelet_api test_rig nlohmann_json::nlohmann_json GTest::gtest_main)
