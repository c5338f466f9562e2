// The Python face of operations.h. vcfast/_native.py, the only caller, makes the shapes agree.
#include <pybind11/pybind11.h>

#include <tuple>

#include "backends.h"
#include "common/softmax_adam.h"
#include "tensor_caster.h"

#ifndef VCFAST_CUDA_ARCHITECTURES
#define VCFAST_CUDA_ARCHITECTURES ""
#endif

namespace py = pybind11;

namespace vcfast {
namespace {

using KernelArguments = std::tuple<int, int, Tensor, double, int>;  // Kernel's fields
using ClassArguments = std::tuple<Tensor, Tensor>;                  // starts, count
using EvaluationArguments = std::tuple<double, double, double, double>;

Kernel kernel_from(const KernelArguments& arguments) {
  const auto& [measure, profile, gamma, coef0, degree] = arguments;
  return {Measure(measure), Profile(profile), gamma.data<double>(), coef0, degree};
}

Classes classes_from(const ClassArguments& arguments) {
  const auto& [starts, count] = arguments;
  return {starts.data<Index>(), count.data<Index>(), starts.size(0) - 1};
}

Tensor field(py::handle owner, const char* name) {
  return owner.attr(name).cast<Tensor>();
}

template <class T>
Batch<T> batch_from(py::handle batch) {
  const auto ridges = field(batch, "ridges").matrix<const double>();
  return {Program(batch.attr("program").cast<int>()),
          field(batch, "matrices").data<T>(),
          field(batch, "matrix_of").data<Index>(),
          ridges.data,
          ridges.rows,
          ridges.columns,
          classes_from(batch.attr("classes").cast<ClassArguments>()),
          field(batch, "weights").data<double>(),
          field(batch, "values").data<double>(),
          field(batch, "gaps").data<double>(),
          field(batch, "n_iter").data<Index>(),
          field(batch, "status").data<std::int32_t>(),
          field(batch, "history").data<double>(),
          batch.attr("max_iter").cast<Index>(),
          batch.attr("steps").cast<Index>()};
}

// A back end on one device and stream. Each method runs the operation of the same name.
class Queue {
 public:
  // allocate(bytes) returns a tensor on the device.
  Queue(Backend backend, int threads, int device, std::uintptr_t stream, py::object allocate)
      : backend_(backend),
        context_{threads, device, reinterpret_cast<void*>(stream), &allocate_scratch, nullptr},
        allocate_(std::move(allocate)) {}

  void gram(const KernelArguments& kernel, Tensor x, Tensor z, Tensor out) {
    run(x, [&](auto real) {
      using T = decltype(real);
      return Gram<T>{kernel_from(kernel), x.matrix<const T>(), z.matrix<const T>(), out.data<T>()};
    });
  }

  void decay(Tensor distances, Tensor gammas, Tensor out) {
    run(distances, [&](auto real) {
      using T = decltype(real);
      const auto matrix = distances.matrix<const T>();
      return Decay<T>{matrix.data, matrix.rows * matrix.columns, gammas.data<double>(),
                      gammas.size(0), out.data<T>()};
    });
  }

  void product(const KernelArguments& kernel, Tensor x, Tensor z, Tensor weights, Tensor out) {
    run(x, [&](auto real) {
      using T = decltype(real);
      return Product<T>{kernel_from(kernel), x.matrix<const T>(), z.matrix<const T>(),
                        weights.matrix<const T>(), out.data<double>()};
    });
  }

  void gradient(const KernelArguments& kernel, Tensor x, Tensor z, std::uintptr_t coefficients,
                Index row_stride, Index column_stride, bool add_transpose, Tensor by_x,
                Tensor by_gamma) {
    run(x, [&](auto real) {
      using T = decltype(real);
      return Gradient<T>{kernel_from(kernel),
                         x.matrix<const T>(),
                         z.matrix<const T>(),
                         reinterpret_cast<const T*>(coefficients),
                         row_stride,
                         column_stride,
                         add_transpose,
                         by_x.data<T>(),
                         by_gamma.data<double>()};
    });
  }

