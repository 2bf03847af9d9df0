// The ops that only CUDA has, written out plainly for the host from their documented formulas.
// Their parameters, and what they refuse, follow Paddle's CUDA kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "host_call.h"
#include "paddle/phi/common/scalar.h"

using Context = phi::DeviceContext;
using Optional = paddle::optional<Tensor>;

inline void Refuse(const char* why) { PADDLE_THROW(common::errors::Unimplemented(why)); }

template <class Number = float>
Number* Zeros(const Context& host, Tensor* tensor, const phi::DDim& dims) {
  tensor->Resize(dims);
  auto* numbers = static_cast<Number*>(host.Alloc(tensor, phi::CppTypeToDataType<Number>::Type()));
  std::fill_n(numbers, tensor->numel(), 0);
  return numbers;
}

// Draws, for one element after another, the factor that dropout gives it.
class Dropout {
 public:
  Dropout(float rate, uint64_t seed) : rate_(rate), engine_(seed) {}
  float Next() { return !rate_ ? 1 : std::uniform_real_distribution<float>()(engine_) < rate_ ? 0 : 1 / (1 - rate_); }

 private:
  float rate_;
  std::mt19937_64 engine_;
};

// Attention within each sequence of qkv [tokens, 3, heads, size].

struct AttentionRow {
  int64_t query, output;  // where this token's head is in qkv, and in the output
  std::vector<int64_t> keys, values;
  std::vector<float> shares, factors;
};

inline float Dot(const float* left, const float* right, int size) {
  return std::inner_product(left, left + size, right, 0.f);
}

inline void AddScaled(float* total, const float* part, float scale, int size) {
  for (int at = 0; at < size; at++) total[at] += scale * part[at];
}

template <class Visit>
void ForEachQuery(const Tensor& qkv, const Tensor& bounds, int longest, float scale, Dropout dropout, Visit visit) {
  const int heads = qkv.dims()[2], size = qkv.dims()[3];
  if (size % 8) Refuse("The size of a head must be a multiple of 8.");
  const float* numbers = qkv.data<float>();
  const int32_t* starts = bounds.data<int32_t>();
  auto place = [&](int64_t token, int part, int head) { return ((token * 3 + part) * heads + head) * size; };
  for (int sequence = 0; sequence + 1 < bounds.numel(); sequence++) {
    const int start = starts[sequence], end = starts[sequence + 1];
    if (end - start > longest) Refuse("A sequence is longer than max_seqlen.");
    for (int head = 0; head < heads; head++) {
      for (int token = start; token < end; token++) {
        AttentionRow row{place(token, 0, head), (int64_t(token) * heads + head) * size};
        for (int other = start; other < end; other++) {
          row.keys.push_back(place(other, 1, head));
          row.values.push_back(place(other, 2, head));
          row.shares.push_back(scale * Dot(numbers + row.query, numbers + row.keys.back(), size));
          row.factors.push_back(dropout.Next());
        }
        float top = *std::max_element(row.shares.begin(), row.shares.end()), sum = 0;
        for (float& share : row.shares) sum += share = std::exp(share - top);
        for (float& share : row.shares) share /= sum;
        visit(row);
      }
    }
  }
}

inline void FlashAttention(const Context& host, const Tensor& qkv, const Tensor& bounds, const Tensor&,
                           const Optional& fixed_seed, const Optional& mask, const phi::Scalar& longest,
                           const phi::Scalar&, float scale, float rate, bool causal, bool, bool is_test,
                           const std::string&, bool padded, Tensor* out, Tensor*, Tensor* log_sums, Tensor* seed_out) {
  if (mask || causal || padded || is_test) Refuse("Only plain packed attention is simulated.");
  const int size = qkv.dims()[3];
  const int64_t seed = fixed_seed ? fixed_seed->data<int64_t>()[0] : std::random_device()();
  Zeros<int64_t>(host, seed_out, {2})[0] = seed;
  Zeros(host, log_sums, {1});
  float* mixed = Zeros(host, out, {qkv.dims()[0], qkv.dims()[2], size});
  const float* numbers = qkv.data<float>();
  ForEachQuery(qkv, bounds, longest.to<int>(), scale, Dropout(rate, seed), [&](const AttentionRow& row) {
    for (size_t at = 0; at < row.keys.size(); at++) {
      AddScaled(mixed + row.output, numbers + row.values[at], row.shares[at] * row.factors[at], size);
    }
  });
}

