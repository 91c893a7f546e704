add_library(backend STATIC
  listener/listener.cpp listener/worker_process.cpp
  worker/backlog.cpp worker/completions.cpp worker/device_output.cpp worker/device_rows.cpp worker/driver.cpp worker/handlers.cpp
  worker/job.cpp worker/main.cpp worker/nvml.cpp worker/scheduler.cpp worker/serve_contexts.cpp worker/serve_memory.cpp
  worker/serve_modules.cpp worker/serve_nvml.cpp worker/serve_work.cpp worker/visible_gpus.cpp)
target_link_libraries(backend PUBLIC transport api PRIVATE api_worker ${CMAKE_DL_LIBS})

add_subdirectory(softgpu)
