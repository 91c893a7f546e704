find_package(Python3 3.11 REQUIRED)

foreach(suite Table CoveragePage)
  add_test(NAME apigen.${suite} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_apigen.py ${suite})
  set_tests_properties(apigen.${suite} PROPERTIES TIMEOUT 120 ENVIRONMENT
    "CXX=${CMAKE_CXX_COMPILER};CUDA_INCLUDE=${FARGPU_CUDA_HOME}/include;NVML_INCLUDE=${FARGPU_NVML_INCLUDE};GENERATED_API=${FARGPU_GENERATED}/api")
endforeach()
