// The cards as Paddle's runtime sees them: memory, streams and collectives. Every call is done when it returns.

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "paddle/phi/backends/device_ext.h"

void RegisterKernels(const std::string& device_type);

// The ranks pass each message as a file, in a folder whose path is the group's unique id.
struct C_CCLComm_st {
  std::string folder;
  size_t ranks, rank, calls = 0;
};

namespace {

constexpr size_t kCards = 2, kIdSize = 512;

const char* Setting(const char* name, const char* usual) { return getenv(name) ? getenv(name) : usual; }

template <class... Arguments>
void DoNothing(C_Status (*&callback)(Arguments...)) {
  callback = [](Arguments...) { return C_SUCCESS; };
}

// Cards

thread_local int current_card = 0;

// On CUDA, this is when a process would take some hundred megabytes of the card for its context.
void NoteUse(int card) {
  static std::atomic<bool> used[kCards];
  if (getenv("SIMULATED_LOG") && !used[card].exchange(true)) {
    std::ofstream(getenv("SIMULATED_LOG"), std::ios::app) << getpid() << ' ' << card << '\n';
  }
}

void AddCards(C_DeviceInterface* api) {
  DoNothing(api->initialize);
  DoNothing(api->finalize);
  DoNothing(api->deinit_device);
  DoNothing(api->init_device);
  api->set_device = [](const C_Device card) {
    NoteUse(current_card = card->id);
    return C_SUCCESS;
  };
  api->get_device = [](const C_Device card) {
    card->id = current_card;
    return C_SUCCESS;
  };
  api->get_device_count = [](size_t* count) {
    *count = kCards;
    return C_SUCCESS;
  };
  api->get_device_list = [](size_t* numbers) {
    for (size_t card = 0; card < kCards; card++) numbers[card] = card;
    return C_SUCCESS;
  };
}

// Memory

std::atomic<size_t> taken[kCards];

size_t Capacity() { return std::stoul(Setting("SIMULATED_MEMORY_MB", "4096")) << 20; }

C_Status Allocate(const C_Device card, void** memory, size_t size) {
  NoteUse(card->id);
  if (taken[card->id] + size > Capacity() || !(*memory = malloc(size))) return C_FAILED;
  taken[card->id] += size;
  return C_SUCCESS;
}

C_Status Release(const C_Device card, void* memory, size_t size) {
  taken[card->id] -= size;
  free(memory);
  return C_SUCCESS;
}

template <class... Place>
C_Status Copy(Place..., void* to, const void* from, size_t size) {
  memmove(to, from, size);
  return C_SUCCESS;
}

void AddMemory(C_DeviceInterface* api) {
  api->device_memory_allocate = api->host_memory_allocate = Allocate;
  api->device_memory_deallocate = api->host_memory_deallocate = Release;
  api->memory_copy_h2d = api->memory_copy_d2h = api->memory_copy_d2d = Copy<C_Device>;
  api->async_memory_copy_h2d = api->async_memory_copy_d2h = api->async_memory_copy_d2d = Copy<C_Device, C_Stream>;
  api->memory_copy_p2p = Copy<C_Device, C_Device>;
  api->async_memory_copy_p2p = Copy<C_Device, C_Device, C_Stream>;
  api->device_memory_set = [](const C_Device, void* memory, unsigned char value, size_t size) {
    memset(memory, value, size);
    return C_SUCCESS;
  };
  api->device_memory_stats = [](const C_Device card, size_t* total, size_t* free) {
    *total = Capacity();
    *free = Capacity() - taken[card->id];
    return C_SUCCESS;
  };
  api->device_min_chunk_size = [](const C_Device, size_t* size) {
    *size = 256;
    return C_SUCCESS;
  };
}

// Streams

template <class Handle>
C_Status NewHandle(const C_Device, Handle* handle) {
  static std::atomic<uintptr_t> count;
  *handle = reinterpret_cast<Handle>(++count);
  return C_SUCCESS;
}

void AddStreams(C_DeviceInterface* api) {
  api->create_stream = NewHandle<C_Stream>;
  api->create_event = NewHandle<C_Event>;
  DoNothing(api->destroy_stream);
  DoNothing(api->query_stream);
  DoNothing(api->destroy_event);
  DoNothing(api->record_event);
  DoNothing(api->query_event);
  DoNothing(api->stream_wait_event);
  DoNothing(api->synchronize_device);
  DoNothing(api->synchronize_stream);
  DoNothing(api->synchronize_event);
}

// Collectives

std::string MessagePath(C_CCLComm group, size_t from, size_t to) {
  return group->folder + "/" + std::to_string(group->calls) + "-" + std::to_string(from) + "-" + std::to_string(to);
}

void Send(C_CCLComm group, size_t to, const void* data, size_t size) {
  std::string path = MessagePath(group, group->rank, to);
  std::ofstream(path + ".part", std::ios::binary).write(static_cast<const char*>(data), size);
  std::filesystem::rename(path + ".part", path);
}

// False if the other rank sent another size, as it does when the ranks' calls are out of step.
bool Receive(C_CCLComm group, size_t from, void* data, size_t size) {
  std::string path = MessagePath(group, from, group->rank);
  while (!std::filesystem::exists(path)) usleep(200);
  if (std::filesystem::file_size(path) != size) return false;
  std::ifstream(path, std::ios::binary).read(static_cast<char*>(data), size);
  return std::filesystem::remove(path);
}

C_Status Broadcast(void* data, size_t count, C_DataType type, size_t root, C_CCLComm group, C_Stream) {
  if (type != FLOAT32 && type != INT32) return C_ERROR;
  group->calls++;
  if (group->rank != root) return Receive(group, root, data, 4 * count) ? C_SUCCESS : C_ERROR;
  for (size_t rank = 0; rank < group->ranks; rank++) {
    if (rank != root) Send(group, rank, data, 4 * count);
  }
  return C_SUCCESS;
}

C_Status AllReduce(void* mine, void* total, size_t count, C_DataType type, C_CCLReduceOp op, C_CCLComm group, C_Stream) {
  if (type != FLOAT32 || op != SUM) return C_ERROR;
  group->calls++;
  for (size_t rank = 0; rank < group->ranks; rank++) Send(group, rank, mine, 4 * count);
  memset(total, 0, 4 * count);
  std::vector<float> part(count);
  for (size_t rank = 0; rank < group->ranks; rank++) {
    if (!Receive(group, rank, part.data(), 4 * count)) return C_ERROR;
    for (size_t at = 0; at < count; at++) static_cast<float*>(total)[at] += part[at];
  }
  return C_SUCCESS;
}

void AddCollectives(C_DeviceInterface* api) {
  api->xccl_get_unique_id_size = [](size_t* size) {
    *size = kIdSize;
    return C_SUCCESS;
  };
  api->xccl_get_unique_id = [](C_CCLRootId* id) {
    std::string pattern = std::filesystem::temp_directory_path() / "multihead-ranks-XXXXXX";
    return mkdtemp(strncpy(static_cast<char*>(id->data), pattern.c_str(), kIdSize)) ? C_SUCCESS : C_FAILED;
  };
  api->xccl_comm_init_rank = [](size_t ranks, C_CCLRootId* id, size_t rank, C_CCLComm* group) {
    *group = new C_CCLComm_st{static_cast<char*>(id->data), ranks, rank};
    return C_SUCCESS;
  };
  DoNothing(api->xccl_destroy_comm);
  DoNothing(api->xccl_group_start);
  DoNothing(api->xccl_group_end);
  api->xccl_broadcast = Broadcast;
  api->xccl_all_reduce = AllReduce;
}

}  // namespace

void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  // Of the types on which Paddle allows bfloat16, this is the one that it treats specially in no other way.
  params->device_type = const_cast<char*>(Setting("SIMULATED_NAME", "intel_hpu"));
  params->sub_device_type = const_cast<char*>("simulated");
  *params->interface = C_DeviceInterface{sizeof(C_DeviceInterface)};
  AddCards(params->interface);
  AddMemory(params->interface);
  AddStreams(params->interface);
  AddCollectives(params->interface);
  RegisterKernels(params->device_type);
}
