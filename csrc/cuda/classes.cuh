// Finds a row among rows that are sorted by class.
#pragma once

#include "common/program.h"
#include "cuda/thread.cuh"

namespace vcfast::cuda {

// The row must have a class.
VCFAST_DEVICE Index class_containing(const Classes& classes, Index row) {
  Index low = 0, high = *classes.count;
  while (high - low > 1) {
    const Index middle = (low + high) / 2;
    if (classes.starts[middle] <= row) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace vcfast::cuda
