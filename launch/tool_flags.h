// The flags of `baton chat`, `batch` and `doctor`. Each command takes those of the server too.
#pragma once

#include "launch/command_line.h"
#include "launch/flag_group.h"

namespace baton {

/// The command's own flags lie under this heading.
inline constexpr const char* kToolHeading = "Options";

void add_chat_flags(CLI::App& chat, ChatCommand& command);
void add_batch_flags(CLI::App& batch, BatchCommand& command);
void add_doctor_flags(CLI::App& doctor, DoctorCommand& command);

/// Once all flags are read. The server's are left to the caller. Each throws InputError naming the flag.
void settle_flags(ChatCommand& command);
void settle_flags(BatchCommand& command);
void settle_flags(DoctorCommand& command);

}  // namespace baton
