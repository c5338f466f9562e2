// The named arguments of one operation, from which no pointer can be taken unchecked.
#pragma once

#include <algorithm>

#include "bridge/tensor.h"

namespace vcfast::bridge {

class Arguments {
 public:
  // `values` is a dict, or an object with attributes.
  Arguments(py::object values, py::handle device, bool is_on_host)
      : values_(std::move(values)), device_(device), is_on_host_(is_on_host) {}

  // Whether the contents of tensors can be checked. On a GPU that would mean a wait, so there the
  // indices that Python makes are trusted, as torch trusts its own.
  bool is_on_host() const { return is_on_host_; }

  py::object operator[](const char* name) const {
    return PyDict_Check(values_.ptr()) ? py::object(values_[interned(name)])
                                       : attribute(values_, name);
  }

  bool has(const char* name) const { return !(*this)[name].is_none(); }
  int axes(const char* name) const {
    return py::getattr((*this)[name], interned("ndim"), py::int_(0)).cast<int>();
  }
  Arguments group(const char* name) const { return {(*this)[name], device_, is_on_host_}; }

  template <class V>
  V number(const char* name) const {
    return (*this)[name].cast<V>();
  }

  Index integer(const char* name, Index least, Index most = Index(1) << 62) const {
    const Index value = number<Index>(name);
    require(least <= value && value <= most, name, "is out of range");
    return value;
  }

  template <class Enum>
  Enum choice(const char* name, Enum last) const {
    return Enum(integer(name, 0, Index(last)));
  }

  template <class V>
  Tensor<V> tensor(const char* name) const {
    return {(*this)[name], name, device_};
  }

  // A contiguous tensor. The extents are as in Tensor::shaped.
  template <class V, class... Extents>
  V* array(const char* name, Extents&&... extents) const {
    return tensor<V>(name).shaped(std::forward<Extents>(extents)...).contiguous();
  }

  template <class V, class... Extents>
  V* optional(const char* name, Extents&&... extents) const {
    return has(name) ? array<V>(name, std::forward<Extents>(extents)...) : nullptr;
  }

  template <class V>
  Matrix<V> matrix(const char* name, Index rows = kAny, Index columns = kAny) const {
    V* data = array<V>(name, rows, columns);
    return {data, rows, columns};
  }

  // The first matrix of a stack.
  template <class V>
  Matrix<V> stack(const char* name, Index& problems, Index rows = kAny,
                  Index columns = kAny) const {
    V* data = array<V>(name, problems, rows, columns);
    return {data, rows, columns};
  }

  template <class V>
  Matrix<V> square(const char* name) const {
    Index rows = kAny;
    V* data = array<V>(name, rows, rows);
    return {data, rows, rows};
  }

  // A vector of indices into something of length `end`.
  const Index* indices(const char* name, Index& count, Index end) const {
    const Index* values = array<const Index>(name, count);
    // The sign bit marks an index outside. Without a branch, the loop takes whole vectors.
    std::uint64_t marks = 0;
    for (Index at = 0; is_on_host_ && at < count; ++at) {
      marks |= std::uint64_t(values[at]) | (std::uint64_t(end - 1) - std::uint64_t(values[at]));
    }
    require(marks >> 63 == 0, name, "holds an index that is out of range");
    return values;
  }

 private:
  py::object values_;
  py::handle device_;
  bool is_on_host_;
};

}  // namespace vcfast::bridge
