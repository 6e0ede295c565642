/* src/cmd/out-of-memory.h: ends the program with a clear error when an allocation fails. */
#pragma once

#include "src/cmd/command.h"

void kp_catch_lack_of_memory(void);
/* From here on, the error advises the options that this command has. */
void kp_fit_advice_on_memory(const KpCommand *command, const KpOptions *options);
