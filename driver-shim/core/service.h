#pragma once

#include <condition_variable>

namespace fargpu::shim {

class Call;

// A thread of ours in the program's process, with every signal blocked. It starts when it is first wanted.
class Helper {
 public:
  using Body = void (*)(Call&);
  explicit Helper(Body body) : body_(body) {}

  // With the process's lock held, which the thread also holds except while it waits.
  void wake();
  std::condition_variable wanted;

 private:
  Body body_;
  bool started_ = false;
};

// Reads downloads, keeps mirrors alike and returns unused blocks while no thread of the program is in a call.
void runService(Call& call);

}  // namespace fargpu::shim
