#include "backend/worker/handlers.h"

namespace fargpu::worker {

Handler messageHandler(std::uint16_t call) {
  using enum wire::Message;
  switch (static_cast<wire::Message>(call - wire::kFirstMessage)) {
      // clang-format off
    case HELLO:             return serve::hello;
    case INITIALIZE:        return serve::initialize;
    case OPEN_CONTEXT:      return serve::openContext;
    case CLOSE_CONTEXT:     return serve::closeContext;
    case ALLOCATE:          return serve::allocate;
    case FREE:              return serve::free;
    case MEMORY_INFO:       return serve::memoryInfo;
    case UPLOAD:            return serve::upload;
    case DOWNLOAD:          return serve::download;
    case COPY:              return serve::copy;
    case FILL:              return serve::fill;
    case LOAD:              return serve::load;
    case FIND_FUNCTION:     return serve::findFunction;
    case FIND_GLOBAL:       return serve::findGlobal;
    case LAUNCH:            return serve::launch;
    case RECORD:            return serve::record;
    case NVML_INITIALIZE:   return serve::nvmlInitialize;
    case NVML_CALL:         return serve::nvmlCall;
    case NVML_PROCESSES:    return serve::nvmlProcesses;
    case MIRROR:            return serve::mirror;
    case DROP_MIRROR:       return serve::dropMirror;
    case PATCH:             return serve::patch;
    case HOLD:              return serve::hold;
    case END_HOLD:          return serve::endHold;
    case EXCHANGE:          return serve::exchange;
    case RESUME:            return serve::resume;
    case SET_NODE:          return serve::setNode;
    case GET_NODE:          return serve::getNode;
    case CAPTURE_INFO:      return serve::captureInfo;
    case FORGET_GRAPH:      return serve::forgetGraph;
    case DRIVER_HANDLE:     return serve::driverHandle;
    case DRAW_GRAPH:        return serve::drawGraph;
    case LINK:              return serve::link;
    case LIST_FUNCTIONS:    return serve::listFunctions;
    case LAUNCH_TOGETHER:   return serve::launchTogether;
    case EXPORT_HANDLE:     return serve::exportHandle;
    case IMPORT_HANDLE:     return serve::importHandle;
    case FINISH:            return serve::finish;
    case PLAIN_LAUNCH:      return serve::plainLaunch;
    case KERNEL_ATTRIBUTES: return serve::kernelAttributes;
      // clang-format on
  }
  return nullptr;
}

}  // namespace fargpu::worker
