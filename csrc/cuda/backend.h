// The CUDA back end.
#pragma once

#include "operations.h"

namespace vcfast::cuda {

VCFAST_FOR_EACH_DEVICE_OPERATION(VCFAST_DECLARE)

// Enqueues the operation on the context's device and stream.
void dispatch(const Context& context, const Operation& operation);

}  // namespace vcfast::cuda
