find_package(Python3 3.11 REQUIRED)

set(out ${FARGPU_GENERATED}/crossing)
file(GLOB generator CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/apigen/*.py ${PROJECT_SOURCE_DIR}/tools/apigen/*.table)
add_custom_command(
  OUTPUT ${out}/entries.cpp ${out}/catalog.cpp
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tools/apigen
          $<TARGET_FILE:Python3::Interpreter> -B ${CMAKE_CURRENT_SOURCE_DIR}/generate_cases.py
          --compiler ${CMAKE_CXX_COMPILER} --include ${FARGPU_CUDA_HOME}/include --out ${out}
  DEPENDS generate_cases.py ${generator})
set_source_files_properties(${out}/entries.cpp ${out}/catalog.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_compile_options(-O0 -Wno-deprecated-declarations)

add_library(test_recording_driver MODULE driver.cpp ${out}/entries.cpp)
target_link_libraries(test_recording_driver PRIVATE cuda_headers Threads::Threads)

add_executable(crossing_tests
  code_cases.cpp context_cases.cpp copy_cases.cpp graph_cases.cpp main.cpp memory_cases.cpp objects.cpp recorder.cpp
  stream_cases.cpp trial.cpp values.cpp ${out}/catalog.cpp)
target_compile_definitions(crossing_tests PRIVATE RECORDING_DRIVER="$<TARGET_FILE:test_recording_driver>")
target_link_libraries(crossing_tests PRIVATE shim test_rig)
add_dependencies(crossing_tests test_recording_driver)

# One test to ctest, since all of the functions share one host and one session.
add_test(NAME crossing.EveryFunction COMMAND crossing_tests --gtest_brief=1)
set_tests_properties(crossing.EveryFunction PROPERTIES TIMEOUT 300)
