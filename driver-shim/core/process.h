#pragma once

#include <atomic>

#include "driver-shim/core/client.h"
#include "driver-shim/core/observer.h"

namespace fargpu::shim {

// What the host's driver is given of the program's environment.
struct DriverSettings {
  std::optional<std::string> visibleDevices;
  std::vector<std::string> variables;
  bool operator==(const DriverSettings&) const = default;
};

// The shim's one global. It is never destroyed, because programs call CUDA from their own exit handlers.
struct Process {
  static Process& get();
  static Process* ifStarted();

  std::mutex mutex;
  std::mutex startUp;  // Held across the waits of connecting and of cuInit. Taken before `mutex`.
  std::unique_ptr<Client> client;
  std::optional<CUresult> connected, initialized;
  std::string whyNotConnected;
  DriverSettings greetedWith;
  bool forkedAfterInit = false;
  std::atomic<bool> exiting = false;
  Observer observer;
};

struct Thread {
  static Thread& get();

  std::vector<Id> contexts;
  std::map<Id, Id> defaultStreams;  // By context.
  CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

  // Kept between launches, so that a launch allocates nothing.
  std::vector<std::byte> arguments;
  std::string launchShape;
};

}  // namespace fargpu::shim
