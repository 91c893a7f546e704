#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transport/auth/admission.h"

// Each command's options, as typed, and the function that carries it out.
namespace fargpu::cli {

// The name of a paired host, if one was chosen.
using HostChoice = std::optional<std::string>;

struct ServeOptions {
  std::string listen = "0.0.0.0:7447";
  std::string driver = "nvidia";
  bool allowCleartext = false;
  std::optional<std::string> lease, cacheMemory, cacheDisk, metrics;
  bool noCache = false;
};
Status serve(const ServeOptions& options);

struct InviteOptions {
  std::string name;
  std::optional<std::string> address, gpus, memory, expires, sessions, pinned;
};
Status invite(const InviteOptions& options);
Status revoke(const std::string& name);

struct CacheOptions {
  std::optional<std::string> name;
  bool clear = false;
};
Status cache(const CacheOptions& options);

struct PairOptions {
  std::vector<std::string> invite;
  std::optional<std::string> name;
  std::string transport = "auto";
  bool cleartext = false;
};
Status pair(const PairOptions& options);
Status unpair(const HostChoice& host);

struct AttachOptions {
  HostChoice host;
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
  HostChoice host;
  bool summary = false;
  std::optional<std::string> stats, trace;
  std::optional<bool> nvidiaNode;  // If not given, only for Python programs.
  std::vector<std::string> command;
};
// Becomes the program, so it returns only on failure.
Status run(const RunOptions& options);

// Unless there is a node to use, starts a private relay for this process and its descendants, and sets FARGPU_NODE.
// Returns the paired host, if the relay leads to that.
Result<std::optional<Pairing>> provideNode(const HostChoice& host);

// For the programs that this process starts.
void preferOurLibraries();

Status smi(const HostChoice& host);
Status bench(const HostChoice& host);
Status status(const HostChoice& host, bool asJson);

struct TopOptions {
  HostChoice host;
  bool once = false;
};
Status top(const TopOptions& options);

struct DoctorOptions {
  HostChoice host;
  std::optional<std::string> python;
  std::vector<Error> settingsFaults;  // Other commands stop at these.
};
Status doctor(const DoctorOptions& options);

}  // namespace fargpu::cli