  void objective(const KernelArguments& kernel, Tensor x, Tensor on_second_side, Tensor logits,
                 double ridge, Tensor value, Tensor by_logits, Tensor coefficients) {
    run(x, [&](auto real) {
      using T = decltype(real);
      return Objective<T>{kernel_from(kernel),
                          x.matrix<const T>(),
                          on_second_side.data<bool>(),
                          logits.data<T>(),
                          ridge,
                          value.data<T>(),
                          by_logits.data<T>(),
                          coefficients.data<T>()};
    });
  }

  void check_gram(Tensor matrix, Tensor faults) {
    run(matrix, [&](auto real) {
      using T = decltype(real);
      return CheckGram<T>{matrix.matrix<const T>(), faults.data<std::int32_t>()};
    });
  }

  void submatrix(Tensor matrix, Tensor rows, Tensor out) {
    run(matrix, [&](auto real) {
      using T = decltype(real);
      const bool narrows = out.item_size < sizeof(T);
      return Submatrix<T>{matrix.matrix<const T>(), rows.data<Index>(), rows.size(0),
                          narrows ? nullptr : out.data<T>(), narrows ? out.data<float>() : nullptr};
    });
  }

  void solve_exact(py::handle batch, double tol, double piece_gap, Tensor linear, bool warm) {
    run(field(batch, "matrices"), [&](auto real) {
      using T = decltype(real);
      return SolveExact<T>{batch_from<T>(batch), {tol, piece_gap}, linear.data<double>(), warm};
    });
  }

  void solve_adam(py::handle batch, double lr, double tol, Tensor logits, Tensor means,
                  Tensor squares) {
    run(field(batch, "matrices"), [&](auto real) {
      using T = decltype(real);
      return SolveAdam<T>{
          batch_from<T>(batch),  lr, tol, logits.data<double>(), means.data<double>(),
          squares.data<double>()};
    });
  }

  void group_rows(Tensor x, Tensor labels, Index ignore_index, Tensor seed, bool normalize,
                  Tensor order, Tensor starts, Tensor count, Tensor grouped, Tensor lengths) {
    run(x, [&](auto real) {
      using T = decltype(real);
      return GroupRows<T>{x.matrix<const T>(), labels.data<Index>(),  ignore_index,
                          starts.size(0) - 1,  seed.data<Index>(),    normalize,
                          order.data<Index>(), starts.data<Index>(),  count.data<Index>(),
                          grouped.data<T>(),   lengths.data<double>()};
    });
  }

  void ungroup_gradient(Tensor grouped, Tensor by_grouped, Tensor lengths, Tensor order,
                        const ClassArguments& classes, bool normalize, Tensor by_x) {
    run(grouped, [&](auto real) {
      using T = decltype(real);
      return UngroupGradient<T>{grouped.matrix<const T>(), by_grouped.data<T>(),
                                lengths.data<double>(),    order.data<Index>(),
                                classes_from(classes),     normalize,
                                by_x.matrix<T>()};
    });
  }

  void loss_value(const ClassArguments& classes, Tensor lengths, Tensor distances_sq,
                  Tensor radius_sq, Tensor loss) {
    run(loss, [&](auto real) {
      using T = decltype(real);
      return LossValue<T>{classes_from(classes), lengths.data<double>(),
                          distances_sq.data<double>(), radius_sq.data<double>(), loss.data<T>()};
    });
  }

  void gram_gradient(const ClassArguments& classes, Tensor weights, Tensor by_distance_sq,
                     Tensor ball_weights, Tensor by_radius_sq, Tensor out) {
    run(out, [&](auto real) {
      using T = decltype(real);
      return GramGradient<T>{classes_from(classes),         weights.data<double>(),
                             by_distance_sq.data<double>(), ball_weights.data<double>(),
                             by_radius_sq.data<double>(),   out.matrix<T>()};
    });
  }

