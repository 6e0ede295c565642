/* src/cmd/one-table.h: the result of a command that is a single table. */
#pragma once

#include "src/cmd/command.h"
#include "src/output/table.h"

/* Writes it to standard output. In JSON it is the document's member `key`. */
void kp_write_one_table(KpTable table, const char *key, KpFormat format);
