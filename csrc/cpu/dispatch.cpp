#include "cpu/backend.h"

namespace vcfast::VCFAST_ISA {

static void run(const Context&, std::monostate) {}

void dispatch(const Context& context, const Operation& operation) {
  std::visit([&](const auto& arguments) { run(context, arguments); }, operation);
}

}  // namespace vcfast::VCFAST_ISA