  void span(py::handle batch, Tensor out) {
    if (!backend_.dispatch_span) throw std::invalid_argument("only the CPU has a native span");
    const SpanOperation operation =
        field(batch, "matrices").item_size == sizeof(double)
            ? SpanOperation(Span<double>{batch_from<double>(batch), out.data<double>()})
            : SpanOperation(Span<float>{batch_from<float>(batch), out.data<double>()});
    const py::gil_scoped_release released;
    backend_.dispatch_span(context_, operation);
  }

 private:
  // Keeps the scratch tensors of one call alive.
  struct Scratch {
    py::handle allocate;
    py::list tensors;
  };

  static void* allocate_scratch(void* owner, std::size_t bytes) {
    const py::gil_scoped_acquire acquired;
    auto& scratch = *static_cast<Scratch*>(owner);
    const py::object tensor = scratch.allocate(bytes);
    scratch.tensors.append(tensor);
    return tensor.cast<Tensor>().address;
  }

  // describe(T) gives the operation for the floating-point type of `typed`.
  template <class Describe>
  void run(const Tensor& typed, const Describe& describe) const {
    const Operation operation = typed.item_size == sizeof(double) ? Operation(describe(double{}))
                                                                  : Operation(describe(float{}));
    Scratch scratch{allocate_, py::list()};
    Context context = context_;
    context.owner = &scratch;
    const py::gil_scoped_release released;
    backend_.dispatch(context, operation);
  }

  Backend backend_;
  Context context_;
  py::object allocate_;
};

// The stopping rules, for the solvers that work from Python on a matrix too large to store.
Evaluation evaluation_from(const EvaluationArguments& arguments) {
  const auto& [objective, gap, weight_norm_sq, scale] = arguments;
  return {objective, gap, weight_norm_sq, scale};
}

py::tuple exact_verdict(int program, bool is_double, double tol, const EvaluationArguments& at) {
  const auto rule = is_double ? judge<double> : judge<float>;
  const Verdict verdict = rule(Program(program), {tol, 0}, evaluation_from(at));
  return py::make_tuple(int(verdict.status), verdict.value, verdict.gap);
}

py::tuple adam_verdict(int program, bool is_double, double tol, const EvaluationArguments& at,
                       double previous, bool is_last_step) {
  const auto rule = is_double ? judge_adam<double> : judge_adam<float>;
  const AdamVerdict verdict =
      rule(Program(program), tol, evaluation_from(at), previous, is_last_step);
  return py::make_tuple(int(verdict.status), verdict.value, verdict.gap);
}

void define(py::module_& module) {
  // Local to the module, since the tests load a second copy of it around the CUDA emulator.
  py::class_<Backend>(module, "Backend", py::module_local());
  py::class_<Queue>(module, "Queue", py::module_local())
      .def(py::init<Backend, int, int, std::uintptr_t, py::object>())
      .def("gram", &Queue::gram)
      .def("decay", &Queue::decay)
      .def("product", &Queue::product)
      .def("gradient", &Queue::gradient)
      .def("objective", &Queue::objective)
      .def("check_gram", &Queue::check_gram)
      .def("submatrix", &Queue::submatrix)
      .def("solve_exact", &Queue::solve_exact)
      .def("solve_adam", &Queue::solve_adam)
      .def("group_rows", &Queue::group_rows)
      .def("ungroup_gradient", &Queue::ungroup_gradient)
      .def("loss_value", &Queue::loss_value)
      .def("gram_gradient", &Queue::gram_gradient)
      .def("span", &Queue::span);

  module.def("judge", &exact_verdict);
  module.def("judge_adam", &adam_verdict);

  py::dict backends;
  for (const Backend& backend : usable_backends()) backends[backend.name] = backend;
  module.attr("backends") = backends;
  module.attr("cuda_architectures") = VCFAST_CUDA_ARCHITECTURES;
}

}  // namespace
}  // namespace vcfast

PYBIND11_MODULE(VCFAST_MODULE, module) {
  vcfast::define(module);
}
