/* kvm/vms/arguments.h: the options on a VMM's command line. */
#pragma once

#include <stdbool.h>

/* The value of the next -NAME or --NAME, moving `words` past it. NULL if there is none. */
const char *kp_next_option(char ***words, const char *name);
/*
 * The value of `key` in "a=1,b=2", where ",," is a comma and the first may lack its key, or in a
 * JSON object. NULL if it is absent.
 */
char *kp_list_value(const char *list, const char *key, bool key_is_implied);
/* The same over every -NAME. As in QEMU, the last one wins. */
char *kp_option_value(char **words, const char *name, const char *key, bool key_is_implied);
