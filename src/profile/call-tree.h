/* src/profile/call-tree.h: a VM's paths as a tree of callees or of callers. */
#pragma once

#include "src/profile/paths.h"

typedef struct {
    uint32_t label;
    uint32_t depth;
    KpAmount total;
    /* What fell in this very function or, in a tree of callers, in the tree's root. */
    KpAmount self;
    bool has_siblings;
    bool last_sibling;
} KpCallNode;

typedef struct {
    bool callers;
    bool by_name;       /* Else the heaviest comes first. */
    const char *symbol; /* The roots' text. NULL for outermost frames or, for callers, all. */
    double min_share;   /* Leaves out lighter nodes. Their parents' totals stay whole. */
    size_t max_roots;   /* 0 for all. */
} KpCallQuery;

/* KpCallNode, each followed by its subtree. A recursive function counts once in a root. */
GArray *kp_call_tree_new(const KpPaths *paths, const KpVmPaths *vm, const KpCallQuery *query);
/* KpCallNode for each function, by its own weight or, with a baseline, by the change in that. */
GArray *kp_functions_new(const KpPaths *paths, const KpVmPaths *vm);
