"""MIGraphX's optimized CPU target, which few builds have."""

from rocmfix.runners.target import Target


class Cpu(Target):
    name = migraphx_name = "cpu"
    call_seconds = 600
