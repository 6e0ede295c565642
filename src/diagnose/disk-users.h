/* src/diagnose/disk-users.h: the disk that a VM waits for, and who else uses it. */
#pragma once

#include "src/diagnose/diagnosis.h"

/* The share of its time that a VM must wait for a disk to get a verdict. */
#define KP_DISK_WAIT 0.20
/* A request costs a disk about as much time as moving this many bytes does. */
#define KP_REQUEST_COST_BYTES 65536

typedef struct {
    const KpDiagnosis *vm; /* NULL for a host task. */
    const KpHostTask *task;
    uint64_t read_bytes;
    uint64_t written_bytes;
    uint64_t requests; /* On that disk; 0 if unknown. */
    uint64_t duration_ns;
    /* Only kp_storage_users() gives these, for a VM whose counters were read. */
    const KpDiskTotals *disk; /* Its busiest disk on that storage. */
    double in_flight;         /* On average. */
} KpDiskUser;

/* The host disk on which the VM's requests took longest. NULL if its disks are not known. */
const KpDiskLoad *kp_disk_of(const KpDiagnosis *vm);
/* KpDiskUser, heaviest first, without those that are known to use only other disks. */
GArray *kp_disk_users(const KpHostDiagnosis *host, const KpDiskLoad *disk);
/* Its bytes a second, plus the cost of its requests in bytes. */
double kp_disk_user_load(const KpDiskUser *user);

/* NULL unless that disk of the host was busy. */
const KpDiskLoad *kp_host_disk(const KpHostDiagnosis *host, uint32_t device);
/* KpDiskUser, heaviest first: those that use the storage of a VM's disk, be it local or remote. */
GArray *kp_storage_users(const KpHostDiagnosis *host, const KpDiskTotals *disk);

/* The first of `users`, if that is somebody else who does clearly more than the VM does. */
const KpHolder *kp_disk_culprit(const KpDiagnosis *vm, const GArray *users);
/* disk_neighbour, or without a culprit disk_slow. */
KpFinding kp_storage_finding(double loss, const KpHolder *culprit);
/* Adds as evidence the load of the host's disk, which may be NULL, and who is heaviest on `what`.
 */
void kp_add_disk_users(KpDiagnosis *vm, const KpDiskLoad *disk, const char *what,
                       const GArray *users);
const char *kp_say_disk_user(const KpDiagnosis *vm, const KpDiskUser *user);
/* A space and a sentence about the VM's culprit, or "" if it has none. */
const char *kp_say_disk_culprit(const KpDiagnosis *vm);
/* All the requests that ended, with discards and failures. */
uint64_t kp_disk_ended(const KpDiskTotals *disk);
/* "the host's disk sdb" or "rbd vms" */
const char *kp_say_storage(const KpDiagnosis *vm, const KpDiskSettings *disk);
/* "12.5 ms" */
const char *kp_say_latency(const KpDiagnosis *vm, KpRequests requests);
