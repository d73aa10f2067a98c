// How the hiprtc stand-in and the kernel compiler talk: `rocmfix-kernel-compiler TASK FOLDER`.
#pragma once

namespace sim::job {

inline constexpr char program[] = "rocmfix-kernel-compiler";

// Tasks
inline constexpr char judge[] = "judge";           // AMD's verdict alone; the product is empty
inline constexpr char build[] = "build";           // the verdict, and a shared object for the host
inline constexpr char precompile[] = "precompile"; // hiprtc's built-in header, precompiled

// Files in the folder. The first three are the request, and one of the last two is the answer.
inline constexpr char sources[] = "sources"; // name, text, name, text…; the main file is first
inline constexpr char options[] = "options";
inline constexpr char precompiled_header[] = "builtins.pch"; // optional
inline constexpr char product[] = "product";
inline constexpr char rejection[] = "rejection"; // the compiler's log

} // namespace sim::job
