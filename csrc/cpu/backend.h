// Every source in this folder is compiled once for each instruction set, into the namespace that
// VCFAST_ISA names. Inline functions from outside that namespace are merged by the linker, which
// keeps the first copy, so the objects must be linked from the oldest instruction set up.
#pragma once

#include "operations.h"

namespace vcfast::VCFAST_ISA {

VCFAST_FOR_EACH_OPERATION(VCFAST_DECLARE)

}  // namespace vcfast::VCFAST_ISA
