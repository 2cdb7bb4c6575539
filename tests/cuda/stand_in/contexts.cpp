// Cards, and the contexts that threads make current.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <vector>

#include "stand_in.h"

void violation(const std::string &rule) {
    // A test's runner may have captured stderr, and would lose the message with the process.
    if (const char *path = getenv("CUDA_STAND_IN_VIOLATIONS"))
        if (FILE *file = fopen(path, "a")) fprintf(file, "%s\n", rule.c_str()), fclose(file);
    fprintf(stderr, "CUDA stand-in: %s\n", rule.c_str());
    _exit(86);
}

int setting(const char *name, int usual) {
    const char *text = getenv((std::string("CUDA_STAND_IN_") + name).c_str());
    return text ? atoi(text) : usual;
}

bool has_fault(const char *name) {
    const char *fault = getenv("CUDA_STAND_IN_FAULT");
    return fault && !strcmp(fault, name);
}

void log_line(const char *what, size_t number) {
    if (const char *path = getenv("CUDA_STAND_IN_LOG"))
        if (FILE *file = fopen(path, "a")) fprintf(file, "%s %zu\n", what, number), fclose(file);
}

namespace {

// These outlive the threads that still run at exit.
std::recursive_mutex &turn = *new std::recursive_mutex;
std::vector<int> &visible = *new std::vector<int>;
pid_t started_in = 0;
Context contexts[16];
thread_local Context *stack[8];
thread_local int depth = 0;

void check_started(const char *function) {
    if (!started_in) violation(std::string(function) + " comes before cuInit");
    if (started_in != getpid()) violation(std::string(function) + " is called after a fork");
}

int card_of(int device, const char *function) {
    check_started(function);
    if (device < 0 || device >= int(visible.size())) violation("there is no such device");
    return visible[device];
}

}  // namespace

Call::Call(const char *function) : lock((check_started(function), turn)) {
    if (!depth) violation(std::string(function) + " needs a current context");
    context = stack[depth - 1];
}

extern "C" {

int cuInit(unsigned flags) {
    REQUIRE(flags == 0, "the flags must be 0");
    std::lock_guard lock(turn);
    const int cards = setting("CARDS", 1);
    visible.clear();
    if (const char *shown = getenv("CUDA_VISIBLE_DEVICES")) {
        // The list ends at its first entry that is no card.
        std::istringstream list(shown);
        for (int card; list >> card && card >= 0 && card < cards; list.ignore()) visible.push_back(card);
    } else {
        for (int card = 0; card < cards; card++) visible.push_back(card);
    }
    if (visible.empty()) return 100;
    started_in = getpid();
    return 0;
}

// The real NVRTC asks for this, to use the driver's cache.
int cuGetExportTable(const void **table, const void *) { return *table = nullptr, 801; }

int cuDriverGetVersion(int *version) { return *version = setting("RELEASE", 13000), 0; }

int cuGetErrorName(int status, const char **text) {
    *text = status == 2     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == 200 ? "CUDA_ERROR_INVALID_IMAGE"
            : status == 209 ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
                            : nullptr;
    return !*text;
}

int cuGetErrorString(int, const char **text) { return *text = "says the stand-in", 0; }

int cuDeviceGetCount(int *count) { return check_started(__func__), *count = visible.size(), 0; }

int cuDeviceGet(int *device, int ordinal) { return card_of(ordinal, __func__), *device = ordinal, 0; }

int cuDeviceGetName(char *name, int room, int device) {
    return card_of(device, __func__), snprintf(name, room, "Stand-in for a card"), 0;
}

int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 0xa0 + card_of(device, __func__), 16), 0; }

int cuDeviceTotalMem_v2(size_t *bytes, int device) { return card_of(device, __func__), *bytes = CARD_BYTES, 0; }

// An H100's figures, so that plans use it as they would one.
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    card_of(device, __func__);
    switch (attribute) {
        case 11: return *value = MOST_PITCH, 0;
        case 13: return *value = 1980000, 0;  // The clock, in kHz
        case 16: return *value = 132, 0;      // Multiprocessors
        case 36: return *value = 2619000, 0;  // The memory's clock
        case 37: return *value = 5120, 0;     // and the bits of its bus
        case 75: return *value = setting("ARCH", 90) / 10, 0;
        case 76: return *value = setting("ARCH", 90) % 10, 0;
        case 87: return *value = 2, 0;        // Single precision over double
    }
    violation("the stand-in lacks attribute " + std::to_string(attribute));
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
    const int card = card_of(device, __func__);
    log_line("context", card);
    contexts[card].is_retained = true;
    return *context = &contexts[card], 0;
}

int cuCtxPushCurrent_v2(Context *context) {
    check_started(__func__);
    REQUIRE(context >= contexts && context < std::end(contexts) && context->is_retained, "it was not retained");
    REQUIRE(depth < int(std::size(stack)), "contexts are pushed and never popped");
    return stack[depth++] = context, 0;
}

int cuCtxPopCurrent_v2(Context **context) {
    Call call(__func__);
    return *context = stack[--depth], 0;
}

int cuCtxGetCurrent(Context **context) { return *context = depth ? stack[depth - 1] : nullptr, 0; }
}
