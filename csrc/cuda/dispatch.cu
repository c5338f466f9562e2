// The entry to the CUDA back end.
#include <variant>

#include "cuda/backend.h"
#include "cuda/launch.cuh"

namespace vcfast::cuda {
namespace {

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "finding the current device");
    if (device_ != previous_) check(cudaSetDevice(device_), "selecting the device");
  }

  // A destructor may not throw, and a device that has failed will fail its next call too.
  ~DeviceGuard() {
    if (device_ != previous_) cudaSetDevice(previous_);
  }

  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

template <class HostOperation>
void run(const Context&, const HostOperation&) {
  throw std::invalid_argument("only the CPU has this operation");
}

}  // namespace

void dispatch(const Context& context, const Operation& operation) {
  const DeviceGuard guard(context.device);
  std::visit([&](const auto& arguments) { run(context, arguments); }, operation);
}

}  // namespace vcfast::cuda
