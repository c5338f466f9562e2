// The Python module: a queue that runs the operations of operations.h, and their enumerations.
#include <pybind11/pybind11.h>

#include <chrono>
#include <string_view>

#include "backends.h"
#include "bridge/read.h"
#include "common/interruption.h"

#ifndef VCFAST_CUDA_ARCHITECTURES
#define VCFAST_CUDA_ARCHITECTURES ""
#endif
#ifndef VCFAST_CUDA_ABSENT_BECAUSE
#define VCFAST_CUDA_ABSENT_BECAUSE ""
#endif

namespace vcfast::bridge {
namespace {

template <template <class> class Name>
Operation read_as(py::handle dtype, const Arguments& in) {
  const auto filled = [&](auto op) {
    read(in, op);
    return Operation(op);
  };
  if (dtype.is(dtype_of<double>())) return filled(Name<double>{});
  require(dtype.is(dtype_of<float>()), "dtype", "is neither float32 nor float64");
  return filled(Name<float>{});
}

Operation read_operation(std::string_view name, py::handle dtype, const Arguments& in) {
#define VCFAST_READ(Name) \
  if (name == #Name) return read_as<Name>(dtype, in);
  VCFAST_FOR_EACH_OPERATION(VCFAST_READ)
  refuse("operation", "is unknown");
}

using Clock = std::chrono::steady_clock;
thread_local Clock::time_point last_poll;

// Taking the interpreter's lock may mean a wait for another thread, so it is done seldom.
void raise_pending_signals() {
  if (Clock::now() - last_poll < std::chrono::milliseconds(100)) return;
  const py::gil_scoped_acquire acquired;
  last_poll = Clock::now();
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

// A back end on one device and stream.
class Queue {
 public:
  // allocate(bytes) returns a tensor on the device.
  Queue(Backend backend, int threads, py::object device, std::uintptr_t stream, py::object allocate)
      : backend_(backend),
        device_(std::move(device)),
        is_on_host_(attribute(device_, "type").cast<std::string_view>() == "cpu"),
        context_{threads, is_on_host_ ? 0 : attribute(device_, "index").cast<int>(),
                 reinterpret_cast<void*>(stream), &allocate_scratch, nullptr},
        allocate_(std::move(allocate)) {}

  void run(std::string_view name, py::handle dtype, const py::kwargs& arguments) const {
    const Operation operation = read_operation(name, dtype, {arguments, device_, is_on_host_});
    Scratch scratch{allocate_, py::list()};
    Context context = context_;
    context.owner = &scratch;
    last_poll = Clock::now();
    poll_for_interruption = &raise_pending_signals;
    const py::gil_scoped_release released;
    backend_.dispatch(context, operation);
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
    return reinterpret_cast<void*>(call_method(tensor, "data_ptr").cast<std::uintptr_t>());
  }

  Backend backend_;
  py::object device_;
  bool is_on_host_;
  Context context_;
  py::object allocate_;
};

template <class Enum>
void define_enum(py::module_& module, const char* base, const char* name,
                 std::initializer_list<std::pair<const char*, Enum>> members) {
  py::dict values;
  for (const auto& [member, value] : members) values[member] = int(value);
  module.attr(name) = py::module_::import("enum").attr(base)(
      name, values, py::arg("module") = module.attr("__name__"));
}

void define(py::module_& module) {
  // Local to the module, since the tests load a second copy of it around the CUDA emulator.
  py::class_<Backend>(module, "Backend", py::module_local());
  py::class_<Queue>(module, "Queue", py::module_local())
      .def(py::init<Backend, int, py::object, std::uintptr_t, py::object>())
      .def("run", &Queue::run);

  define_enum<Measure>(module, "IntEnum", "Measure",
                       {{"SQUARED_DISTANCE", Measure::squared_distance},
                        {"MANHATTAN", Measure::manhattan},
                        {"DOT", Measure::dot},
                        {"STORED", Measure::stored}});
  define_enum<Profile>(module, "IntEnum", "Profile",
                       {{"IDENTITY", Profile::identity},
                        {"MINUS_HALF", Profile::minus_half},
                        {"DECAY", Profile::decay},
                        {"RELATIVE_DECAY", Profile::relative_decay},
                        {"POWER", Profile::power}});
  define_enum<Program>(module, "IntEnum", "Program",
                       {{"BALL", Program::ball}, {"HULLS", Program::hulls}});
  define_enum<LossObjective>(module, "IntEnum", "LossObjective",
                             {{"MARGIN", LossObjective::margin},
                              {"RATIO", LossObjective::ratio},
                              {"CLOSEST", LossObjective::closest}});
  define_enum<Status>(module, "IntEnum", "Status",
                      {{"RUNNING", kRunning},
                       {"CONVERGED", kConverged},
                       {"STOPPED", kStopped},
                       {"NOT_FINITE", kNotFinite},
                       {"INDEFINITE", kIndefinite}});
  define_enum<GramFault>(module, "IntFlag", "GramFault",
                         {{"NOT_FINITE", kHasNonFinite},
                          {"ASYMMETRIC", kAsymmetric},
                          {"NEGATIVE_MINOR", kNegativeMinor}});
  module.attr("MOST_STEPS_PER_ROW") = kMostStepsPerRow;
  module.attr("MOST_SHAPLEY_NODES") = kMostShapleyNodes;
  module.attr("ROUNDED_STEP") = kRoundedStep;
  module.attr("WIDE_COLUMNS") = kWideColumns;

  py::dict backends;
  for (const Backend& backend : usable_backends()) backends[backend.name] = backend;
  module.attr("backends") = backends;
  module.attr("cuda_architectures") = VCFAST_CUDA_ARCHITECTURES;
  module.attr("cuda_absent_because") = VCFAST_CUDA_ABSENT_BECAUSE;
}

}  // namespace
}  // namespace vcfast::bridge

PYBIND11_MODULE(VCFAST_MODULE, module) {
  vcfast::bridge::define(module);
}
