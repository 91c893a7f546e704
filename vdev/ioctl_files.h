#pragma once

#include <memory>
#include <unordered_map>

#include "vdev/relay.h"
#include "vdev/seats.h"

struct fuse_req;
struct fuse_file_info;
struct fuse_pollhandle;

namespace fargpu::vdev {

class IoctlFile;

// The node's open files, and its public ioctls (driver-shim/ioctl/fargpu/ioctl.h). Each function answers its request,
// now or later, and never blocks. All are for the FUSE loop's one thread.
class IoctlFiles {
 public:
  explicit IoctlFiles(Relay& relay);

  void open(fuse_req* request, fuse_file_info* file);
  void release(fuse_req* request, const fuse_file_info* file);
  void control(fuse_req* request, const fuse_file_info* file, unsigned command, Bytes input);
  void poll(fuse_req* request, const fuse_file_info* file, fuse_pollhandle* handle);

  // Must come before anyone else answers our requests: after it, no caller's memory is touched.
  void closeAll();

 private:
  int submit(fuse_req* request, std::uint64_t file, unsigned command, Bytes input);

  Relay& relay_;
  Seats agents_;
  std::uint64_t lastHandle_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<IoctlFile>> files_;
};

}  // namespace fargpu::vdev
