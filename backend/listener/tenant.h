#pragma once

#include "backend/listener/grant.h"
#include "transport/auth/admission.h"

namespace fargpu::listener {

// Whose files and memory handles a session shares: those of its invite or, for a pod, of its Kubernetes namespace.
struct Tenant {
  Digest identity{};
  std::filesystem::path folder;  // Empty for a pod that its holder could not name.
};

// Refuses a pod's name that Kubernetes would, as it becomes a folder's name and a label.
Status checkPod(const Application& application);

Tenant tenantOf(const Grant& grant, const Application& application, const std::filesystem::path& home);

// Namespaces come and go, so the folder of one that has not been noted as in use for a week is removed.
void noteUse(const Tenant& tenant);
void removeIdlePodFolders(const std::filesystem::path& home);

}  // namespace fargpu::listener
