"""A real card."""

from rocmfix.targets.target import Target


class Gpu(Target):
    name = migraphx_name = "gpu"
    caveat = ""
    is_gpu_pipeline = is_card = True
