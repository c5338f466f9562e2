// Automatic relevance determination: Adam on the evidence (evidence.h) of small batches.
#include <numeric>

#include "common/random.h"
#include "cpu/backend.h"
#include "cpu/evidence.h"

namespace vcfast::VCFAST_ISA {
namespace {

// Scattered rows suit the scales to a fit on as few, which drops the weaker columns. So later
// batches are neighbourhoods, which are as dense as the data.
constexpr Index kScatteredSteps = 8;
constexpr double kRate = 2;         // times the root of the steps
constexpr double kPriorSpread = 2;  // of a weight's logarithm
constexpr double kMomentum = 0.7, kSmoothing = 0.9;

template <class T, Measure measure>
class ScaleLearner {
 public:
  ScaleLearner(const LearnScales<T>& op, Index sample)
      : op_(op),
        first_(op.starts[sample]),
        size_(op.starts[sample + 1] - first_),
        count_(op.columns + 3),
        logs_(op.logs + sample * count_),
        gradient_(op.gradients + sample * count_),
        means_(count_),
        squares_(count_),
        weights_(op.x.columns),
        scales_(op.x.columns),
        evidence_(op.x.columns) {}

  void learn() {
    for (Index step = 1; size_ > 0 && step <= op_.steps; ++step) {
      for (Index f = 0; f < op_.x.columns; ++f) {
        weights_[f] = T(std::exp(logs_[op_.owners[f]] + logs_[op_.columns]));
        scales_[f] = measure == Measure::manhattan ? weights_[f] : std::sqrt(weights_[f]);
      }
      draw_batch(step);
      take_gradient();
      take_step(step);
      if (poll_for_interruption) poll_for_interruption();
    }
  }

 private:
  // The rows that come first in a race at the speeds of their chances, or else the winner's
  // neighbours.
  void draw_batch(Index step) {
    turns_.resize(size_);
    for (Index i = 0; i < size_; ++i) {
      const std::uint64_t bits = random_bits(op_.seed, step * op_.x.rows + first_ + i) >> 40;
      turns_[i] = {-std::log((float(bits) + 0.5f) / 0x1p24f) / op_.chances[first_ + i], first_ + i};
    }
    if (step > kScatteredSteps) {
      const T* centre = op_.x.row(std::min_element(turns_.begin(), turns_.end())->second);
      for (auto& [turn, row] : turns_) turn = distance(centre, op_.x.row(row));
    }
    for (auto& [turn, row] : turns_) turn = std::fmin(turn, DBL_MAX);  // NaN has no order
    batch_.resize(std::min(size_, Evidence<T, measure>::kRows));
    std::nth_element(turns_.begin(), turns_.begin() + batch_.size() - 1, turns_.end());
    for (std::size_t i = 0; i < batch_.size(); ++i) batch_[i] = turns_[i].second;
    std::sort(batch_.begin(), batch_.end());
  }

  double distance(const T* a, const T* b) const {
    Vec<T> sum{};
    for (Index f = 0, width = op_.x.columns; f < width; f += kLanes<T>) {
      const Vec<T> term = add_feature<measure, T>(Vec<T>{}, load_up_to(a + f, width - f),
                                                  load_up_to(b + f, width - f));
      sum += term * load_up_to(&weights_[f], width - f);
    }
    return lane_sum(sum);
  }

  void take_gradient() {
    const Index columns = op_.columns;
    evidence_.differentiate(op_.x, op_.codes, batch_, scales_.data(), op_.unit,
                            std::exp(logs_[columns + 1]), std::exp(logs_[columns + 2]));
    std::fill_n(gradient_, count_, 0.0);
    for (Index f = 0; f < op_.x.columns; ++f) gradient_[op_.owners[f]] += evidence_.by_feature[f];
    gradient_[columns] = std::accumulate(gradient_, gradient_ + columns, 0.0);
    gradient_[columns + 1] = evidence_.by_signal;
    gradient_[columns + 2] = evidence_.by_noise;
    for (Index p = 0; p < count_; ++p) {
      gradient_[p] *= double(size_) / double(batch_.size());
      if (p < columns) gradient_[p] += logs_[p] / (kPriorSpread * kPriorSpread);
      if (!std::isfinite(gradient_[p])) gradient_[p] = 0;
    }
  }

  // The rate falls to zero over the second half.
  void take_step(Index step) {
    for (Index p = 0; p < count_; ++p) {
      means_[p] += (1 - kMomentum) * (gradient_[p] - means_[p]);
      squares_[p] += (1 - kSmoothing) * (gradient_[p] * gradient_[p] - squares_[p]);
    }
    const double steps = double(op_.steps), columns = double(op_.columns);
    const double usual = std::accumulate(&squares_[0], &squares_[op_.columns], 0.0) / columns;
    const double rate = kRate / std::sqrt(steps) *
                        std::fmin(2 * (steps + 1 - double(step)) / steps, 1) *
                        std::sqrt(1 - std::pow(kSmoothing, step)) / (1 - std::pow(kMomentum, step));
    for (Index p = 0; p < count_; ++p) {
      // A column that hardly matters moves less.
      const double square = p < op_.columns ? (squares_[p] + usual) / 2 : squares_[p];
      if (square > 0) logs_[p] -= rate * means_[p] / std::sqrt(square);
    }
  }

  const LearnScales<T>& op_;
  Index first_, size_, count_;
  double *logs_, *gradient_;
  std::vector<double> means_, squares_;  // Adam's moments
  std::vector<T> weights_, scales_;      // by feature: in the measure, and of the feature itself
  std::vector<std::pair<double, Index>> turns_;
  std::vector<Index> batch_;
  Evidence<T, measure> evidence_;
};

}  // namespace

template <class T>
void run(const Context& context, const LearnScales<T>& op) {
  parallel_for(context.threads, op.samples, [&](Index sample) {
    if (op.measure == Measure::manhattan) {
      ScaleLearner<T, Measure::manhattan>(op, sample).learn();
    } else {
      ScaleLearner<T, Measure::squared_distance>(op, sample).learn();
    }
  });
}

VCFAST_INSTANTIATE(LearnScales);

}  // namespace vcfast::VCFAST_ISA
