#pragma once

#include <optional>
#include <string>

#include "transport/link/tcp.h"

// What differs when the host is a Windows PC, and fargpu runs in WSL2.
namespace fargpu::cli {

// `driver`, but with WSL's own library for "nvidia": the loader may not know its folder, or prefer a Linux driver that
// cannot work there.
std::string locateDriver(const std::string& driver);

// What to do about a machine on which NVIDIA's driver does not start.
std::string driverRemedy();

// If WSL2's NAT hides `inside` from other machines, the steps that let them in.
std::optional<std::string> stepsPastWslNat(const Address& inside);

}  // namespace fargpu::cli
