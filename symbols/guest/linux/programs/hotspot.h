/* symbols/guest/linux/programs/hotspot.h: the code that a HotSpot JVM has generated. */
#pragma once

#include "symbols/guest/linux/programs/hotspot-layout.h"

typedef struct {
    KpSparseBytes *memory;
    KpRuntimeNames *names;
    KpHotSpotLayout layout;
} KpHotSpot;

typedef enum {
    KP_NOT_JAVA,
    KP_JAVA_INTERPRETER,
    KP_JAVA_FIXED_FRAME, /* A compiled method, or a stub that calls into the JVM. */
    KP_JAVA_DISPATCH,    /* It has no frame, and jumps to a method. */
    KP_JAVA_OTHER_STUB,
} KpJavaKind;

typedef struct {
    KpJavaKind kind;
    uint32_t frame_bytes;
    uint64_t start;
    uint64_t body; /* The first instruction that has the whole frame; or UINT64_MAX. */
} KpJavaCode;

/* NULL unless the JVM's tables are in memory. Free it with g_free(). */
KpHotSpot *kp_hotspot_new(const KpRuntime *runtime);
/* Returns the program address of the method or stub at an address; or 0. */
uint64_t kp_hotspot_find(const KpHotSpot *jvm, uint64_t address, KpJavaCode *code);
/* Returns the program address of a Method, or 0 if that is not one. */
uint64_t kp_hotspot_method(const KpHotSpot *jvm, uint64_t method);
