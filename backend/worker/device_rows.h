#pragma once

#include "backend/worker/driver.h"
#include "transport/base/bytes.h"
#include "transport/wire/rows.h"

namespace fargpu::worker {

// Queues a copy between two rectangles of the same shape, each of the given kind of memory.
CUresult copyRows(const Driver& driver, CUstream stream, CUmemorytype toKind, const wire::Rows& to,
                  CUmemorytype fromKind, const wire::Rows& from);

// Rows of device memory, already checked, read and written as the run of bytes that the wire carries.
struct DeviceRows {
  const Driver& driver;
  CUstream stream;
  wire::Rows rows;
  CUarray array = nullptr;  // That they lie in, if any.

  CUresult write(std::size_t offset, Bytes bytes) const;
  CUresult read(std::size_t offset, MutableBytes bytes) const;
};

}  // namespace fargpu::worker
