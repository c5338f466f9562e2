// Reads torch tensors through their Python methods, so that the module links no part of torch and
// outlives a change of its version.
#pragma once

#include <pybind11/pybind11.h>

#include <string>
#include <type_traits>
#include <unordered_map>

#include "common/types.h"

namespace vcfast::bridge {

namespace py = pybind11;

// Making a Python string for every look-up would double the cost of a small call. `literal` must
// outlive the module.
inline py::handle interned(const char* literal) {
  static auto& strings = *new std::unordered_map<const char*, py::handle>;
  py::handle& string = strings[literal];
  if (!string) string = PyUnicode_InternFromString(literal);
  return string;
}

inline py::object attribute(py::handle object, const char* name) {
  return py::getattr(object, interned(name));
}

inline py::object call_method(py::handle object, const char* name) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), interned(name).ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline py::handle from_torch(const char* name) {
  return py::object(py::module_::import("torch").attr(name)).release();
}

// torch can hardly index its uint16, so int16 holds those bits.
template <class V>
py::handle dtype_of() {
  using Plain = std::remove_const_t<V>;
  static const py::handle dtype = from_torch(std::is_same_v<Plain, float>           ? "float32"
                                             : std::is_same_v<Plain, double>        ? "float64"
                                             : std::is_same_v<Plain, std::int32_t>  ? "int32"
                                             : std::is_same_v<Plain, std::uint16_t> ? "int16"
                                             : std::is_same_v<Plain, Index>         ? "int64"
                                                                                    : "bool");
  return dtype;
}

[[noreturn]] inline void refuse(const char* name, const std::string& fault) {
  throw py::value_error(std::string("vcfast's native code refuses `") + name + "`: it " + fault);
}

inline void require(bool holds, const char* name, const char* fault) {
  if (!holds) refuse(name, fault);
}

inline constexpr Index kAny = -1;

// A tensor of V on a given device, every element of which lies within its storage.
template <class V>
class Tensor {
 public:
  static constexpr int kMostAxes = 3;

  Tensor(py::handle object, const char* name, py::handle device) : name_(name) {
    static const py::handle plain = from_torch("Tensor");
    static const py::object& plain_dispatch = *new py::object(plain.attr("__torch_dispatch__"));
    // A subclass with its own dispatch may report an address and a size that it does not have.
    const py::handle type = py::type::handle_of(object);
    require(type.is(plain) || (py::isinstance(object, plain) &&
                               attribute(type, "__torch_dispatch__").is(plain_dispatch)),
            name, "is not a tensor with storage of its own");
    require_equal("dtype", attribute(object, "dtype"), dtype_of<V>());
    require_equal("device", attribute(object, "device"), device);
    require(!call_method(object, "is_neg").cast<bool>(), name, "is a lazy negation");

    const py::tuple shape = attribute(object, "shape"), strides = call_method(object, "stride");
    require(shape.size() <= kMostAxes, name, "has too many axes");
    axes_ = int(shape.size());
    Index last = 0;
    for (int axis = axes_ - 1; axis >= 0; --axis) {
      shape_[axis] = shape[axis].cast<Index>();
      strides_[axis] = strides[axis].cast<Index>();
      is_contiguous_ &= shape_[axis] == 1 || strides_[axis] == count_;
      count_ *= shape_[axis];
      last += (shape_[axis] - 1) * strides_[axis];
    }
    if (count_ == 0) return;
    data_ = reinterpret_cast<V*>(call_method(object, "data_ptr").cast<std::uintptr_t>());
    const Index first = call_method(object, "storage_offset").cast<Index>();
    const Index bytes = call_method(call_method(object, "untyped_storage"), "nbytes").cast<Index>();
    require(data_ && first + last < bytes / Index(sizeof(V)), name, "is larger than its storage");
  }

  // Each extent is a size that the axis must have, or a variable that holds kAny and is set to it.
  template <class... Extents>
  const Tensor& shaped(Extents&&... extents) const {
    if (axes_ != int(sizeof...(Extents))) {
      refuse(name_, "has " + std::to_string(axes_) + " axes, where " +
                        std::to_string(sizeof...(Extents)) + " are needed");
    }
    [[maybe_unused]] int axis = 0;
    (match(axis++, std::forward<Extents>(extents)), ...);
    return *this;
  }

  V* contiguous() const {
    require(is_contiguous_ || count_ == 0, name_, "is not contiguous");
    return data_;
  }

  V* strided() const { return data_; }
  Index stride(int axis) const { return strides_[axis]; }

 private:
  void match(int axis, Index& extent) const {
    if (extent == kAny) extent = shape_[axis];
    match(axis, Index(extent));
  }

  void match(int axis, const Index& extent) const {
    if (shape_[axis] == extent) return;
    refuse(name_, "has " + std::to_string(shape_[axis]) + " entries along axis " +
                      std::to_string(axis) + ", where the other arguments need " +
                      std::to_string(extent));
  }

  void require_equal(const char* what, py::handle found, py::handle needed) const {
    if (found.is(needed) || found.equal(needed)) return;
    refuse(name_, py::str("has the {} {}, where {} is needed").format(what, found, needed));
  }

  const char* name_;
  V* data_ = nullptr;
  int axes_ = 0;
  Index shape_[kMostAxes] = {}, strides_[kMostAxes] = {};
  Index count_ = 1;
  bool is_contiguous_ = true;
};

}  // namespace vcfast::bridge
