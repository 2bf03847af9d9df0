// Runs a float32 kernel of the CPU on tensors that lie on a card, and may be in half precision.
#pragma once

#include <map>
#include <vector>

#include "paddle/phi/backends/context_pool.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/device_context.h"

using Tensor = phi::DenseTensor;
using phi::DataType;

// `Take` turns each argument into one for the host, and `Finish` brings the outputs to the card.
class HostCall {
 public:
  explicit HostCall(const phi::DeviceContext& card) : card_(card) {}

  static const phi::DeviceContext& Host() { return *phi::DeviceContextPool::Instance().Get(phi::CPUPlace()); }

  template <class Attribute>
  const Attribute& Take(const Attribute& attribute) {
    return attribute;
  }

  const Tensor& Take(const Tensor& input) { return *Twin(&input); }

  paddle::optional<Tensor> Take(const paddle::optional<Tensor>& input) {
    return input ? paddle::optional<Tensor>(Take(*input)) : paddle::none;
  }

  const Tensor* Take(const Tensor* input) { return Twin(input); }

  Tensor* Take(Tensor* output) {
    if (!output) return nullptr;
    outputs_.push_back(output);
    return Twin(output);
  }

  template <class Item>
  std::vector<Item*> Take(const std::vector<Item*>& list) {
    std::vector<Item*> twins;
    for (Item* tensor : list) twins.push_back(Take(tensor));
    return twins;
  }

  // With `garbled`, the first number of each float output is wrong.
  void Finish(bool garbled) {
    for (Tensor* output : outputs_) {
      Tensor& twin = twins_.at(output);
      if (!twin.has_allocation()) continue;
      if (garbled && twin.dtype() == DataType::FLOAT32 && twin.numel()) twin.data<float>()[0] += 1;
      DataType dtype = twin.dtype() == DataType::FLOAT32 && IsHalf(output->dtype()) ? output->dtype() : twin.dtype();
      output->Resize(twin.dims());
      void* memory = card_.Alloc(output, dtype);
      if (twin.numel()) Convert(twin, memory, dtype);
    }
  }

 private:
  static bool IsHalf(DataType dtype) { return dtype == DataType::BFLOAT16 || dtype == DataType::FLOAT16; }

  template <class From, class To>
  static void Cast(const Tensor& from, void* to) {
    const From* numbers = static_cast<const From*>(from.data());
    for (int64_t at = 0, count = from.numel(); at < count; at++) static_cast<To*>(to)[at] = static_cast<To>(numbers[at]);
  }

  static void Convert(const Tensor& from, void* to, DataType dtype) {
    if (from.dtype() == dtype) memmove(to, from.data(), from.numel() * phi::SizeOf(dtype));
    else if (from.dtype() == DataType::BFLOAT16) Cast<phi::dtype::bfloat16, float>(from, to);
    else if (from.dtype() == DataType::FLOAT16) Cast<phi::dtype::float16, float>(from, to);
    else if (dtype == DataType::BFLOAT16) Cast<float, phi::dtype::bfloat16>(from, to);
    else Cast<float, phi::dtype::float16>(from, to);
  }

  // An op that works in place has one tensor as its input and its output, and so gets one twin for both.
  Tensor* Twin(const Tensor* tensor) {
    auto [entry, is_new] = twins_.try_emplace(tensor);
    Tensor* twin = &entry->second;
    if (!is_new) return twin;
    const phi::DenseTensorMeta meta(IsHalf(tensor->dtype()) ? DataType::FLOAT32 : tensor->dtype(), tensor->dims());
    if (meta.valid()) twin->set_meta(meta);
    // Of an input whose shape alone is needed, Paddle keeps no memory.
    if (tensor->has_allocation() && tensor->Holder()->size()) Convert(*tensor, Host().Alloc(twin, meta.dtype), meta.dtype);
    return twin;
  }

  const phi::DeviceContext& card_;
  std::map<const Tensor*, Tensor> twins_;
  std::vector<Tensor*> outputs_;
};