inline void FlashAttentionGrad(const Context& host, const Tensor& qkv, const Tensor& bounds, const Tensor&,
                               const Tensor&, const Tensor&, const Tensor& seed, const Optional&,
                               const Tensor& out_grad, const phi::Scalar& longest, const phi::Scalar&, float scale,
                               float rate, bool, bool, Tensor* qkv_grad) {
  const int size = qkv.dims()[3];
  const float *numbers = qkv.data<float>(), *upstream = out_grad.data<float>();
  float* grads = Zeros(host, qkv_grad, qkv.dims());
  ForEachQuery(qkv, bounds, longest.to<int>(), scale, Dropout(rate, seed.data<int64_t>()[0]), [&](const AttentionRow& row) {
    std::vector<float> pulls;
    for (size_t at = 0; at < row.keys.size(); at++) {
      pulls.push_back(row.factors[at] * Dot(upstream + row.output, numbers + row.values[at], size));
      AddScaled(grads + row.values[at], upstream + row.output, row.shares[at] * row.factors[at], size);
    }
    const float mean = Dot(pulls.data(), row.shares.data(), pulls.size());
    for (size_t at = 0; at < row.keys.size(); at++) {
      const float slope = scale * row.shares[at] * (pulls[at] - mean);
      AddScaled(grads + row.query, numbers + row.keys[at], slope, size);
      AddScaled(grads + row.keys[at], numbers + row.query, slope, size);
    }
  });
}

// layer_norm(residual + dropout(x + bias)) on [rows, width].

inline void ResidualNorm(const Context& host, const Tensor& x, const Tensor& residual, const Optional& bias,
                         const Optional& gain, const Optional& shift, float rate, bool is_test, bool fix_seed, int seed,
                         const std::string& mode, float eps, Tensor* y, Tensor* sum_out, Tensor* mask_out,
                         Tensor* mean_out, Tensor* variance_out) {
  if (mode != "upscale_in_train" || is_test) Refuse("Only upscaling in training is simulated.");
  const int rows = x.dims()[0], width = x.dims()[1];
  float *out = Zeros(host, y, x.dims()), *sums = Zeros(host, sum_out, x.dims());
  float *means = Zeros(host, mean_out, {rows}), *variances = Zeros(host, variance_out, {rows});
  uint8_t* kept = Zeros<uint8_t>(host, mask_out, x.dims());
  const float *changes = x.data<float>(), *states = residual.data<float>(), *biases = bias->data<float>();
  const float *gains = gain->data<float>(), *shifts = shift->data<float>();
  Dropout dropout(rate, fix_seed ? seed : std::random_device()());
  for (int64_t row = 0, first = 0; row < rows; row++, first += width) {
    for (int column = 0; column < width; column++) {
      const float factor = dropout.Next();
      kept[first + column] = factor > 0;
      sums[first + column] = states[first + column] + factor * (changes[first + column] + biases[column]);
      means[row] += sums[first + column] / width;
    }
    for (int column = 0; column < width; column++) variances[row] += std::pow(sums[first + column] - means[row], 2) / width;
    for (int column = 0; column < width; column++) {
      out[first + column] = (sums[first + column] - means[row]) / std::sqrt(variances[row] + eps) * gains[column] + shifts[column];
    }
  }
}

inline void ResidualNormGrad(const Context& host, const Tensor&, const Tensor&, const Optional&, const Optional& gain,
                             const Optional&, const Tensor& mean, const Tensor& variance, const Tensor& sum,
                             const Tensor& mask, const Tensor& y_grad, float rate, bool, bool, int, const std::string&,
                             float eps, Tensor* x_grad, Tensor* residual_grad, Tensor* bias_grad, Tensor* gain_grad,
                             Tensor* shift_grad) {
  if (!x_grad || !residual_grad) Refuse("CUDA's kernel would write through a null pointer here.");
  const int rows = y_grad.dims()[0], width = y_grad.dims()[1];
  float *of_x = Zeros(host, x_grad, y_grad.dims()), *of_residual = Zeros(host, residual_grad, y_grad.dims());
  std::vector<float> unwanted(width), normed(width), pulls(width);
  auto column_sums = [&](Tensor* grad) { return grad ? Zeros(host, grad, {width}) : unwanted.data(); };
  float *of_bias = column_sums(bias_grad), *of_gain = column_sums(gain_grad), *of_shift = column_sums(shift_grad);
  const float *upstream = y_grad.data<float>(), *sums = sum.data<float>(), *gains = gain->data<float>();
  const uint8_t* kept = mask.data<uint8_t>();
  for (int64_t row = 0, first = 0; row < rows; row++, first += width) {
    const float centre = mean.data<float>()[row], spread = std::sqrt(variance.data<float>()[row] + eps);
    for (int column = 0; column < width; column++) {
      normed[column] = (sums[first + column] - centre) / spread;
      pulls[column] = upstream[first + column] * gains[column];
      of_gain[column] += upstream[first + column] * normed[column];
      of_shift[column] += upstream[first + column];
    }
    const float level = std::accumulate(pulls.begin(), pulls.end(), 0.f) / width;
    const float tilt = Dot(pulls.data(), normed.data(), width) / width;
    for (int column = 0; column < width; column++) {
      of_residual[first + column] = (pulls[column] - level - tilt * normed[column]) / spread;
      of_x[first + column] = kept[first + column] ? of_residual[first + column] / (1 - rate) : 0;
      of_bias[column] += of_x[first + column];
    }
  }
}
