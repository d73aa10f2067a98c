"""A real card."""

from rocmfix.runners.migraphx.worker.card import card_facts
from rocmfix.runners.target import Target


class Gpu(Target):
    name = migraphx_name = "gpu"
    caveat = ""
    is_gpu_pipeline = is_card = True
    # A GPU runtime reserves far more than it uses.
    memory_resource = None

    def hardware(self) -> str:
        return card_facts()
