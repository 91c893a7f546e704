#pragma once

#include <functional>

namespace fargpu::soft {

// Calls into the program. Such calls run one at a time in the whole process, and may not use the driver.
void runHostFunction(const std::function<void()>& function) noexcept;
bool insideHostFunction();

}  // namespace fargpu::soft
