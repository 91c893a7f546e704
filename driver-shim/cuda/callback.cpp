// The calls that hand the driver a function of the program's.

#include "api/entries.h"

namespace fargpu::shim {
namespace {

using CallbackKind = Callback::Kind;

CUresult keepIfAccepted(Call& call, const Ref<Callback>& callback, CUresult result) {
  if (result != CUDA_SUCCESS) call.client().callbacks.remove(callback->id);
  return result;
}

template <typename Handle, typename Send>
CUresult registerStanding(Call& call, Handle* handle, decltype(Callback::body) body, Send send) {
  Callbacks& callbacks = call.client().callbacks;
  const Ref<Callback> callback = callbacks.add(call, {CallbackKind::kStanding, 0, std::move(body)});
  FARGPU_CHECK(keepIfAccepted(call, callback, send(callback->userData())));
  callbacks.byRegistration[idOf(*handle)] = callback->id;
  return CUDA_SUCCESS;
}

CUresult unregisterStanding(Call& call, const void* handle, CUresult result) {
  FARGPU_CHECK(result);
  Callbacks& callbacks = call.client().callbacks;
  if (const auto registered = callbacks.byRegistration.extract(idOf(handle))) callbacks.remove(registered.mapped());
  return CUDA_SUCCESS;
}

}  // namespace

CUresult front::cuLaunchHostFunc(Call& call, CUstream hStream, CUhostFn fn, void* userData) {
  FARGPU_LET(stream, call.stream(hStream));
  if (fn == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const bool captured = stream->capture() != nullptr;
  const Ref<Callback> callback = call.client().callbacks.addHostFunction(
      call, captured ? CallbackKind::kNode : CallbackKind::kHostFunction, stream->context->id, fn, userData);
  const auto send = [&] { return remote::cuLaunchHostFunc(call, hStream, nullptr, callback->userData()); };
  if (!captured) return keepIfAccepted(call, callback, send());
  return call.client().mirrors.during(call, stream, {{.callback = callback, .waitsForHost = true}}, send);
}

CUresult front::cuStreamAddCallback(Call& call, CUstream hStream, CUstreamCallback function, void* userData,
                                    unsigned flags) {
  FARGPU_LET(stream, call.stream(hStream));
  if (function == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const auto body = [=](Call& own, const Callback::Invocation& due) {
    own.unlocked([&] { function(hStream, due.status, userData); });
  };
  const Ref<Callback> callback =
      call.client().callbacks.add(call, {CallbackKind::kHostFunction, stream->context->id, body});
  call.waits = stream->capture() != nullptr;  // The driver refuses it then.
  return keepIfAccepted(call, callback,
                        remote::cuStreamAddCallback(call, hStream, nullptr, callback->userData(), flags));
}

CUresult front::cuUserObjectCreate(Call& call, CUuserObject* object, void* ptr, CUhostFn destroy, unsigned references,
                                   unsigned flags) {
  if (destroy == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Ref<Callback> callback =
      call.client().callbacks.addHostFunction(call, CallbackKind::kDestructor, 0, destroy, ptr);
  return keepIfAccepted(call, callback,
                        remote::cuUserObjectCreate(call, object, callback->userData(), nullptr, references, flags));
}

CUresult front::cuDeviceRegisterAsyncNotification(Call& call, CUdevice device, CUasyncCallback function, void* userData,
                                                  CUasyncCallbackHandle* handle) {
  if (function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto registered = std::make_shared<CUasyncCallbackHandle>();
  const auto body = [=](Call& own, const Callback::Invocation& due) {
    CUasyncNotificationInfo info{};
    due.argument.copy(reinterpret_cast<char*>(&info), sizeof info);
    own.unlocked([&, known = *registered] { function(&info, userData, known); });
  };
  FARGPU_CHECK(registerStanding(call, handle, body, [&](void* id) {
    return remote::cuDeviceRegisterAsyncNotification(call, device, nullptr, id, handle);
  }));
  return store(registered.get(), *handle);
}

CUresult front::cuDeviceUnregisterAsyncNotification(Call& call, CUdevice device, CUasyncCallbackHandle handle) {
  return unregisterStanding(call, handle, remote::cuDeviceUnregisterAsyncNotification(call, device, handle));
}

CUresult front::cuLogsRegisterCallback(Call& call, CUlogsCallback function, void* userData,
                                       CUlogsCallbackHandle* handle) {
  if (function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto body = [=](Call& own, const Callback::Invocation& due) {
    std::string message = due.argument;
    const CUlogLevel level = due.status == CUDA_SUCCESS ? CU_LOG_LEVEL_ERROR : CU_LOG_LEVEL_WARNING;
    own.unlocked([&] { function(userData, level, message.data(), message.size()); });
  };
  CUlogsCallbackHandle made = nullptr;
  FARGPU_CHECK(registerStanding(call, &made, body,
                                [&](void* id) { return remote::cuLogsRegisterCallback(call, nullptr, id, &made); }));
  storeIfWanted(handle, made);
  return CUDA_SUCCESS;
}

CUresult front::cuLogsUnregisterCallback(Call& call, CUlogsCallbackHandle handle) {
  return unregisterStanding(call, handle, remote::cuLogsUnregisterCallback(call, handle));
}

}  // namespace fargpu::shim
