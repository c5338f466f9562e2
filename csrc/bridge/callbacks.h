// Lets an operation call back into Python: `Callbacks` of operations.h.
#pragma once

#include <algorithm>

#include "bridge/tensor.h"

namespace vcfast::bridge {

// Both vectors are copied, so that neither side holds a pointer into the other's memory. The method
// gets a float64 tensor, unless `in` is null, and returns one on the host, unless `out` is null.
inline void call_back(void* object, const char* method, const double* in, Index in_size,
                      double* out, Index out_size) {
  const py::gil_scoped_acquire acquired;
  const py::object host = attribute(py::module_::import("torch"), "device")("cpu");
  const py::object function = attribute(static_cast<PyObject*>(object), method);
  py::list arguments;
  if (in) {
    const py::object copy = attribute(py::module_::import("torch"), "empty")(
        in_size, py::arg("dtype") = dtype_of<double>(), py::arg("device") = host);
    std::copy_n(in, in_size, Tensor<double>(copy, method, host).shaped(in_size).contiguous());
    arguments.append(copy);
  }
  const py::object result = function(*arguments);
  if (!out) return;
  const Tensor<const double> returned(result, method, host);
  std::copy_n(returned.shaped(out_size).contiguous(), out_size, out);
}

}  // namespace vcfast::bridge
