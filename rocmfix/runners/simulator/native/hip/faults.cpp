#include "faults.hpp"

#include "../common/gap.hpp"
#include "buffers.hpp"

#include <csignal>
#include <cstring>
#include <mutex>
#include <span>

namespace sim {
namespace {

struct sigaction earlier_actions[NSIG];

std::span<void* const> arguments_of(const Launch& launch) { return {launch.arguments, launch.kernel->argument_count}; }

[[noreturn]] void fault(const Launch* launch, const Buffer& buffer, const char* address) {
    static std::mutex first_report; // several cores may fault at once
    first_report.lock();
    std::string arguments;
    if (launch != nullptr)
        for (std::size_t i = 0; i < arguments_of(*launch).size(); ++i)
            if (const auto own = buffer_around(launch->arguments[i]); own && own->data == buffer.data)
                arguments += text(arguments.empty() ? ", which holds argument " : ", ", i);
    print_line("\nMemory access fault in ", launch != nullptr ? text("kernel ", launch->name) : "a library routine",
               ": byte ", address - buffer.data, " of a buffer of ", buffer.size, " bytes", arguments);
    std::abort();
}

// The argument that a wild index most likely started from.
std::optional<Buffer> nearest_argument(const Launch& launch, const char* address) {
    std::optional<Buffer> nearest;
    std::ptrdiff_t least = std::ptrdiff_t{1} << 37; // the reach of a 32-bit index into the widest vectors
    for (const void* argument : arguments_of(launch))
        if (const auto buffer = buffer_around(argument); buffer && std::abs(address - buffer->data) < least) {
            least = std::abs(address - buffer->data);
            nearest = buffer;
        }
    return nearest;
}

// Locks and the heap are safe to use here: kernels and library routines fault in their own loops, holding neither.
void on_signal(int signal, siginfo_t* info, void*) {
    const Launch* launch = current_launch();
    const auto* address = static_cast<const char*>(info->si_addr);
    if (signal == SIGSEGV && info->si_code > 0)
        if (const auto buffer = launch != nullptr ? nearest_argument(*launch, address) : buffer_around(address))
            fault(launch, *buffer, address);
    if (launch != nullptr)
        gap("kernel ", launch->name, " crashed on the host: ", strsignal(signal));
    sigaction(signal, &earlier_actions[signal], nullptr);
    raise(signal);
}

} // namespace

void report_faults() {
    static std::once_flag once;
    std::call_once(once, [] {
        struct sigaction action{};
        action.sa_sigaction = on_signal;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK;
        for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP})
            sigaction(signal, &action, &earlier_actions[signal]);
    });
}

void check_margins(const Launch& launch) {
    for (const void* argument : arguments_of(launch))
        if (const auto buffer = buffer_around(argument))
            if (const char* address = buffer->damage())
                fault(&launch, *buffer, address);
}

} // namespace sim
