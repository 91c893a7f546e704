#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/cuda/jit_options.h"
#include "transport/wire/module_image.h"

namespace fargpu::shim {

CUresult front::cuLinkCreate_v2(Call& call, unsigned numOptions, CUjit_option* options, void** optionValues,
                                CUlinkState* stateOut) {
  if (stateOut == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(jit, JitOptions::read(numOptions, options, optionValues));
  Request request(call, wire::Message::LINK);
  auto body = request.body<wire::Link>();
  body.setStep(wire::Link::Step::CREATE);
  jit.describe(body.initOptions(jit.count()));
  const CUresult result = request.ask();
  const auto reply = request.reply<wire::LinkResult>();
  jit.takeResults(reply.getOptions());
  FARGPU_CHECK(result);
  FARGPU_LET(link, call.find(call.client().adopt<CUlinkState>(reply.getState(), 0)));
  link->jit = std::make_shared<JitOptions>(std::move(jit));
  return store(stateOut, handleOf<CUlinkState>(link->id));
}

CUresult front::cuLinkAddData_v2(Call& call, CUlinkState state, CUjitInputType type, void* data, size_t size,
                                 const char* name, unsigned numOptions, CUjit_option* options, void** optionValues) {
  FARGPU_LET(link, call.find(state));
  FARGPU_LET(jit, JitOptions::read(numOptions, options, optionValues));
  if (data == nullptr || size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (name != nullptr) FARGPU_CHECK(checkName(name));
  Bytes input = bytesAt(data, size);
  if (type == CU_JIT_INPUT_FATBINARY && wire::isWrapper(data, size)) {
    const void* image = loadAt<wire::FatbinWrapper>(data).image;
    if (image == nullptr) return CUDA_ERROR_INVALID_IMAGE;
    input = bytesAt(image, wire::measureImage(image, wire::kMaxPayload).value_or(SIZE_MAX));
  }
  if (input.size() > wire::kMaxPayload) return imageTooLarge();

  Request request(call, wire::Message::LINK, input);
  auto body = request.body<wire::Link>();
  body.setStep(wire::Link::Step::ADD);
  body.setState(link->id);
  body.setInputType(type);
  if (name != nullptr) body.setName(name);
  jit.describe(body.initOptions(jit.count()));
  const CUresult result = request.ask();
  const auto reply = request.reply<wire::LinkResult>();
  link->jit->takeResults(reply.getOptions());
  jit.takeResults(reply.getInputOptions());
  return result;
}

CUresult front::cuLinkAddFile_v2(Call& call, CUlinkState state, CUjitInputType type, const char* path,
                                 unsigned numOptions, CUjit_option* options, void** optionValues) {
  FARGPU_LET(bytes, readImageFile(path));
  if (wire::isWrapper(bytes.data(), bytes.size())) return CUDA_ERROR_INVALID_IMAGE;
  const std::size_t size = bytes.size() + (type == CU_JIT_INPUT_PTX ? 1 : 0);
  return cuLinkAddData_v2(call, state, type, bytes.data(), size, path, numOptions, options, optionValues);
}

CUresult front::cuLinkComplete(Call& call, CUlinkState state, void** cubinOut, size_t* sizeOut) {
  FARGPU_LET(link, call.find(state));
  if (cubinOut == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Request request(call, wire::Message::LINK);
  auto body = request.body<wire::Link>();
  body.setStep(wire::Link::Step::COMPLETE);
  body.setState(link->id);
  const CUresult result = request.ask();
  const auto reply = request.reply<wire::LinkResult>();
  link->jit->takeResults(reply.getOptions());
  FARGPU_CHECK(result);
  link->image.assign(reply.getImage().asChars().begin(), reply.getImage().size());
  storeIfWanted(sizeOut, link->image.size());
  return store(cubinOut, link->image.data());
}

}  // namespace fargpu::shim
