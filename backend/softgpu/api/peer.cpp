#include "backend/softgpu/api/boundary.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

CUresult changePeer(CUcontext handle, bool reachable, CUresult ifUnchanged) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_TRY(require(handle != nullptr, CUDA_ERROR_INVALID_CONTEXT));
    FARGPU_LET(peer, driver.context(handle));
    FARGPU_TRY(require(peer.get() != &context, CUDA_ERROR_INVALID_CONTEXT));
    FARGPU_TRY(require(!reachable || peer->identity().device != context.identity().device,
                       CUDA_ERROR_PEER_ACCESS_UNSUPPORTED));
    return require(context.setPeer(peer->identity().context, reachable), ifUnchanged);
  });
}

}  // namespace

CUresult cuDeviceCanAccessPeer(int* possible, CUdevice device, CUdevice peer) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    for (const CUdevice each : {device, peer}) FARGPU_TRY(driver.physicalIndexOf(each));
    return answer(possible, device != peer);
  });
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute which, CUdevice from, CUdevice to) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    for (const CUdevice each : {from, to}) FARGPU_TRY(driver.physicalIndexOf(each));
    FARGPU_TRY(require(from != to, CUDA_ERROR_INVALID_DEVICE));
    constexpr auto kFirst = CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK;
    constexpr auto kLast = CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED;
    FARGPU_TRY(require(which >= kFirst && which <= kLast));
    return answer(value, which != kFirst && which != kLast);  // Those between are access, atomics and arrays.
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return flags != 0 ? CUDA_ERROR_INVALID_VALUE : changePeer(peer, true, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) { return changePeer(peer, false, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED); }
