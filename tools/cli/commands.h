#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transport/base/result.h"

// Each command's options, as typed, and the function that carries it out.
namespace fargpu::cli {

struct ServeOptions {
  std::string listen = "0.0.0.0:7447";
  std::string driver = "nvidia";
  bool allowCleartext = false;
  std::optional<std::string> lease, cacheMemory, cacheDisk;
  bool noCache = false;
};
Status serve(const ServeOptions& options);

struct InviteOptions {
  std::string name;
  std::optional<std::string> address, gpus, memory, expires, sessions, pinned;
};
Status invite(const InviteOptions& options);
Status revoke(const std::string& name);

struct PairOptions {
  std::vector<std::string> invite;
  std::string transport = "auto";
  bool cleartext = false;
};
Status pair(const PairOptions& options);

struct AttachOptions {
  std::string node;
  std::string mode = "0660";
  std::optional<std::string> memory, gpus;
};
Status attach(const AttachOptions& options);

struct CdiOptions {
  std::vector<std::string> nodes;
  std::string output = "/etc/cdi/fargpu.json";
  bool docker = false;
};
Status cdi(const CdiOptions& options);

struct RunOptions {
  std::optional<std::string> stats, trace;
  std::optional<bool> nvidiaNode;  // If not given, only for Python programs.
  std::vector<std::string> command;
};
// Becomes the program, so it returns only on failure.
Status run(const RunOptions& options);

// Unless there is a node to use, starts a private relay for this process and its descendants, and sets FARGPU_NODE.
Status provideNode();

Status status(bool asJson);
Status smi();

}  // namespace fargpu::cli
