#pragma once

#include "backend/worker/job.h"

namespace fargpu::worker {

// Functions or kernels that are found before the program asks for them. Any failure here only leaves one for the
// program to ask about, and hear of the failure then.
class FoundAhead {
 public:
  void find(Job& job, wire::Id parentId, wire::FindAhead::Reader in, bool onlyIfAll);
  std::size_t bytes() const { return bytes_; }
  void write(wire::FoundAhead::Builder out) const;

 private:
  struct Function {
    wire::Id id;
    const char* name;
    std::shared_ptr<const Layout> layout;
  };

  std::vector<Function> found_;
  std::size_t bytes_ = 0;
};

}  // namespace fargpu::worker
