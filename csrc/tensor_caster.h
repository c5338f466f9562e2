// Reads torch tensors through their Python methods, so that the module links no part of torch and
// outlives a change of its version.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

#include "common/types.h"

namespace vcfast {

// A contiguous tensor, or None.
struct Tensor {
  pybind11::handle object;
  void* address = nullptr;
  std::size_t item_size = 0;

  explicit operator bool() const { return !object.is_none(); }

  Index size(int axis) const { return object.attr("size")(axis).cast<Index>(); }

  template <class T>
  T* data() const {
    if (*this && item_size != sizeof(T))
      throw std::invalid_argument("a tensor has the wrong dtype");
    return static_cast<T*>(address);
  }

  template <class T>
  Matrix<T> matrix() const {
    const pybind11::tuple shape = object.attr("shape");
    if (shape.size() != 2) throw std::invalid_argument("a tensor is not a matrix");
    return {data<T>(), shape[0].cast<Index>(), shape[1].cast<Index>()};
  }
};

}  // namespace vcfast

template <>
struct pybind11::detail::type_caster<vcfast::Tensor> {
  PYBIND11_TYPE_CASTER(vcfast::Tensor, const_name("torch.Tensor | None"));

  bool load(handle source, bool) {
    value = {source};
    if (source.is_none()) return true;
    if (!source.attr("is_contiguous")().cast<bool>()) {
      throw std::invalid_argument("a tensor is not contiguous");
    }
    value.address = reinterpret_cast<void*>(source.attr("data_ptr")().cast<std::uintptr_t>());
    value.item_size = source.attr("itemsize").cast<std::size_t>();
    return true;
  }
};
